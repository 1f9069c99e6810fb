"""The headers in which a modern request repeats its body are right on both sides of the gateway."""

import json
import time

import pytest
from msgspec import Raw

from tests.fidelity.rig import CLIENTS, catalog, reachable, start, tool_named
from tests.support.clients import Failure, connect
from tests.support.scripted import MODERN
from trunkline.protocol.headers import mirror

pytestmark = pytest.mark.anyio


def marked(kind, header):
    return {"type": kind, "x-mcp-header": header}


def schema(**properties):
    return {"type": "object", "properties": properties}


SCHEMA = schema(
    text=marked("string", "Text"), inner=schema(size=marked("integer", "Size"), on=marked("boolean", "On"))
)


@pytest.fixture(scope="module", params=CLIENTS)
async def client(request, shared):
    lists = catalog(shared.folder, tools=[tool_named("工具", description="marked", inputSchema=SCHEMA)])
    with reachable("http", MODERN, catalog=lists) as server:
        gateway, revision = start(shared, request.param, {"a": server})
        async with connect(gateway, revision) as client:
            [client.marked] = [
                one["name"] for one in await client.list() if one.get("description") == "marked"
            ]
            yield client
        gateway.stop()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            {"text": "plain", "inner": {"size": 2**53 - 1, "on": False}},
            {"text": "plain", "size": "9007199254740991", "on": "false"},
        ),
        ({"text": "a\r\nb"}, {"text": "=?base64?YQ0KYg==?="}),
        ({"text": " a"}, {"text": "=?base64?IGE=?="}),
        ({"text": "=?base64?YQ==?="}, {"text": "=?base64?PT9iYXNlNjQ/WVE9PT89?="}),
        ({"text": ""}, {"text": ""}),
        ({"text": None, "inner": {}}, {}),
    ],
)
async def test_a_server_gets_headers_that_match_its_own_name_and_arguments(client, arguments, expected):
    headers = (await client.report(client.marked, **arguments))["headers"]

    assert headers["mcp-name"] == "=?base64?5bel5YW3?="
    assert {name[10:]: value for name, value in headers.items() if name.startswith("mcp-param-")} == expected


async def test_a_schema_that_changed_unannounced_is_read_again(client):
    await client.watch_lists()
    await client.report("a__add", name="late")
    await client.notified("notifications/tools/list_changed")
    assert "a__late" in await client.names()
    changed = {"inputSchema": schema(zone=marked("string", "Zone"))}
    await client.report("a__add", name="late", fields=changed, quietly=True)

    assert (await client.report("a__late", zone="x"))["headers"]["mcp-param-zone"] == "x"


async def test_a_clients_headers_are_checked_and_its_unknown_ones_passed_on(gateways):
    with reachable("http", MODERN) as server:
        headers = {"Mcp-Param-Region": "north", "Mcp-Param-Other": "kept", "Authorization": "Bearer own"}
        async with connect(gateways.http({"mcpServers": {"a": server}}), MODERN, headers=headers) as client:
            seen = (await client.report("a__inspect", region="north"))["headers"]
            with pytest.raises(Failure) as failure:
                await client.call("a__inspect", {"region": "south"})

    assert seen["mcp-param-other"] == "kept"
    assert "own" not in json.dumps(seen)
    assert (failure.value.code, failure.value.status) == (-32020, 400)


def test_large_arguments_are_read_once_however_many_headers_repeat_them():
    arguments = Raw(json.dumps({"inner": {"large": "x" * 2**24, "on": True}}).encode())

    def seconds(count):
        began = time.thread_time()
        assert len(mirror({str(each): ("inner", "on") for each in range(count)}, arguments)) == count
        return time.thread_time() - began

    assert seconds(50) < 10 * seconds(1)
