"""The HTTP+SSE transport keeps the rules that Streamable HTTP keeps."""

import json

import psutil
import pytest
from mcp import Client
from mcp.client.sse import sse_client
from mcp.types import ElicitResult

from tests.support.clients import ANSWERS
from tests.support.polling import eventually
from tests.support.scripted import entry
from tests.team.crew import ROLES, Team
from tests.team.sse_stream import stream

pytestmark = pytest.mark.anyio


@pytest.fixture
def team(tmp_path):
    servers = {"a": entry(), "own": entry(scope="session")}
    return Team(tmp_path, servers, roles={**ROLES, "echoer": {"allow": ["a__echo"]}})


@pytest.mark.parametrize(("mode", "path", "tool"), [("legacy", "", "a__ask"), ("auto", "/servers/a", "ask")])
async def test_the_python_sdk_calls_and_is_asked(gateways, team, mode, path, tool):
    async def elicit(*_):
        return ElicitResult(**ANSWERS["form"])

    headers = team.join("alice")
    url = gateways.http(team.path).url.replace("/mcp", f"{path}/sse")
    async with Client(sse_client(url, headers), mode=mode, elicitation_callback=elicit) as client:
        assert tool in [each.name for each in (await client.list_tools()).tools]
        assert (await client.call_tool(tool)).structured_content["answer"] == ANSWERS["form"]


async def test_sign_in_roles_and_audit_hold(gateways, team):
    alice, bob = team.join("alice", "echoer"), team.join("bob")
    gateway = gateways.http(team.path)
    async with stream(gateway, alice) as opened:
        assert (await opened.http.get("/sse", headers={"Authorization": ""})).status_code == 401
        assert (await opened.http.get("/servers/own/sse")).status_code == 404
        assert (await opened.http.post("/sse", json={})).status_code == 405
        assert (await opened.http.post(opened.address, content="{}")).status_code == 415
        assert await opened.send("a__echo", {"Authorization": ""}) == 401
        assert await opened.send("a__echo", bob) == 404
        elsewhere = {"Mcp-Session-Id": opened.address.partition("=")[2]}
        assert (await opened.http.get("/mcp", headers=elsewhere)).status_code == 404

        assert (await opened.call("a__count"))["error"]["code"] == -32602
        assert (await opened.call("a__echo", x=1))["result"]["structuredContent"] == {"x": 1}
        await eventually(lambda: b"a__echo" in team.audit_path.read_bytes())
        calls = [line for line in await team.audited(2) if line["method"] == "tools/call"]
        assert [(line["user"], line["outcome"]) for line in calls] == [("alice", "refused"), ("alice", "ok")]

        team.revoke("alice")
        assert await opened.data() is None


async def test_the_session_and_its_servers_end_with_the_stream(gateways, team):
    alice = team.join("alice")
    gateway = gateways.http(team.path)
    async with stream(gateway, alice) as other:
        async with stream(gateway, alice) as opened:
            pid = (await opened.call("own__inspect"))["result"]["structuredContent"]["pid"]
        await eventually(lambda: not psutil.pid_exists(pid))
        other.address = opened.address
        assert await other.send("a__echo") == 404


async def test_streams_count_as_sessions(gateways, team):
    team.change(limits={"sessions": 1})
    alice = team.join("alice")
    gateway = gateways.http(team.path)
    async with stream(gateway, alice) as older, stream(gateway, alice) as newer:
        assert await older.data() is None
        assert "result" in await newer.call("a__echo")


async def test_a_stream_whose_unread_replies_fill_its_users_room_is_dropped(gateways, team):
    team.change(limits={"bufferMegabytes": 8, "messageMegabytes": 4})
    alice = team.join("alice")
    async with stream(gateways.http(team.path), alice) as opened:
        statuses = []

        async def is_dropped():
            statuses.append(await opened.send("a__big", size=2**21))
            await team.audited(statuses.count(202))
            return statuses[-1] == 404

        await eventually(is_dropped)
    assert statuses.count(202) < 100


async def test_a_call_under_way_is_answered_before_the_gateway_stops(gateways, team):
    alice = team.join("alice")
    gateway = gateways.http(team.path)
    async with stream(gateway, alice) as opened:
        await opened.call("a__progress", meta={"progressToken": 1}, steps=2, pause=0.3)
        gateway.process.terminate()
        events = [json.loads(data) async for data in _rest(opened)]
    assert not events[-1]["result"].get("isError")


async def _rest(opened):
    while data := await opened.data():
        yield data
