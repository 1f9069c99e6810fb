"""Batches, which 2025-03-26 obliges a receiver to accept."""

import json

import pytest

from tests.fidelity.rig import reachable
from tests.support.clients import connect
from tests.support.scripted import entry

CONFIG = {"mcpServers": {"a": entry(), "b": entry()}}
REVISION = "2025-03-26"
NOTICE = {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}


def call(id, name, **arguments):
    return {
        "jsonrpc": "2.0",
        "id": id,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }


# The first call ends only if the second runs beside it.
BATCH = [
    call(1, "a__wait", gate="g"),
    call("1", "a__release", gate="g"),
    NOTICE,
    call(2, "b__reply", error={"code": 7, "message": "no"}),
    {"jsonrpc": "2.0", "id": 3, "method": "ping"},
]


def check(replies):
    by_id = {reply["id"]: reply for reply in replies}
    assert len(replies) == 4
    assert by_id[1]["result"]["content"][0]["text"] == "passed g"
    assert by_id["1"]["result"]["content"][0]["text"] == "done"
    assert by_id[2]["error"] == {"code": 7, "message": "no"}
    assert by_id[3]["result"] == {}


@pytest.fixture
def initialized(gateways):
    gateway = gateways.stdio(CONFIG)
    params = {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    gateway.send({"id": 0, "method": "initialize", "params": params})
    gateway.receive()
    gateway.send({"method": "notifications/initialized"})
    return gateway


def next_reply(gateway):
    while "method" in (message := gateway.receive()):
        pass
    return message


def test_a_batch_on_stdio_gets_one_array(initialized):
    initialized.send(json.dumps([NOTICE]).encode())
    initialized.send(json.dumps(BATCH).encode())

    check(next_reply(initialized))


def test_a_bad_member_costs_only_itself_and_an_empty_batch_is_one_error(initialized):
    initialized.send(json.dumps([7, BATCH[-1]]).encode())
    replies = next_reply(initialized)
    initialized.send(b"[]")

    assert sorted(reply.get("error", {}).get("code", 0) for reply in replies) == [-32600, 0]
    assert next_reply(initialized)["error"]["code"] == -32600


@pytest.mark.anyio
async def test_a_batch_over_http_gets_every_reply(gateways):
    async with connect(gateways.http(CONFIG), REVISION) as client:
        async with client.transport.post(json.dumps([NOTICE])) as response:
            assert response.status == 202
        async with client.transport.post(json.dumps(BATCH)) as response:
            body = await response.text()

    if response.content_type == "application/json":
        check(json.loads(body))
    else:
        events = [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data: ")]
        check([reply for event in events for reply in (event if isinstance(event, list) else [event])])


@pytest.mark.anyio
@pytest.mark.parametrize("transport", ["stdio", "http", "json", "sse"])
async def test_a_servers_batch_is_accepted(gateways, transport):
    with reachable(transport, REVISION, batches=True) as server:
        async with connect(gateways.stdio({"mcpServers": {"a": server}})) as client:
            assert await client.report("a__echo", x=1) == {"x": 1}
