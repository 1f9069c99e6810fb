"""Runs a program in Monty, step by step.

Monty interprets the program in a process of its own, and offers it nothing of the machine. It pauses at each
`call_tool` and each sleep, which become tasks here, and again when the program can only wait. Left to itself
it would then copy all finished results into one message, while the event loop stands still. So they are
handed over one at a time.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol

from pydantic_monty import (
    AsyncFunctionSnapshot,
    AsyncFutureSnapshot,
    AsyncMonty,
    AsyncMontySession,
    MontyComplete,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
    ResourceLimits,
)

from trunkline.config.models import Limits
from trunkline.protocol.wire import Fields
from trunkline.providers.code.rewriting import REACHED, MarkedCode
from trunkline.util import clock
from trunkline.util.turns import Turns

_LIMIT_HINTS = {
    "TimeoutError: feed time limit": "limits.programSeconds",
    "RuntimeError: suspension limit": "limits.programCalls",
    "TimeoutError: sleep limit": "limits.programSeconds",
    "MemoryError": "limits.programMegabytes",
}


class ProgramError(Exception):
    """A program has failed. The text is for the model that wrote it."""


class ProgramHost(Protocol):
    """What a program can reach. What these raise, and what a call raises, is raised in the program."""

    def print(self, stream: str, text: str) -> None: ...

    async def call_tool(self, /, *given: Any, **named: Any) -> Callable[[], Coroutine[Any, Any, Fields]]:
        """Check the program's arguments, and return what makes the call."""

    async def take(self, result: Fields) -> Any:
        """Return what the program gets of a call's result. Each result is taken once."""


class Interpreter:
    """One session of Monty, and the tasks that its program has started."""

    def __init__(self, host: ProgramHost, limits: Limits, turns: Turns) -> None:
        self._host = host
        self._limits = limits
        self._turns = turns
        self.tasks: dict[int, asyncio.Task[Fields | None]] = {}
        self._finished: asyncio.Queue[int] = asyncio.Queue()

    async def run(self, pool: AsyncMonty, code: str) -> Any:
        """Return the program's last value, or raise `ProgramError`. The caller ends the `tasks` left."""
        limits = ResourceLimits(
            max_feed_duration_secs=self._limits.program_seconds,
            max_total_sleep_secs=self._limits.program_seconds,
            max_memory=int(self._limits.program_megabytes * 2**20),
            max_suspensions=1000 + 4 * self._limits.program_calls,
        )
        marked = MarkedCode(code)
        await self._turns.run(marked.mark())
        try:
            async with pool.checkout(limits=limits, os_policy={"sleep_system_max": math.inf}) as session:
                try:
                    try:
                        step = await self._begin(session, marked)
                    except MontySyntaxError:
                        # Nothing has run, and the error is to be about the program as it was written.
                        step = await self._begin(session, marked := MarkedCode(code))
                    while not isinstance(step, MontyComplete):
                        step = await self._resume(step)
                    return step.output
                except (MontyRuntimeError, MontySyntaxError) as error:
                    raise ProgramError(await _describe(error, session, marked)) from None
        except (MontyError, OSError, RuntimeError, ValueError) as error:
            raise ProgramError(f"The program could not run: {error}") from None

    async def _begin(self, session: AsyncMontySession, code: MarkedCode) -> Any:
        return await session.feed_start(
            code.text,
            inputs={REACHED: [0]},
            external_lookup={"call_tool": self._host.call_tool},
            print_callback=self._host.print,
        )

    async def _resume(self, step: Any) -> Any:
        if isinstance(step, AsyncFutureSnapshot):
            while True:
                outcome = await self._take(id := await self._finished.get())
                if id in step.pending_call_ids:
                    return await step.resume({id: outcome})
        match step.function_name if isinstance(step, AsyncFunctionSnapshot) else None:
            case "call_tool":
                try:
                    call = await self._host.call_tool(*step.args, **step.kwargs)
                except Exception as error:
                    return await step.resume({"exception": error})
                return await self._start(step, call())
            case "system.async_sleep":
                return await self._start(step, clock.sleep(*step.args))
            case "system.sleep":
                await clock.sleep(*step.args)
                return await step.resume({"return_value": None})
        return await step.resume_auto()

    async def _take(self, id: int) -> Any:
        try:
            result = self.tasks.pop(id).result()
            return {"return_value": None if result is None else await self._host.take(result)}
        except Exception as error:
            return {"exception": error}

    async def _start(self, step: AsyncFunctionSnapshot, work: Coroutine[Any, Any, Fields | None]) -> Any:
        id, self.tasks[step.call_id] = step.call_id, asyncio.create_task(work)
        self.tasks[id].add_done_callback(lambda task: self._finish(id, task))
        return await step.resume({"future": ...})

    def _finish(self, id: int, task: asyncio.Task[Any]) -> None:
        # An error that the program never asks for is none of the gateway's, so asyncio must not log it.
        if not task.cancelled():
            task.exception()
            self._finished.put_nowait(id)


async def _describe(
    error: MontyRuntimeError | MontySyntaxError, session: AsyncMontySession, code: MarkedCode
) -> str:
    text = code.traceback(error.display())
    if isinstance(error, MontyRuntimeError) and not error.traceback():
        with suppress(MontyError, RuntimeError):
            text = code.traceback_at(await session.feed_run(f"{REACHED}[0]")) + text
    return text + "".join(f" ({key})" for start, key in _LIMIT_HINTS.items() if str(error).startswith(start))
