"""Whatever JSON goes in comes out as the same value."""

import asyncio
import json
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.fidelity.rig import (
    CLIENTS,
    SERVERS,
    Route,
    catalog,
    every_server,
    payload,
    reachable,
    start,
    tool_named,
)
from tests.support.clients import Failure, connect, text_of
from tests.support.scripted import LEGACY, MODERN, entry
from tests.support.scripted_tools import TOOLS

pytestmark = pytest.mark.anyio

ODD_TOOL = {
    "name": "odd",
    "description": "Cut short \ud83d",
    "inputSchema": {
        "type": "object",
        "$defs": {"node": {"properties": {"next": {"$ref": "#/$defs/node"}}, "maximum": 2**70}},
        "properties": {"tree": {"$ref": "#/$defs/node"}, "anything": {"items": True}},
        "x-unheard-of": [None, 0.1],
    },
    "outputSchema": {"type": "object", "required": ["never there"]},
    "annotations": {"unheardOfHint": True},
    "icons": [{"src": "https://example.com/icon.png"}],
    "unheardOf": {"name": "inner", "uri": "note://inner"},
    "_meta": {"com.example/x": 1},
}
ODD_VALUES = {
    "integers": [2**64, -(2**63) - 1, 10**400],
    "surrogates": ["\ud83d", "\udc00\ud83d", "\\ud83d", "\\\ud83d", {"\ud800": 1}],
    "separators": "\u2028\u2029\x85\r\n\x00\x7f\ufeff😀",
    "envelope": {"id": 1, "method": "x", "result": {}, "_meta": {"progressToken": 1}, "uri": "note://x"},
    "empty": [{}, [], "", None, False, 0, -0.0],
}
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.integers(2**63, 2**200)
    | st.floats()
    | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(st.characters()), inner, max_size=4),
    max_leaves=12,
)


def same(first, second):
    """Stricter than `==`, which takes 1 for true and 0.0 for -0.0, and never takes NaN for itself."""
    return json.dumps(first, sort_keys=True) == json.dumps(second, sort_keys=True)


@pytest.fixture(scope="module", params=CLIENTS)
async def client(request, shared):
    with every_server(catalog=catalog(shared.folder, tools=[ODD_TOOL])) as servers:
        gateway, revision = start(shared, request.param, servers)
        async with connect(gateway, revision) as client:
            yield client
        gateway.stop()


@pytest.fixture(params=SERVERS)
def route(request, client):
    return Route(client, request.param)


async def test_a_schema_is_neither_resolved_nor_cleaned_nor_enforced(route):
    assert {**ODD_TOOL, "name": route.name("odd")} in await route.client.list()
    assert (await route.report("odd", tree=7))["params"]["arguments"] == {"tree": 7}


async def test_odd_values_pass_both_ways(route):
    assert same(await route.report("echo", **ODD_VALUES), ODD_VALUES)


async def test_arbitrary_json_passes_both_ways(client):
    loop = asyncio.get_running_loop()

    @settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.sampled_from(SERVERS), JSON)
    def check(server, value):
        block = {"type": "unheard of", "value": value}
        result = {"content": [block], "structuredContent": {"x": value}, "x": value, "_meta": {"x": value}}
        call = Route(client, server).call("reply", {"result": result})
        assert same(payload(asyncio.run_coroutine_threadsafe(call, loop).result()), result)

    await asyncio.to_thread(check)


async def test_a_pretty_printed_request_does_not_split_a_frame(route):
    # On stdio a line break would end the message, so there the white space is of the other kinds.
    indent = {"indent": 2} if hasattr(route.client.transport, "url") else {"separators": (" \r,\t", " : ")}

    def body(message):
        return json.dumps(message, **indent).replace("\n", "\r\n").encode()

    result = await route.call("echo", {"x": {"y": [1, "a\nb"]}}, body=body)

    assert result["structuredContent"] == {"x": {"y": [1, "a\nb"]}}


@pytest.mark.parametrize("server", [server for server in SERVERS if "stdio" not in server])
async def test_a_pretty_printed_result_does_not_split_a_frame(client, server):
    result = {"content": [{"type": "text", "text": "a\nb"}], "structuredContent": {"x": [1, {}]}}

    assert payload(await Route(client, server).call("reply", {"raw": json.dumps(result, indent=2)})) == result


@pytest.mark.parametrize("server", ["legacy-stdio", "modern-http", "legacy-json", "legacy-sse"])
async def test_ten_megabytes_pass_both_ways(client, server):
    route, text = Route(client, server), "é" * 5_000_000
    result = await route.call(
        "reply",
        {"result": {"content": [{"type": "text", "text": text}]}},
        body=lambda message: json.dumps(message, ensure_ascii=False).encode(),
    )

    assert bool(text_of(result) == text)


async def test_numbers_keep_every_digit(gateways):
    numbers = "[0.1000000000000000000000001,1e400,1.0,123456789012345678901234567890.5]"
    raw = f'{{"content":[{{"type":"resource_link","uri":"a:b","name":"c","x":{numbers}}}],"x":{numbers}}}'
    async with connect(gateways.http({"mcpServers": {"a": entry()}}), LEGACY) as client:
        message = client.message("tools/call", {"name": "a__reply", "arguments": {"raw": raw}})
        async with client.transport.post(json.dumps(message)) as response:
            body = await response.text()

    result = json.loads(body[body.index("{") :], parse_float=Decimal)["result"]
    assert result["x"] == result["content"][0]["x"] == json.loads(numbers, parse_float=Decimal)


@pytest.mark.parametrize("transport", ["stdio", "http", "json", "sse"])
async def test_a_character_may_be_split_across_a_servers_writes(gateways, transport):
    with reachable(transport, LEGACY, chunk=7) as server:
        async with connect(gateways.stdio({"mcpServers": {"a": server}})) as client:
            assert await client.report("a__big", size=20, character="é😀") == "é😀" * 20


async def test_a_character_may_be_split_across_a_clients_writes(gateways):
    async def pieces(message):
        for byte in json.dumps(message, ensure_ascii=False).encode():
            yield bytes([byte])
            await asyncio.sleep(0.001)

    async with connect(gateways.http({"mcpServers": {"a": entry()}})) as client:
        assert (await client.call("a__echo", {"x": "é😀"}, body=pieces))["structuredContent"] == {"x": "é😀"}
    gateway = gateways.stdio({"mcpServers": {"a": entry()}})
    async with connect(gateway) as client:
        whole = json.dumps(
            client.message("tools/call", {"name": "a__echo", "arguments": {"x": "😀"}}, id="x"),
            ensure_ascii=False,
        ).encode()
        cut = whole.index("😀".encode()) + 2
        await client.list()
        # The notice shows that the gateway has read what was written with the call.
        call = client.message(
            "tools/call", {"name": "a__progress", "arguments": {}}, meta={"progressToken": 1}
        )
        gateway.process.stdin.write(json.dumps(call).encode() + b"\n" + whole[:cut])
        gateway.process.stdin.flush()
        await client.notified("notifications/progress")
        assert (await client.call("", id="x", body=lambda _: whole[cut:]))["structuredContent"] == {"x": "😀"}


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_malformed_tool_costs_only_itself(gateways, tmp_path, revision):
    broken = [7, None, [], {}, {"name": 7}, {"name": None, "inputSchema": {}}]
    sloppy = [
        {"name": "bare"},
        {"name": "typeless", "inputSchema": {}},
        tool_named("meta", _meta=7, annotations=[]),
    ]
    lists = catalog(tmp_path, tools=[*broken, *sloppy, tool_named("last")], prompts=broken, resources=broken)
    async with connect(gateways.stdio({"mcpServers": {"a": entry(revision, catalog=lists)}})) as client:
        tools = await client.list()

        assert {f"a__{name}" for name in [*TOOLS, "last"]} <= {tool["name"] for tool in tools}
        # The SDKs reject a whole list for one tool without this.
        assert all(tool["inputSchema"]["type"] == "object" for tool in tools)
        assert await client.names("prompts") == ["a__greet"]
        assert await client.names("resources") == ["first"]


@pytest.mark.parametrize("endless", [False, True])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_every_page_is_read_once_and_served_as_one(gateways, revision, endless):
    server = entry(revision, page_size=3, endless_pages=endless)
    async with connect(gateways.stdio({"mcpServers": {"a": server}})) as client:
        result = await client.request("tools/list")

    assert sorted(tool["name"] for tool in result["tools"]) == sorted(f"a__{name}" for name in TOOLS)
    assert "nextCursor" not in result


@pytest.mark.parametrize("raw", ["7", "[]", '"text"', '{"content":7}', '{"content":[7,null,{"type":[]}]}'])
async def test_a_result_of_the_wrong_shape_does_not_hang_its_call(client, raw):
    route = Route(client, "legacy-stdio")
    try:
        result = await route.call("reply", {"raw": raw})
    except Failure as failure:
        assert not raw.startswith("{"), failure
    else:
        assert payload(result) == json.loads(raw) if raw.startswith("{") else result["isError"]

    assert await route.report("echo", x=1) == {"x": 1}
