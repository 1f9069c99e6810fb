"""Calls that last: questions and tasks, which must survive other callers, reloads and a pause."""

import asyncio
import itertools
import signal
from collections.abc import Awaitable, Callable
from typing import Any

from benchmarks.load.transports import Failure
from tests.support.clients import LEGACY, MODERN, Client, connect, text_of

from .stage import HASTY_TIMEOUT, Stage

_names = (f"person {number}" for number in itertools.count())


async def _be_asked(stage: Stage, server: str, revision: str, think: Callable[[], Awaitable[object]]) -> None:
    """Make a call that asks, and check that it ends with this client's own answer."""
    answer = {"action": "accept", "content": {"name": next(_names)}}

    async def reply(method: str, params: Any) -> Any:
        await think()
        return answer

    # All clients give the same `clientInfo`.
    async with connect(stage.url, revision, answer=reply) as client:
        result = await client.call(f"{server}__ask", timeout=90)
        if result.get("structuredContent") != {"answer": answer} or len(client.questions) != 1:
            raise Failure(f"{server} asked {len(client.questions)} times, and {answer} led to {result}")


async def teach_that_it_asks(stage: Stage) -> None:
    """Until a tool has asked once, a question that could be either of two callers' is refused."""
    await _be_asked(stage, "asker", MODERN, lambda: asyncio.sleep(0))


async def ask_twins(stage: Stage) -> int:
    """Two modern clients of the same name call a legacy server at once, beside a third that is not asked."""

    async def stand_by() -> None:
        async with connect(stage.url, MODERN) as client:
            await client.call("asker__sleep", {"seconds": 0.05}, timeout=90)
            if client.questions:
                raise Failure("a client was asked another's question")

    twins = [_be_asked(stage, "asker", MODERN, lambda: asyncio.sleep(0.02)) for _ in range(2)]
    await asyncio.gather(*twins, stand_by())
    return 1


async def reload_under_a_question(stage: Stage, revision: str) -> int:
    await _be_asked(stage, "replaced", revision, stage.reload)
    return 1


async def reload_under_a_task(stage: Stage) -> int:
    async with connect(stage.url, LEGACY) as client:
        job = {"name": "worker__job", "arguments": {"tool": "sleep", "arguments": {"seconds": 2}}, "task": {}}
        task = (await client.request("tools/call", job, timeout=90))["task"]["taskId"]
        await stage.reload()
        if text_of(result := await client.request("tasks/result", {"taskId": task}, timeout=90)) != "done":
            raise Failure(f"a task that ran through a reload ended with {result}")
    return 1


async def pause_gateway(stage: Stage, front: str) -> int:
    """Stop a gateway for longer than a server's `timeout`, while that server answers in good time."""

    async def pause() -> None:
        stage.gateways[front].popen.send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(HASTY_TIMEOUT + 1)
        finally:
            stage.gateways[front].popen.send_signal(signal.SIGCONT)

    async def call(client: Client) -> Any:
        return await client.call("hasty__progress", {"steps": 2, "pause": 0.2}, meta={"progressToken": 1})

    async with connect(stage.url, LEGACY) as client:
        calling = client.spawn(call(client))
        under_way = client.spawn(client.notified("notifications/progress"))
        await asyncio.wait([calling, under_way], return_when=asyncio.FIRST_COMPLETED)
        await pause()
        if (result := await calling).get("isError"):
            raise Failure(f"after a pause of the gateway: {text_of(result)}")
    return 1
