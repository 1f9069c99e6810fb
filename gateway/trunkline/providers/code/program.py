"""One run of a model's program: its limits, its calls, and the text that goes back."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Coroutine, Generator
from datetime import date, time, timedelta
from functools import partial
from itertools import groupby
from typing import Any

from msgspec import Raw
from pydantic_monty import AsyncMonty, MontyClassProxy

from trunkline.config.models import Limits
from trunkline.protocol.envelope import parse_value, tool_error
from trunkline.protocol.errors import RpcError
from trunkline.protocol.plain import MOST_PLAIN_VALUES, to_plain
from trunkline.protocol.wire import Fields, encode, fields_of, items_of, readable, text_of, value_of
from trunkline.providers.code.interpreter import Interpreter, ProgramError
from trunkline.util import clock
from trunkline.util.turns import Turns

# Seconds from start to end, with the waits for tools and for people.
_LIFETIME = 900
_SIDE_BY_SIDE = 16
# Each print costs the gateway a little, so a program ends when it has printed this many times its limit.
_FLOOD = 100
_LONGEST_ERROR, _LONGEST_NAME, _CALLS_NAMED = 8000, 200, 40

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_ARGUMENTS = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def _nearest_json(value: Any) -> Any:
    """Return a stand-in for what JSON lacks. Never a container's `str`, whose length has no bound."""
    if isinstance(value, set | frozenset):
        return list(value)
    if isinstance(value, MontyClassProxy):
        return value.attributes
    if isinstance(value, Exception):
        return f"{type(value).__name__}: {value}"
    return str(value) if isinstance(value, bytes | date | time | timedelta) else f"<{type(value).__name__}>"


_LAST_VALUE = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, default=_nearest_json)


class Program:
    """One program of `run_code`, with its output and its tool calls. It runs once."""

    def __init__(self, call: Callable[[str, Raw], Awaitable[Fields]], limits: Limits, turns: Turns) -> None:
        self._call = call
        self._limits = limits
        self._turns = turns
        self._output: list[str] = []
        self._printed = 0
        self._attempts = 0
        self._left_calls = False
        # The name and the outcome of each call, in the order in which they began.
        self._calls: list[list[str]] = []
        self._interpreter = Interpreter(self, limits, turns)
        self._unfinished = self._waiting_bytes = 0
        self._side_by_side = asyncio.Semaphore(_SIDE_BY_SIDE)
        self._loop = asyncio.get_running_loop()
        # Why the gateway ended the program, if it did.
        self._stopped: asyncio.Future[str] = self._loop.create_future()

    async def run(self, pool: AsyncMonty, code: str) -> Fields:
        """Return the result of `run_code`."""
        timer = clock.Timer(_LIFETIME, self._stop, f"The program took over {_LIFETIME} s, and was ended.")
        interpreting, reason = asyncio.create_task(self._interpret(pool, code)), None
        try:
            ends: list[asyncio.Future[Any]] = [interpreting, self._stopped]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            error = self._stopped.result() if self._stopped.done() else interpreting.result()
        except asyncio.CancelledError as cancellation:
            reason = next(iter(cancellation.args), None)
            raise
        finally:
            timer.cancel()
            self._stop("")
            self._left_calls = self._unfinished > 0
            tasks = (interpreting, *self._interpreter.tasks.values())
            if unfinished := [task for task in tasks if task.cancel(reason)]:
                await asyncio.wait(unfinished)
        return self._result(error)

    def _stop(self, why: str) -> None:
        if not self._stopped.done():
            self._stopped.set_result(why)

    async def _interpret(self, pool: AsyncMonty, code: str) -> str | None:
        """Return the program's error, if it has one."""
        try:
            value = await self._interpreter.run(pool, code)
        except ProgramError as error:
            return str(error)
        if value is not None:
            try:
                if not isinstance(value, str):
                    value, _ = await self._turns.run(
                        _as_json(_LAST_VALUE, value, self._limits.program_output)
                    )
            except (TypeError, ValueError, RecursionError) as error:
                return f"The last value cannot be written as JSON: {error}. Print it instead."
            self._keep(("\n" if self._output and not self._output[-1].endswith("\n") else "") + value)
        return None

    def print(self, stream: str, text: str) -> None:
        self._keep(text)
        if self._printed > _FLOOD * self._limits.program_output:
            self._loop.call_soon_threadsafe(self._stop, "The program printed far too much, and was ended.")

    def _keep(self, text: str) -> None:
        if (room := self._limits.program_output - self._printed) > 0:
            self._output.append(text[:room])
        self._printed += len(text)

    async def call_tool(
        self, /, name: Any = None, arguments: Any = None, *more: Any, **named: Any
    ) -> Callable[[], Coroutine[Any, Any, Fields]]:
        self._attempts += 1
        if self._attempts > (most := self._limits.program_calls):
            raise RuntimeError(f"A program can make {most} calls at most (limits.programCalls).")
        if more or named or not isinstance(name, str) or not isinstance(arguments, dict | None):
            raise TypeError("call_tool takes a tool's name and a dict of its arguments.")
        steps = _as_json(_ARGUMENTS, arguments or {}, self._limits.message_bytes)
        text, is_whole = await self._turns.run(steps)
        if not is_whole:
            raise ValueError(
                "The arguments are too large (limits.messageMegabytes), or hold too many values."
            )
        # One value of the program's can be the argument of all its calls, each of which holds a copy.
        if self._waiting_bytes > self._limits.program_megabytes * 2**20:
            raise MemoryError("The calls that wait for their turn hold too many bytes of arguments")
        if self._stopped.done():
            raise RuntimeError("The program has ended.")
        self._unfinished += 1
        return partial(self._make_call, name, parse_value(text))

    async def _make_call(self, name: str, arguments: Raw) -> Fields:
        """A call keeps its place until its result is taken, so results cannot pile up in the gateway."""
        self._waiting_bytes += len(arguments)
        await self._side_by_side.acquire()
        self._waiting_bytes -= len(arguments)
        try:
            return await self._result_of(name, arguments)
        except BaseException:
            self._side_by_side.release()
            raise

    async def _result_of(self, name: str, arguments: Raw) -> Fields:
        self._calls.append(line := [name[:_LONGEST_NAME], "cancelled while it ran"])
        try:
            result = await self._call(name, arguments)
        except RpcError as error:
            result = tool_error(str(error))
        self._unfinished -= 1
        if value_of(result.get("isError")) is True:
            line[1] = "failed"
            reason = await self._turns.run(_text_of(result))
            raise RuntimeError(f"{line[0]} failed: {_shortened(reason) or 'it gave no reason'}")
        line[1] = "done"
        return result

    async def take(self, result: Fields) -> Any:
        self._side_by_side.release()
        try:
            return await self._turns.run(_for_program(result))
        except RpcError as error:
            raise RuntimeError(f"The call ran, but its result is too much for a program: {error}") from None

    def _result(self, error: str | None) -> Fields:
        parts = ["".join(self._output).removesuffix("\n")]
        if self._printed > (most := self._limits.program_output):
            parts.append(f"[The output is cut at {most:,} characters (limits.programOutput). Print less.]")
        if error is not None:
            parts += [_shortened(error), self._history()]
        elif self._left_calls:
            parts += ["[The program ended before some of its calls did. Await each call.]", self._history()]
        text = "\n".join(filter(None, parts)) or "[The program printed nothing, and has no last value.]"
        return {"content": [{"type": "text", "text": text}], "isError": error is not None}

    def _history(self) -> str:
        runs = [(name, outcome, len(list(same))) for (name, outcome), same in groupby(self._calls)]
        named = [f"{name} ({outcome}{f', {n} times' if n > 1 else ''})" for name, outcome, n in runs]
        if len(named) > _CALLS_NAMED:
            named[_CALLS_NAMED:] = [f"and {sum(n for _, _, n in runs[_CALLS_NAMED:])} more"]
        return f"Calls that had already run: {', '.join(named) or 'none'}."


def _as_json(encoder: json.JSONEncoder, value: Any, most: int) -> Generator[None, None, tuple[str, bool]]:
    """Return the text, and whether it is whole. A small value whose parts repeat can be endless as JSON."""
    pieces, size = [], 0
    for piece in encoder.iterencode(value):
        pieces.append(piece)
        size += len(piece)
        if size > most or len(pieces) > 4 * MOST_PLAIN_VALUES:
            return "".join(pieces), False
        yield
    return "".join(pieces), True


def _shortened(error: str) -> str:
    half = _LONGEST_ERROR // 2
    return error if len(error) <= _LONGEST_ERROR else f"{error[:half]}…{error[-half:]}"


def _for_program(result: Fields) -> Generator[None, None, Any]:
    """Return the structured result as a plain value, or else the text."""
    structured = result.get("structuredContent")
    if (plain := to_plain(structured)) is None:
        return (yield from _text_of(result))
    yield
    # Monty refuses half of a surrogate pair.
    if _SURROGATE.search(encode(structured)):
        text = json.dumps(plain, ensure_ascii=False)
        yield
        plain = json.loads(readable(text))
        yield
    return plain


def _text_of(result: Fields) -> Generator[None, None, str]:
    """Return a result's texts, a line each. A link is its URI, and binary content is named by its kind."""
    texts = []
    for block in map(fields_of, items_of(result.get("content"))):
        body = fields_of(block.get("resource")) or block
        text = text_of(body.get("text"))
        texts.append(
            (text_of(body.get("uri")) or f"[{text_of(block.get('type'))}]") if text is None else text
        )
        yield
    return readable("\n".join(texts))
