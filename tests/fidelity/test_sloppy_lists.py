"""The SDKs reject a whole list for one field that is off, so one server could cost them every server."""

from pathlib import Path

import pytest
from mcp import Client

from tests.fidelity.rig import catalog, run_node, tool_named
from tests.support.clients import connect
from tests.support.programs import TOOLS, need
from tests.support.scripted import LEGACY, MODERN, entry

OBJECT = {"type": "object"}
NULLS = dict.fromkeys(("title", "description", "annotations", "icons", "_meta"))
BOOLEANS = {**OBJECT, "properties": {"any": True, "none": False}}
SLOPPY = {
    "tools": [
        tool_named("nulls", **NULLS, outputSchema=None, execution=None),
        tool_named(
            "hints", annotations={"title": None, "readOnlyHint": True}, execution={"taskSupport": "?"}
        ),
        tool_named("inputs", inputSchema={**OBJECT, "properties": [], "required": None, "$schema": 5}),
        tool_named("booleans", inputSchema=BOOLEANS, outputSchema=BOOLEANS),
        tool_named("outputs", outputSchema={**OBJECT, "required": True}),
        tool_named(
            "icons", icons=[{"src": "a:b", "sizes": "48x48", "theme": "blue", "mimeType": None}], own=None
        ),
    ],
    "prompts": [
        {"name": "nulls", **NULLS, "arguments": None},
        {
            "name": "arguments",
            "arguments": [{"name": "a", "title": 4, "description": None, "required": None}],
        },
    ],
    "resources": [
        {"name": "nulls", "uri": "x://1", **NULLS, "mimeType": None, "size": None},
        {"name": "size", "uri": "x://2", "size": 1.5, "annotations": {"priority": 5, "audience": ["bot"]}},
        {"name": "time", "uri": "x://3", "annotations": {"lastModified": "2025-01-01T10:00:00"}},
    ],
}
NAMES = {
    item["name"] if kind == "resources" else f"a__{item['name']}" for kind in SLOPPY for item in SLOPPY[kind]
}


@pytest.fixture(scope="module")
def gateway(shared):
    return shared.http({"mcpServers": {"a": entry(LEGACY, catalog=catalog(shared.folder, **SLOPPY))}})


@pytest.mark.parametrize("mode", ["v1", "legacy", "auto"])
def test_the_typescript_sdk_reads_every_item(gateway, mode):
    need("mcp-inspector")  # The SDKs are installed with it.

    names = run_node(need("node"), Path(__file__).with_name("list_client.mjs"), TOOLS, mode, gateway.url)

    assert set(names) >= NAMES


@pytest.mark.anyio
@pytest.mark.parametrize("mode", ["legacy", MODERN])
async def test_the_python_sdk_reads_every_item(gateway, mode):
    async with Client(gateway.url, mode=mode) as client:
        items = [item for kind in SLOPPY for item in getattr(await getattr(client, f"list_{kind}")(), kind)]

    assert {item.name for item in items} >= NAMES


@pytest.mark.anyio
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_only_what_would_be_rejected_is_changed(gateway, revision):
    async with connect(gateway, revision) as client:
        tools = {tool["name"]: tool for tool in await client.list()}

    as_objects = {**OBJECT, "properties": {"any": {}, "none": {"not": {}}}}
    assert tools["a__nulls"] == tool_named("a__nulls")
    assert tools["a__hints"]["annotations"] == {"readOnlyHint": True}
    assert tools["a__icons"] == tool_named("a__icons", icons=[{"src": "a:b"}], own=None)
    assert tools["a__booleans"]["inputSchema"] == (BOOLEANS if revision == MODERN else as_objects)
    assert ("outputSchema" in tools["a__outputs"]) == (revision == MODERN)


@pytest.mark.anyio
async def test_an_empty_cursor_that_is_refused_ends_the_list(gateways):
    async with connect(gateways.stdio({"mcpServers": {"a": entry(empty_last_cursor=True)}})) as client:
        assert "a__echo" in await client.names()
