"""Python functions, and classes of one's own, as backends."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import date
from typing import Annotated

import jsonschema
import pytest
from pydantic import Field

import trunkline
from trunkline.util import clock

pytestmark = pytest.mark.anyio


@dataclass
class Stay:
    nights: int
    until: date


def book(start: date, nights: Annotated[int, Field(gt=0)] = 1, *, schema: str = "") -> Stay:
    """Book a room."""
    return Stay(nights, date.fromordinal(start.toordinal() + nights))


async def fail(politely: bool):
    raise trunkline.Refused("Not today.") if politely else OSError("the password is hunter2")


async def test_annotations_become_schemas_and_check_arguments():
    async with trunkline.Gateway({}, backends={"own": [book, fail]}) as gateway, gateway.connect() as session:
        tool = (await session.list_tools())[0]
        assert (tool["name"], tool["description"]) == ("own__book", "Book a room.")
        assert list(tool["inputSchema"]["properties"]) == ["start", "nights", "schema"]
        assert tool["inputSchema"]["required"] == ["start"]
        result = await session.call_tool("own__book", {"start": "2027-01-31", "nights": 2})
        assert result["structuredContent"] == {"nights": 2, "until": "2027-02-02"}
        jsonschema.validate(result["structuredContent"], tool["outputSchema"])
        for arguments, named in [({"start": "2027-01-31", "nights": 0}, "nights"), ({"stat": 1}, "stat")]:
            result = await session.call_tool("own__book", arguments)
            assert result["isError"]
            assert f"{named}:" in result["content"][0]["text"]


async def test_only_a_refusal_gives_the_caller_its_text():
    async with trunkline.Gateway({}, backends={"own": [fail]}) as gateway, gateway.connect() as session:
        refused, failed = [await session.call_tool("own__fail", {"politely": each}) for each in (True, False)]
    assert refused == {"content": [{"type": "text", "text": "Not today."}], "isError": True}
    assert failed["isError"]
    assert "OSError" in str(failed)
    assert "hunter2" not in str(failed)


async def test_server_keys_hold_for_functions():
    runs = []

    def look() -> int:
        runs.append(1)
        return len(runs)

    async def hang():
        clock.advance(60)
        await asyncio.Event().wait()

    entry = {"cache": {"look": 600}, "exclude": ["fail"], "prefix": "my", "timeout": 60}
    gateway = trunkline.Gateway({"mcpServers": {"own": entry}}, backends={"own": [look, hang, fail]})
    async with gateway, gateway.connect() as session:
        assert [tool["name"] for tool in await session.list_tools()] == ["my__look", "my__hang"]
        assert [(await session.call_tool("my__look"))["content"][0]["text"] for _ in "12"] == ["1", "1"]
        assert "timed out" in str(await session.call_tool("my__hang"))
        assert (await session.call_tool("my__look"))["content"][0]["text"] == "2"


@pytest.mark.parametrize("functions", [[lambda *values: 0], [book, book], [3], book])
async def test_what_cannot_be_a_tool_stops_the_start(functions):
    with pytest.raises(trunkline.ConfigError, match=r"backends\.own"):
        async with trunkline.Gateway({}, backends={"own": functions}):
            pass


async def test_a_class_of_ones_own_runs_as_long_as_the_gateway():
    events = []

    class Clock(trunkline.Backend):
        tools = trunkline.tool_listing([{"name": "now", "inputSchema": {"type": "object"}}])

        def listing(self, caller):
            return self.tools

        async def request(self, call):
            return {"content": [{"type": "text", "text": f"noon in {call.arguments['city']}"}]}

        @asynccontextmanager
        async def running(self):
            events.append("started")
            yield
            events.append("stopped")

    async with trunkline.Gateway({}, backends={"clock": Clock}) as gateway, gateway.connect() as session:
        result = await session.call_tool("clock__now", {"city": "Oslo"})
        assert (result["content"][0]["text"], events) == ("noon in Oslo", ["started"])
    assert events == ["started", "stopped"]


async def test_the_usual_slips_in_a_plug_in_are_named(caplog):
    async def is_async(route, forward):
        return forward

    with pytest.raises(trunkline.ConfigError, match="Make it a plain `def`"):
        trunkline.Gateway({}, middleware=[is_async])
    gateway = trunkline.Gateway({}, backends={"own": [book]}, middleware=[lambda route, forward: None])
    async with gateway, gateway.connect() as session:
        with pytest.raises(trunkline.RpcError, match="plug-in"):
            await session.call_tool("own__book")
    assert "it returned NoneType. Return its handler, or `forward`" in caplog.text
