"""Keeps one instance running: starts it, restarts it after a crash, and stops it when it is idle."""

import asyncio
import random
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal

from trunkline.config.errors import ConfigError
from trunkline.observe.log import logger, redact
from trunkline.protocol.errors import NotDelivered, ServerFailure
from trunkline.upstream.connection import Connection
from trunkline.upstream.health import end_when_hung
from trunkline.upstream.server_run import ServerRun
from trunkline.util.tasks import BackgroundTasks, wait_for_all

if TYPE_CHECKING:
    from trunkline.upstream.instance import Instance

State = Literal["stopped", "starting", "ready", "backoff"]

# Long enough for `npx` or `uvx` to download a server.
_START_LIMIT = 120.0
# A start that takes longer is logged, since lists have stopped waiting for it by then.
_SLOW_START = 8.0
# A run this long wipes the record of earlier crashes.
_STABLE = 10.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0
# A remote server costs little to try, so a call may end its backoff after this long.
_REMOTE_PAUSE = 0.1
# How long the requests of a session that the server has forgotten get to find that out.
_FAREWELL = 5.0


class Lifecycle:
    """stopped → starting → ready → starting (first crash) or backoff (later ones) or stopped (idle)."""

    def __init__(self, instance: "Instance") -> None:
        self.state: State = "stopped"
        self.connection: Connection | None = None
        self.error: str | None = None
        # For the operator: it outlasts a restart, and holds the server's last output.
        self.last_error: str | None = None
        self.start_seconds: float | None = None
        self.run: ServerRun | None = None
        self._instance = instance
        self._crashes = 0
        self._tasks = BackgroundTasks()
        self._changed = asyncio.Event()
        self._wanted = asyncio.Event()
        self._closed = False

    def _enter(self, state: State) -> None:
        self.state = state
        self._changed.set()
        self._changed = asyncio.Event()

    def start(self) -> None:
        if self.state == "stopped" and not self._closed:
            self._enter("starting")
            self._tasks.start(self._run())

    async def ready(self, timeout: float | None) -> Connection:
        """Start the server if need be, and wait for it. Raises `NotDelivered`."""
        may_hurry = self._instance.config.command is None
        try:
            async with asyncio.timeout(timeout):
                while self.connection is None or self.connection.ended.done():
                    if self._closed:
                        raise NotDelivered("it has been stopped")
                    if self.state == "backoff":
                        if not may_hurry:
                            raise NotDelivered(self.error)
                        may_hurry = False
                        self._wanted.set()
                    elif self.state == "starting":
                        may_hurry = False
                    self.start()
                    await self._changed.wait()
        except TimeoutError:
            raise NotDelivered(f"it timed out after {timeout:g} s (`timeout`) while starting") from None
        return self.connection

    async def settled(self) -> None:
        """Wait until the server has either listed everything or failed."""
        while True:
            if self.state == "ready":
                await self._instance.lists.complete()
            if self.state != "starting" and not (self.connection and self.connection.ended.done()):
                return
            await self._changed.wait()

    async def _run(self) -> None:
        instance = self._instance
        while (reason := await self._live()) is not None:
            self._report(reason)
            self._crashes += 1
            instance.runtime.metrics.server(instance.config.name).restarts += 1
            if self._crashes > 1:
                self._enter("backoff")
                instance.lists.give_up()
                await self._pause()
                if instance.on_demand and not instance.is_needed():
                    break
            self._enter("starting")
        instance.lists.give_up()
        self._enter("stopped")

    async def _pause(self) -> None:
        self._wanted.clear()
        pause = min(_FIRST_PAUSE * 2 ** min(self._crashes - 2, 10), _LONGEST_PAUSE) * random.uniform(
            0.75, 1.25
        )
        await asyncio.sleep(_REMOTE_PAUSE)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wanted.wait(), pause)

    def _report(self, reason: str) -> None:
        if reason != self.error:
            self._warn(reason)
        self.error, self.last_error = reason, "\n".join([reason, *self.stderr()])

    def _warn(self, text: str) -> None:
        tail = "".join(f" | {line}" for line in self.stderr())
        logger.warning("%s: %s%s", self._instance.config.name, text, tail and f"; last output:{tail}")

    def stderr(self) -> list[str]:
        if self.run is None or self.run.child is None:
            return []
        # A program that is no MCP server may have said so on its standard output.
        junk = self.run.connection.last_junk
        return self.run.child.last_lines() or ([junk] if junk else [])

    async def _live(self) -> str | None:
        """Run the server once. Return why it failed, or None if it is no longer needed."""
        instance = self._instance
        try:
            run = self.run = ServerRun(
                instance.config, instance.owner, instance.runtime, instance.inbox, instance.login
            )
        except ConfigError as error:
            return str(error)
        connection, watchers, reason = run.connection, BackgroundTasks(), None
        try:
            await self._open(run)
            began = monotonic()
            watchers.start(end_when_hung(connection, instance.runtime, is_child=run.child is not None))
            if await self._serve(connection, watchers.start(self._save_lists())):
                reason = connection.ended.result()
            if reason is None or monotonic() - began > _STABLE:
                self._crashes = 0
        except ServerFailure as failure:
            reason = redact(str(failure), connection.secrets)
            if not connection.revision and instance.fall_back_on_initialize():
                self._crashes -= 1
        except Exception as error:
            logger.exception("%s: internal error; please report it", instance.config.name)
            reason = f"the gateway hit an internal error ({type(error).__name__})"
        finally:
            self.connection = None
            watchers.cancel()
            instance.runtime.closing_tasks.start(_wind_down(run, reason))
            await instance.detach()
        if run.child:
            # Its successor may need the same port or lock file.
            await run.closed.wait()
        return reason

    async def _open(self, run: ServerRun) -> None:
        instance, began = self._instance, monotonic()
        await run.start()
        await instance.await_client()
        limit = max(_START_LIMIT, instance.config.timeout or 0)
        slow = asyncio.get_running_loop().call_later(
            min(_SLOW_START, instance.timeout or _SLOW_START),
            self._warn,
            "it has not answered since it was started",
        )
        try:
            async with asyncio.timeout(limit):
                await instance.attach(run)
        except TimeoutError:
            raise ServerFailure(f"it did not answer within {limit:g} s of starting") from None
        finally:
            slow.cancel()
        self.connection, self.error, self.start_seconds = run.connection, None, monotonic() - began
        logger.info("%s: ready (protocol %s)", instance.config.name, run.connection.revision)
        self._enter("ready")

    async def _save_lists(self) -> None:
        await self._instance.lists.complete()
        await self._instance.save_snapshot()

    async def _serve(self, connection: Connection, saving: asyncio.Future[Any]) -> bool:
        """Wait until the connection ends (True) or the instance has been idle for long enough (False)."""
        instance = self._instance
        await asyncio.wait([saving, connection.ended], return_when=asyncio.FIRST_COMPLETED)
        while not connection.ended.done():
            left = instance.idle_in()
            if left is not None and left <= 0:
                return False
            await wait_for_all([connection.ended], left)
        return True

    async def close(self) -> None:
        self._closed = True
        await self._tasks.close()
        self._instance.lists.give_up()
        self._enter("stopped")
        if self.run:
            await self.run.closed.wait()


async def _wind_down(run: ServerRun, reason: str | None) -> None:
    try:
        if reason and not run.child:
            await wait_for_all(
                [each.reply for each in run.connection.pending.values() if each.call], _FAREWELL
            )
    finally:
        await run.close(reason or "it has been stopped")
