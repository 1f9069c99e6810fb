"""The two tools of search mode, on a running gateway."""

import pytest

from tests.support.clients import Failure, connect
from tests.support.scripted import entry

pytestmark = pytest.mark.anyio
CONFIG = {"discovery": "search", "mcpServers": {"a": entry()}}


async def test_only_a_search_that_finds_nothing_says_what_to_try(gateways):
    async with connect(gateways.stdio(CONFIG)) as client:
        nothing = await client.report("search_tools", query="zebra")
        assert nothing["tools"] == []
        assert "other words" in nothing["hint"]
        assert "hint" not in await client.report("search_tools", query="echo")


async def test_arguments_are_one_object_or_none(gateways):
    async with connect(gateways.stdio(CONFIG)) as client:
        assert await client.report("call_tool", name="a__echo", arguments=None) == {}
        for misplaced in ({"x": 1}, {"arguments": "x=1"}, {"arguments": [1]}):
            with pytest.raises(Failure, match='one object, "arguments"'):
                await client.call("call_tool", {"name": "a__echo", **misplaced})
