"""A counter, with two prompts and a resource: a server that has state."""

import argparse
import json
import weakref
from dataclasses import dataclass

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.tools import Tool
from mcp.types import ToolAnnotations
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from trunkline_backends.arithmetic import Number, total
from trunkline_backends.basics import READS, VERSION

_CHANGES = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=False)


@dataclass
class Counter:
    """One counter's value."""

    value: int = 0

    def add(self, step: int) -> str:
        self.value += step
        return str(self.value)


class Counters:
    """One counter for each session, and one for all callers of the modern protocol, which has none."""

    def __init__(self) -> None:
        self._sessionless = Counter()
        self._by_session: dict[int, Counter] = {}

    def of(self, context: Context) -> Counter:
        # The SDK keeps a session's `initialize` parameters for as long as the session, and
        # shows a tool nothing else that lives as long. So the counter goes when they do.
        handshake = context.session.client_params
        if handshake is None or context.protocol_version in MODERN_PROTOCOL_VERSIONS:
            return self._sessionless
        key = id(handshake)
        if key not in self._by_session:
            self._by_session[key] = Counter()
            weakref.finalize(handshake, self._by_session.pop, key)
        return self._by_session[key]


def build(options: argparse.Namespace) -> MCPServer:
    counters = Counters()
    any_arguments = Tool.from_function(echo, annotations=READS, structured_output=False)
    any_arguments.parameters = {"type": "object", "properties": {}, "additionalProperties": True}
    server = MCPServer("counter", version=VERSION, tools=[any_arguments])

    @server.tool(annotations=_CHANGES, structured_output=False)
    async def increment(context: Context) -> str:
        """Add one to the counter and return its new value."""
        return counters.of(context).add(1)

    @server.tool(annotations=_CHANGES, structured_output=False)
    async def decrement(context: Context) -> str:
        """Take one from the counter and return its new value."""
        return counters.of(context).add(-1)

    @server.tool(annotations=READS, structured_output=False)
    async def get_value(context: Context) -> str:
        """Return the counter's current value."""
        return str(counters.of(context).value)

    @server.tool(annotations=READS, structured_output=False)
    async def say_hello() -> str:
        """Say hello."""
        return "hello"

    @server.tool(name="sum", annotations=READS, structured_output=False)
    async def add(a: Number, b: Number) -> str:
        """Return the sum of two numbers."""
        return total(a, b)

    @server.prompt()
    async def example_prompt(message: str) -> str:
        """A prompt that quotes a message."""
        return f"This is an example prompt with your message here: '{message}'"

    @server.prompt()
    async def counter_analysis(context: Context, goal: str, strategy: str = "careful") -> str:
        """Ask for a plan that takes the counter from its current value to a goal."""
        return (
            f"Current counter value: {counters.of(context).value}\nGoal: {goal}\n"
            f"Strategy: {strategy}\n\nSuggest how to reach the goal with increment and decrement."
        )

    @server.resource("memo://insights", mime_type="text/plain")
    async def insights() -> str:
        """A short memo about the counter."""
        return "Counter memo\n\nThe counter starts at 0, moves in steps of one and is kept in memory only."

    return server


async def echo(context: Context) -> str:
    """Return the arguments, whatever they are, as JSON."""
    params = context.request_context.params or {}
    return json.dumps(params.get("arguments") or {}, ensure_ascii=False)
