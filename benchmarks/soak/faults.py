"""What goes wrong during the run."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress

import psutil

from benchmarks.load.client import Client
from benchmarks.load.transports import StreamableHttp
from tests.support.clients import LEGACY, MODERN

from . import conversations, shortages, team, windows
from .callers import call, connect
from .people import People
from .stage import Stage


class Faults:
    """Repeats each kind of fault at random times, and at least once, until the calls are over."""

    def __init__(self, stage: Stage, chance: random.Random) -> None:
        self.counts: Counter[str] = Counter()
        self.over = asyncio.Event()
        self._stage = stage
        self._chance = chance

    async def run(self, people: People, clients: dict[str, Client]) -> None:
        stage = self._stage
        await asyncio.gather(
            self._repeat("kills", 3, lambda: self._signal(self._any_front(), "killed", psutil.Process.kill)),
            self._repeat("freezes", 3, lambda: self._freeze(clients)),
            self._repeat("remote restarts", 4, self._restart),
            self._repeat("reloads", 2, self._reload),
            self._repeat("dropped clients", 0.1, self._drop_client),
            self._repeat("pauses", 15, self._pause),
            self._repeat("full audit disks", 10, lambda: shortages.fill_audit_disk(stage)),
            self._repeat("pairs of questions", 0.5, lambda: conversations.ask_twins(stage)),
            self._repeat("reloads under a task", 5, lambda: conversations.reload_under_a_task(stage)),
            self._repeat("reloads under a question", 5, self._reload_under_questions),
            self._repeat("programs", 0.5, lambda: team.run_program(stage)),
            self._repeat("REST calls", 0.2, lambda: team.call_rest(stage)),
            self._repeat("looks at the console", 3, lambda: team.look_at_console(stage)),
            self._repeat("revoked users", 10, lambda: team.revoke_user(stage)),
            self._repeat("sign-ins", 5, people.come_and_go),
            self._repeat("rounds with own accounts", 0.5, people.use_accounts),
            self._repeat("confirmations", 0.5, people.confirm_calls),
            self._repeat("killed windows", 5, lambda: windows.open_window(stage, clients["stdio"])),
        )

    async def _repeat(self, name: str, mean_pause: float, fault: Callable[[], Awaitable[int]]) -> None:
        while not self.over.is_set():
            self.counts[name] += await fault()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.over.wait(), self._chance.expovariate(1 / mean_pause))

    def _any_front(self) -> str:
        return self._chance.choice(list(self._stage.gateways))

    async def _freeze(self, clients: dict[str, Client]) -> int:
        """Only a server that has answered: one that is starting gets two minutes, as for a download."""
        if await call(clients[front := self._any_front()], "frozen") is None:
            return 0
        return await self._signal(front, "frozen", psutil.Process.suspend)

    async def _signal(self, front: str, role: str, send: Callable[[psutil.Process], None]) -> int:
        hit = 0
        for child in self._stage.children(front, role):
            with suppress(psutil.NoSuchProcess):
                if child.status() != psutil.STATUS_STOPPED:
                    send(child)
                    hit += 1
        return hit

    async def _restart(self) -> int:
        await asyncio.to_thread(self._stage.start_remote, "restarted")
        return 1

    async def _reload(self) -> int:
        self._stage.save()
        return 1

    async def _reload_under_questions(self) -> int:
        return sum(
            [await conversations.reload_under_a_question(self._stage, era) for era in (MODERN, LEGACY)]
        )

    async def _pause(self) -> int:
        return await conversations.pause_gateway(self._stage, ("http", "stdio")[self.counts["pauses"] % 2])

    async def _drop_client(self) -> int:
        """Vanish with calls in flight, without ending the session."""
        transport = StreamableHttp(self._stage.url)
        client = await connect(transport, self._chance.choice(["legacy", "modern"]))
        servers = ["remote", "reloaded", "frozen", *["private"] * (self._chance.random() < 0.1)]
        await transport.prepare(len(servers))
        calls = [asyncio.create_task(call(client, server, "x" * 50_000)) for server in servers]
        await asyncio.sleep(self._chance.random() * 0.003)
        for each in calls:
            each.cancel()
        transport.close()
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
        return 1
