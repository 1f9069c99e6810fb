"""Rates and the audit trail hold for every method but handshakes, pings and lists."""

import pytest

from tests.support import scripted
from tests.support.clients import LEGACY, META, MODERN, Failure, connect
from tests.team.crew import Team

pytestmark = pytest.mark.anyio

COMPLETION = {"ref": {"type": "ref/prompt", "name": "greet"}, "argument": {"name": "kind", "value": ""}}
BOTH = [
    ("vendor/anything", {"x": 1}, ""),
    ("vendor/list", {}, ""),
    ("completion/complete", COMPLETION, "greet"),
    ("skills/get", {"uri": "skill://a"}, "skill://a"),
    ("resources/directory/read", {"uri": "skill://a"}, "skill://a"),
    ("tasks/get", {"taskId": "t"}, "t"),
    ("tasks/cancel", {"taskId": "t"}, "t"),
]
METERED = {
    LEGACY: [
        *BOTH,
        ("resources/subscribe", {"uri": "note://first"}, "note://first"),
        ("resources/unsubscribe", {"uri": "note://first"}, "note://first"),
        ("logging/setLevel", {"level": "info"}, ""),
        ("tasks/result", {"taskId": "t"}, "t"),
    ],
    MODERN: [*BOTH, ("tasks/update", {"taskId": "t"}, "t"), ("subscriptions/listen", {}, "")],
}


async def code_of(client, method, params):
    try:
        await client.request(method, params)
    except Failure as failure:
        return failure.error["code"]


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_each_is_counted_and_leaves_a_line(gateways, tmp_path, revision):
    requests = METERED[revision]
    roles = {"dev": {"allow": ["*"], "rate": f"{len(requests)}/hour"}}
    team = Team(tmp_path, {"a": scripted.entry(revision)}, roles=roles)
    url = gateways.http(team.path).url.replace("/mcp", "/servers/a/mcp")
    capabilities = {"extensions": {META + "tasks": {}}}
    async with connect(url, revision, headers=team.join("ann"), capabilities=capabilities) as client:
        assert -31029 not in [await code_of(client, method, params) for method, params, _ in requests]
        assert {await code_of(client, method, params) for method, params, _ in requests} == {-31029}
        for kind in ("tools", "prompts", "resources", "resourceTemplates", "skills"):
            await client.list(kind)
        await client.request("server/discover" if revision == MODERN else "ping")
    lines = await team.audited(2 * len(requests))
    assert [(line["method"], line["name"]) for line in lines] == 2 * [(each[0], each[2]) for each in requests]
    assert {line["outcome"] for line in lines[len(requests) :]} == {"limited"}
    assert (lines[0]["user"], lines[0]["server"]) == ("ann", "a")


async def test_call_tool_takes_its_arguments_as_json_text(gateways):
    config = {"mcpServers": {"a": scripted.entry()}, "discovery": "search"}
    async with connect(gateways.stdio(config)) as client:
        for text, arguments in [('{\n"x": [1, "\\ud83d"]}', {"x": [1, "\ud83d"]}), (" ", {}), ("null", {})]:
            result = await client.call("call_tool", {"name": "a__echo", "arguments": text})
            assert result["structuredContent"] == arguments
        for text in ("[1]", "x=1", '"{}"'):
            with pytest.raises(Failure, match="one object"):
                await client.call("call_tool", {"name": "a__echo", "arguments": text})
