"""`"discovery": "code"`: search's tools, and `run_code`. It needs the `code` extra."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio
from msgspec import Raw
from msgspec.structs import replace
from pydantic_monty import AsyncMonty

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.discovery import RUN_CODE, SEARCH_TOOLS
from trunkline.core.call import Call, CallRecord, Handler
from trunkline.core.caller import Caller
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.revisions import TASKS_EXTENSION
from trunkline.protocol.wire import Fields, fields_of, readable, text_of
from trunkline.providers.code.program import Program
from trunkline.providers.code.progress import CallSink, ProgramProgress
from trunkline.providers.search.backend import SearchBackend, past_discovery
from trunkline.providers.search.finder import ToolFinder
from trunkline.upstream.runtime import Runtime
from trunkline.util.fair_queue import FairQueue

# Each running program has a process. A user who has none running starts one at once, even past the first.
_SHARED_PLACES, _MOST_PROCESSES = 4, 64
_LONGEST_CODE = 100_000


class CodeBackend(SearchBackend):
    """Runs programs in a pool of sandbox processes, at which users take turns."""

    def __init__(
        self, catalog: Catalog, call_tool: Handler, finder: ToolFinder, runtime: Runtime, handle: Handler
    ) -> None:
        """`handle` takes a call through the whole pipeline."""
        super().__init__(catalog, call_tool, finder)
        self._runtime = runtime
        self._handle = handle
        self._places = FairQueue(_SHARED_PLACES, one_each=True)
        self._pool: AsyncMonty | None = None
        self._opening = asyncio.Lock()
        self._programs: set[asyncio.Task[Fields]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with super().running():
                yield
        finally:
            # A pool that is still winding down when Python exits can abort the process.
            with anyio.CancelScope(shield=True):
                for program in self._programs:
                    program.cancel()
                if self._programs:
                    await asyncio.wait(self._programs)
                if self._pool is not None:
                    await self._pool.__aexit__(None, None, None)

    async def drained(self) -> None:
        while self._programs:
            await asyncio.wait(self._programs)
        await super().drained()

    def may_ask(self, caller: Caller) -> bool:
        return True

    def _definitions(self, directory: str) -> list[dict[str, Any]]:
        run = {
            "name": RUN_CODE,
            "description": f"Run a short Python program that calls tools found with {SEARCH_TOOLS}. Only"
            " what it prints and its last expression come back, so use it to filter results and chain calls."
            " `await call_tool(name, arguments)` returns the structured result, or else the text, and raises"
            " RuntimeError if the tool fails. `await asyncio.gather(a, b)` runs calls side by side. You can"
            " import asyncio, base64, collections, csv, datetime, itertools, json, math, re and statistics."
            " There are no files, network, `yield` or Semaphore, and nothing is kept between programs.",
            "inputSchema": {
                "type": "object",
                "properties": {"code": {"type": "string"}},
                "required": ["code"],
            },
            "annotations": {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True},
        }
        return [*super()._definitions(directory), run]

    async def request(self, call: Call) -> Fields:
        if call.target != RUN_CODE:
            return await super().request(call)
        code = text_of(fields_of(call.params.get("arguments")).get("code"))
        if code is None or len(code) > _LONGEST_CODE:
            return tool_error(f'{RUN_CODE} takes "code", a program of at most {_LONGEST_CODE:,} characters.')
        running = asyncio.create_task(self._run(call, readable(code)))
        self._programs.add(running)
        running.add_done_callback(self._programs.discard)
        return await running

    async def _run(self, call: Call, code: str) -> Fields:
        async with self._opening:
            try:
                if self._pool is None:
                    self._pool = await AsyncMonty(min_processes=0, max_processes=_MOST_PROCESSES).__aenter__()
            except OSError as error:
                return tool_error(f"The program could not run: {error}")
        program = Program(
            partial(self._call_for, call, ProgramProgress(call.sink)),
            self._runtime.config.limits,
            self._runtime.turns,
        )
        await self._places.enter(call.client.party)
        try:
            return await program.run(self._pool, code)
        finally:
            self._places.leave(call.client.party)

    async def _call_for(self, outer: Call, progress: ProgramProgress, name: str, arguments: Raw) -> Fields:
        """Make one of a program's calls. What it asks or reports reaches the client through `outer`."""
        client = outer.client
        if TASKS_EXTENSION in (extensions := dict(fields_of(client.capabilities.get("extensions")))):
            # A program needs the result, and cannot follow a task.
            del extensions[TASKS_EXTENSION]
            client = replace(client, capabilities={**client.capabilities, "extensions": extensions})
        params: Fields = {"name": name, "arguments": arguments}
        record = CallRecord(suspended=True, size=len(arguments))
        caller, sink = past_discovery(outer.caller), CallSink(progress, name)
        call = Call(
            "tools/call", params, {**outer.meta}, client, sink, caller, record, outer.id, via=RUN_CODE
        )
        try:
            return await self._handle(call)
        finally:
            progress.end(sink)
