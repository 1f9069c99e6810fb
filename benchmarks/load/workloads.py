"""What callers ask for. Each workload gives a step that makes one request and checks its reply."""

import itertools
import re
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from msgspec import Raw, Struct, json

from benchmarks.server import payloads

from .client import Client
from .rounds import Step
from .transports import Failure

# The flag says whether the gateway was told to cache.
Workload = Callable[[Client, bool], Awaitable[Step]]


class Block(Struct):
    text: Raw


class ToolResult(Struct, rename="camel"):
    content: list[Block]
    structured_content: Raw = Raw(b"null")
    is_error: bool = False


_tool_results = json.Decoder(ToolResult)


def expect(found: Any, expected: Any) -> None:
    if found != expected:
        raise Failure(f"expected {str(expected)[:80]}, got {str(found)[:200]}")


class Payload:
    """A JSON value that every reply must hold."""

    def __init__(self, value: Raw) -> None:
        self._spelling = value

    def check(self, found: Raw) -> None:
        if found != self._spelling:
            if json.decode(found) != json.decode(self._spelling):
                raise Failure("the payload was changed")
            # A gateway may write the value with other bytes. Decoding them each time would slow its callers.
            self._spelling = found


async def call_tool(
    client: Client, name: str, arguments: dict[str, Any], progress: bool = False
) -> ToolResult:
    raw = await client.request("tools/call", {"name": name, "arguments": arguments}, progress)
    result = _tool_results.decode(raw)
    if result.is_error or not result.content:
        raise Failure(f"the tool failed: {bytes(raw)[:200].decode(errors='replace')}")
    return result


@dataclass(frozen=True)
class Calls:
    """Calls `echo`, on each server in turn. Sizes are in bytes."""

    records: int = 0
    prose: int = 0
    padding: int = 0
    gather: int = 0
    progress: bool = False
    # How many different calls are repeated; 0 makes every call new.
    repeats: int = 0
    # The position of the only server to call.
    server: int | None = None

    async def __call__(self, client: Client, cached: bool) -> Step:
        echoes = [name for name in await client.names("tools") if name.endswith("echo")]
        names = itertools.cycle(echoes if self.server is None else [echoes[self.server]])
        numbers = itertools.cycle(range(self.repeats)) if self.repeats else itertools.count()
        sizes = {"records": self.records, "prose": self.prose, "gather": self.gather}
        arguments: dict[str, Any] = {key: size for key, size in sizes.items() if size}
        checksum = 0
        if self.padding:
            arguments["padding"] = payloads.prose(self.padding)
            checksum = zlib.crc32(json.decode(arguments["padding"]).encode())
        prose, records = Payload(payloads.prose(self.prose)), Payload(payloads.records(self.records))
        serials: dict[str, str] = {}

        async def step() -> None:
            token = f"t{next(numbers)}"
            result = await call_tool(client, next(names), {"token": token, **arguments}, self.progress)
            text, _, serial = json.decode(result.content[0].text).partition(" #")
            expect(text, f"{token} {checksum}")
            if self.prose:
                prose.check(result.content[-1].text)
            if self.records:
                records.check(result.structured_content)
            if cached and serials.setdefault(token, serial) != serial:
                raise Failure("a repeated call reached the server")

        for _ in range(self.repeats):
            await step()
        return step


@dataclass(frozen=True)
class Lists:
    """Lists the tools of one server that has so many."""

    tools: int

    async def __call__(self, client: Client, _: bool) -> Step:
        async def fetch() -> Raw:
            return json.decode(await client.request("tools/list", {}), type=dict[str, Raw])["tools"]

        first = await fetch()
        tools = json.decode(first)
        expect(len(tools), self.tools)
        for tool, original in zip(tools, json.decode(payloads.tools(self.tools)), strict=True):
            # A gateway may put a prefix before the name, and add fields of its own.
            name = tool["name"][-len(original["name"]) :]
            expect({key: tool.get(key) for key in original} | {"name": name}, original)
        listed = Payload(first)

        async def step() -> None:
            listed.check(await fetch())

        return step


async def reads(client: Client, _: bool) -> Step:
    [uri] = await client.names("resources", "uri")

    async def step() -> None:
        result = json.decode(await client.request("resources/read", {"uri": uri}))
        expect(result["contents"][0]["text"], payloads.NOTE)

    return step


async def prompts(client: Client, _: bool) -> Step:
    [name] = await client.names("prompts")
    numbers = itertools.count()

    async def step() -> None:
        token = f"t{next(numbers)}"
        result = await client.request("prompts/get", {"name": name, "arguments": {"token": token}})
        expect(json.decode(result)["messages"][0]["content"]["text"], token)

    return step


@dataclass(frozen=True)
class Programs:
    """Calls `echo` so many times from one program, or directly where there is no `run_code`."""

    calls: int = 1

    async def __call__(self, client: Client, cached: bool) -> Step:
        names = await client.names("tools")
        if "run_code" not in names:
            return await Calls()(client, cached)
        # FastMCP's search has another name, its tools have no prefix, and its programs end with `return`.
        name, ending = ("s0__echo", "") if "search_tools" in names else ("echo", "return ")
        numbers = itertools.count()

        async def step() -> None:
            tokens = [f"t{next(numbers)}" for _ in range(self.calls)]
            replies = f"[await call_tool({name!r}, {{'token': token}}) for token in {tokens}]"
            result = await call_tool(client, "run_code", {"code": f"{ending}','.join({replies})"})
            found = [text.partition(" #")[0] for text in json.decode(result.content[0].text).split(",")]
            expect(found, [f"{token} 0" for token in tokens])

        return step


async def confirmations(client: Client, cached: bool) -> Step:
    """Calls `echo`, and requires a question for each call if the client has offered to answer."""
    call = await Calls()(client, cached)
    finished = itertools.count(1)

    async def step() -> None:
        await call()
        if client.confirms and client.questions < next(finished):
            raise Failure("a call ran without a question")

    return step


async def operations(client: Client, _: bool) -> Step:
    """Calls the REST service's `echo`."""
    [name] = [name for name in await client.names("tools") if name.endswith("echo")]
    numbers = itertools.count()

    async def step() -> None:
        arguments = {"token": f"t{next(numbers)}"}
        result = await call_tool(client, name, arguments)
        expect(json.decode(json.decode(result.content[0].text)), arguments)

    return step


async def pings(client: Client, _: bool) -> Step:
    async def step() -> None:
        expect(bytes(await client.request("ping", {})), b"{}")

    return step


async def searches(client: Client, _: bool) -> Step:
    """Searches 500 tools for each in turn."""
    numbers = itertools.cycle(range(1, 500))

    async def step() -> None:
        number = next(numbers)
        subject = payloads.SUBJECTS[number % len(payloads.SUBJECTS)]
        result = await call_tool(client, "search_tools", {"query": f"find a {subject} in archive{number}"})
        found = re.findall(rb"find_[a-z]+_\d+", b"".join(block.text for block in result.content))
        if f"find_{subject}_{number}".encode() not in found:
            raise Failure(f"the search missed find_{subject}_{number}")

    return step
