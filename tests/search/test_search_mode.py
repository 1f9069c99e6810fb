"""The tools of search mode, on a running gateway."""

import json

import pytest

from tests.search.replies import search
from tests.support.clients import LEGACY, MODERN, Failure, connect, text_of
from tests.support.loop_turns import loop_turns
from tests.support.polling import eventually
from tests.support.scripted import entry
from trunkline import Gateway
from trunkline.core.call import Backend
from trunkline.core.listing import tool_listing

pytestmark = pytest.mark.anyio
CONFIG = {"discovery": "search", "mcpServers": {"a": entry()}}
OWN = ["search_tools", "call_tool", "call_read_tool"]


async def test_a_reply_is_the_best_tool_in_full_and_then_signatures(gateways):
    async with connect(gateways.stdio(CONFIG)) as client:
        result = await client.call("search_tools", {"query": "report an answer at a gate"})
        best, *others = json.loads(text_of(result))["tools"]
        assert "inputSchema" in best
        assert [sorted(each.keys() - {"readOnly"}) for each in others] == 9 * [
            ["description", "name", "signature"]
        ]
        assert len(json.dumps(result)) < 4000
        assert result["_meta"]["trunkline/ranking"] == "keywords"
        for name in ("a__inspect", "inspect"):
            assert "region" in (await search(client, name))["tools"][0]["inputSchema"]["properties"]
        assert (await search(client, "echo"))["tools"][0]["readOnly"] is True


async def test_only_a_search_that_finds_nothing_says_what_to_try(gateways):
    async with connect(gateways.stdio(CONFIG)) as client:
        nothing = await search(client, "zebra")
        assert nothing["tools"] == []
        assert "other words" in nothing["hint"]
        assert "hint" not in await search(client, "echo")


async def test_arguments_are_one_object_or_none(gateways):
    async with connect(gateways.stdio(CONFIG)) as client:
        assert await client.report("call_tool", name="a__echo", arguments=None) == {}
        for misplaced in ({"x": 1}, {"arguments": "x=1"}, {"arguments": [1]}):
            with pytest.raises(Failure, match='one object, "arguments"'):
                await client.call("call_tool", {"name": "a__echo", **misplaced})


async def test_a_call_whose_arguments_do_not_fit_gets_the_definition(gateways):
    properties = {"result": {}, "error": {}, "raw": {"type": "null"}}
    schema = {"type": "object", "properties": properties, "required": ["result"], "maxProperties": 1}
    failed = {"content": [{"type": "text", "text": "no"}], "isError": True}
    catalog = [{"name": "reply", "inputSchema": schema}]
    async with connect(gateways.stdio(CONFIG)) as client:
        await client.call("a__add", {"name": "reply", "fields": catalog[0]})

        async def is_found_anew():
            return "maxProperties" in json.dumps(await search(client, "a__reply"))

        await eventually(is_found_anew)

        async def reply(**arguments):
            return text_of(await client.call("call_tool", {"name": "a__reply", "arguments": arguments}))

        assert "needs result" in await reply()
        assert "maxProperties" in await reply()
        assert await reply(result=failed) == "no"
        assert "maxProperties" in await reply(result=failed, raw=None)
        assert "maxProperties" in await reply(result=1, error={"code": -32602, "message": "no"})
        # What the server takes, it takes.
        assert await reply(result=failed | {"isError": False}, raw=None) == "no"


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_call_read_tool_runs_only_what_is_marked_read_only(gateways, revision):
    config = {"discovery": "search", "mcpServers": {"a": entry(readOnly=["big"])}}
    async with connect(gateways.stdio(config), revision) as client:
        hints = {tool["name"]: tool["annotations"]["readOnlyHint"] for tool in await client.list()}
        assert hints == {"search_tools": True, "call_tool": False, "call_read_tool": True}
        assert await client.report("call_read_tool", name="a__echo", arguments={"x": 1}) == {"x": 1}
        assert await client.report("call_read_tool", name="a__big", arguments={"size": 2}) == "xx"
        refused = await client.call("call_read_tool", {"name": "a__crash"})
        assert refused["isError"]
        assert "not marked read-only" in text_of(refused)
        with pytest.raises(Failure, match="Unknown tool"):
            await client.call("call_read_tool", {"name": "call_tool", "arguments": {"name": "a__crash"}})


async def test_the_list_has_a_directory_and_the_tools_of_always_list(gateways):
    servers = {"a": entry(include=["echo", "count", "add"]), "b": entry(include=["echo"], prefix="")}
    config = {"discovery": "search", "alwaysList": ["a__c*", "b__echo"], "mcpServers": servers}
    async with connect(gateways.stdio(config)) as client:
        tools = await client.list()
        assert [tool["name"] for tool in tools] == [*OWN, "a__count", "echo"]
        assert "a (3), b (1)." in tools[0]["description"]
        assert await client.report("echo", x=1) == {"x": 1}


async def test_a_toolset_lists_and_searches_only_its_own_part(gateways):
    toolsets = {"few": {"allow": ["a__echo"], "discovery": "search"}}
    config = {"mcpServers": {"a": entry(), "b": entry()}, "toolsets": toolsets, "alwaysList": ["*"]}
    async with connect(gateways.stdio(config, "--toolset", "few")) as client:
        assert await client.names() == [*OWN, "a__echo"]
        assert [tool["name"] for tool in (await search(client, "report"))["tools"]] == ["a__echo"]


class TenThousandTools(Backend):
    """Lists many tools, and runs none."""

    tools = tool_listing(
        {"name": f"get_record_{n}", "description": f"Gets a record of kind k{n}.", "inputSchema": {}}
        for n in range(10_000)
    )

    def listing(self, caller):
        return self.tools

    async def request(self, call):
        raise NotImplementedError


async def test_the_first_search_of_ten_thousand_tools_leaves_the_loop_its_turns():
    gateway = Gateway({"discovery": "search"}, backends={"crm": TenThousandTools})
    async with gateway, gateway.connect() as session, loop_turns() as turns:
        result = await session.call_tool("search_tools", {"query": "get record k9876"})
    assert json.loads(text_of(result))["tools"][0]["name"] == "crm__get_record_9876"
    assert max(turns) < sum(turns) / 3
