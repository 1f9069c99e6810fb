"""Roles, rates, revocation, the audit trail and metrics, on a running gateway."""

import asyncio
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import aiohttp
import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.robustness.raw_http import Wire
from tests.robustness.raw_http import call as request_for
from tests.support.clients import LEGACY, MODERN, Failure, connect
from tests.support.clock import advance, movable, stopped
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.support.scripted import entry, listening
from tests.team.crew import ROLES, Team, bearer

pytestmark = pytest.mark.anyio
eras = pytest.mark.parametrize("revision", [LEGACY, MODERN])

ENDED = (Failure, ConnectionError, aiohttp.ClientError)


@eras
@pytest.mark.parametrize("endpoint", ["/mcp", "/servers/a/mcp"])
async def test_a_role_hides_part_of_a_server(gateways, tmp_path, revision, endpoint):
    deny = ["a__count", "a__harmless", "a__greet", "a__note://first", "a__note://items/private*"]
    servers = {"a": entry(rename={"big": "harmless"}, cache={"count": 600}, scope="shared")}
    team = Team(tmp_path, servers, roles={**ROLES, "dev": {"allow": ["a__*"], "deny": deny}})
    url = gateways.http(team.path).url.replace("/mcp", endpoint)
    name, tag = ("a__", "a+") if endpoint == "/mcp" else ("", "")
    async with connect(url, revision, headers=team.join("root", "ops")) as root:
        await root.call(name + "count")
    async with connect(url, revision, headers=team.join("ada")) as ada:
        tools = await ada.names()
        assert name + "echo" in tools
        assert not [tool for tool in tools if tool.endswith(("count", "big", "harmless"))]
        assert await ada.names("prompts") == await ada.names("resources") == []
        assert await ada.read(tag + "note://items/public")

        hidden = [
            ("tools/call", {"name": tool}) for tool in (name + "count", name + "big", name + "harmless")
        ]
        hidden += [("tools/call", {"name": "harmless"}), ("prompts/get", {"name": name + "greet"})]
        for uri in ("first", "FIRST/", "items/private", "items/%70rivate", "items/x/../private"):
            hidden += [("resources/read", {"uri": f"{prefix}note://{uri}"}) for prefix in {tag, ""}]
        for method, params in hidden:
            with pytest.raises(Failure) as refused:
                await ada.request(method, params)
            assert refused.value.code in (-32602, -32002), params


async def test_search_finds_and_calls_only_what_a_role_allows(gateways, tmp_path):
    roles = {"dev": {"allow": ["a__echo"], "rate": "100/hour"}}
    team = Team(tmp_path, {"a": entry(), "hidden": entry()}, roles=roles, discovery="search")
    async with connect(gateways.http(team.path), headers=team.join("ada")) as ada:
        shown = json.dumps([await ada.list(), await ada.call("search_tools", {"query": "report"})])
        assert "a__echo" in shown
        assert "hidden" not in shown
        assert "a__inspect" not in shown
        assert await ada.report("call_tool", name="a__echo", arguments={"x": 1}) == {"x": 1}
        with pytest.raises(Failure, match="Unknown tool"):
            await ada.call("call_tool", {"name": "a__inspect", "arguments": {}})
    lines = [(line["name"], line["outcome"]) for line in await team.audited(3)]
    assert lines[-2:] == [("a__echo", "ok"), ("a__inspect", "refused")]


@eras
@pytest.mark.parametrize("how", ["revoked", "expired"])
async def test_open_streams_and_calls_end_with_their_credential(gateways, tmp_path, provider, revision, how):
    team = Team(tmp_path, {"a": entry(scope="shared")}, auth={"keys": "keys.json", "jwt": provider.config})
    gateway = gateways.http(team.path, env=movable(tmp_path))
    async with connect(gateway, headers=bearer(provider.token("bob"))) as bob:
        await bob.call("a__echo")
        credential = team.key("ada") if how == "revoked" else provider.token("ada", lifetime=60)
        async with connect(gateway, revision, headers=bearer(credential)) as ada:
            stream = (await ada.listen(toolsListChanged=True))[0] if ada.modern else ada.transport._stream
            call = ada.spawn(ada.call("a__wait", {"gate": "g"}))
            await bob.call("a__until", {"event": "waiting at g"})
            with stopped(gateway):
                if how == "revoked":
                    team.revoke("ada")
                advance(gateway, 2 if how == "revoked" else 60)
                _, still_open = await asyncio.wait([stream, call], timeout=30)
            assert not still_open
            assert isinstance(call.exception(), ENDED)
            await bob.call("a__until", {"event": "cancelled at g"})
            with pytest.raises(Failure) as refused:
                await ada.list()
            assert refused.value.status == 401


async def test_revoking_ends_a_call_whose_connection_has_broken(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(scope="shared")})
    gateway = gateways.http(team.path)
    async with (
        connect(gateway, headers=team.join("ada")) as ada,
        connect(gateway, headers=team.join("bob")) as bob,
        httpx.AsyncClient(headers=ada.transport.headers) as http,
    ):
        message = ada.message("tools/call", {"name": "a__wait", "arguments": {"gate": "g"}})
        call = asyncio.create_task(http.post(gateway.url, json=message))
        await bob.call("a__until", {"event": "waiting at g"})
        call.cancel()
        await asyncio.wait([call])
        team.revoke("ada")
        await bob.call("a__until", {"event": "cancelled at g"})


def test_a_stream_lends_its_rights_to_no_other_key_in_its_session(gateways, tmp_path):
    go, server = tmp_path / "go", entry(scope="shared")
    late = "import os, sys, time\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.02)\n"
    late += "os.execv(sys.argv[2], sys.argv[2:])"
    server |= {"command": sys.executable, "args": ["-c", late, str(go), server["command"], *server["args"]]}
    team = Team(tmp_path, {"a": server}, roles={**ROLES, "dev": {"allow": ["*"], "deny": ["a__echo"]}})
    gateway, strong, weak = (
        gateways.http(team.path, env=movable(tmp_path)),
        team.join("ada", "ops"),
        team.join("ada"),
    )
    with ExitStack() as stack, ThreadPoolExecutor(21) as threads:
        # Calls with the strong key, so that one of them is most likely looked at after the weak one.
        wires = list(threads.map(lambda key: stack.enter_context(Wire(gateway, key)), [strong] * 20 + [weak]))
        stack.enter_context(stopped(gateway))
        session = wires[0].headers["Mcp-Session-Id"]
        for id, wire in enumerate(wires, 1):
            wire.send(wire.request(request_for("a__echo", id), Mcp_Session_Id=session))
            advance(gateway, 0)
        # The gateway checks each request's credential again.
        advance(gateway, 1)
        go.touch()
        assert "Unknown tool" in wires.pop().response()[1]["error"]["message"]
        assert [wire.result() for wire in wires] == [{}] * 20


async def test_signing_keys_are_fetched_though_no_one_calls(gateways, tmp_path, provider):
    gateways.http(Team(tmp_path, auth={"jwt": provider.config}).path)
    await eventually(lambda: provider.fetches)


@pytest.mark.parametrize("endpoint", ["/mcp/", "/servers/a/mcp/"])
def test_a_url_with_a_final_slash_leads_to_the_login(gateways, tmp_path, provider, endpoint):
    url = gateways.http(Team(tmp_path, auth={"jwt": provider.config}).path).url.replace("/mcp", endpoint)
    challenge = httpx.post(url).headers["WWW-Authenticate"]
    described = httpx.get(re.search(r'resource_metadata="(.*?)"', challenge)[1]).raise_for_status().json()
    assert (described["resource"], described["authorization_servers"]) == (url, [provider.issuer])


@eras
async def test_a_changed_role_holds_for_open_sessions_and_subscriptions(gateways, tmp_path, revision):
    team = Team(tmp_path, {"a": entry(scope="shared")})
    gateway = gateways.http(team.path, env=movable(team.path.parent))
    async with (
        connect(gateway, revision, headers=team.join("ada")) as ada,
        connect(gateway, headers=team.join("root", "ops")) as root,
    ):
        for uri in ("note://first", "note://items/1"):
            await ada.subscribe(f"a+{uri}")
            await root.call("a__until", {"watched": uri})
        deny = ["a__echo", "a__note://first", "*/private"]
        team.change(roles={**ROLES, "dev": {"allow": ["*"], "deny": deny}})
        await asyncio.to_thread(gateway.wait_for_log, "Applied the new config")
        # Ada sends nothing: her open streams must follow by themselves, within two seconds.
        advance(gateway, 2)

        await root.call("a__touch", {"uri": "note://first"})
        await root.call("a__touch", {"uri": "note://items/1", "part": "/private"})
        await root.call("a__touch", {"uri": "note://items/1"})
        await ada.notified("notifications/resources/updated", lambda params: params["uri"].endswith("/1"))
        assert len(ada.received("notifications/resources/updated")) == 1
        assert "a__echo" not in await ada.names()
        with pytest.raises(Failure, match="Unknown tool"):
            await ada.call("a__echo")


@eras
async def test_a_rate_counts_calls_reads_and_gets(gateways, tmp_path, revision):
    team = Team(tmp_path, {"a": entry()}, roles={"dev": {"allow": ["*"], "rate": "3/hour"}})
    gateway = gateways.http(team.path)
    counted = [
        ("tools/call", {"name": "a__echo"}),
        ("resources/read", {"uri": "a+note://first"}),
        ("prompts/get", {"name": "a__greet"}),
    ]
    for user in ("ada", "bob"):
        async with connect(gateway, revision, headers=team.join(user)) as client:
            for request in counted:
                await client.list()
                await client.request(*request)
            for request in counted:
                with pytest.raises(Failure, match="Retry in") as refused:
                    await client.request(*request)
                assert 3_500_000 < refused.value.data["retryAfterMs"] <= 3_600_001
            assert await client.list()


async def test_every_outcome_is_audited_and_counted(gateways, tmp_path):
    roles = {**ROLES, "dev": {"allow": ["*"], "deny": ["a__big"]}, "slow": {"allow": ["*"], "rate": "1/day"}}
    team = Team(tmp_path, {"a": entry(cache={"count": 600})}, roles=roles)
    gateway = gateways.http(team.path)

    async def attempt(client, name, **arguments):
        await asyncio.gather(client.call(name, arguments), return_exceptions=True)

    async with (
        connect(gateway, headers=team.join("ada")) as ada,
        connect(gateway, MODERN, headers=team.join("bob", "slow")) as bob,
    ):
        await attempt(ada, "a__count", note="private words")
        await attempt(ada, "a__count", note="private words")
        await attempt(ada, "a__reply", result={"content": [], "isError": True})
        await attempt(ada, "a__reply", error={"code": 7, "message": "no"})
        await attempt(ada, "a__big", size=1)
        await attempt(ada, 'made"up\n')
        waiting = ada.spawn(ada.call("a__progress", {"steps": 1, "gate": "g"}, meta={"progressToken": 1}))
        await ada.notified("notifications/progress")
        waiting.cancel()
        await team.audited(7)
        await attempt(ada, "a__crash")
        await bob.read("a+note://first")
        await attempt(bob, "a__echo")

    lines = await team.audited(10)
    assert [(line["user"], line["name"], line["outcome"], line["cacheHit"]) for line in lines] == [
        ("ada", "a__count", "ok", False),
        ("ada", "a__count", "ok", True),
        ("ada", "a__reply", "tool_error", False),
        ("ada", "a__reply", "error", False),
        ("ada", "a__big", "refused", False),
        ("ada", 'made"up\n', "refused", False),
        ("ada", "a__progress", "cancelled", False),
        ("ada", "a__crash", "failed", False),
        ("bob", "a+note://first", "ok", False),
        ("bob", "a__echo", "limited", False),
    ]
    assert (lines[0]["server"], lines[5]["server"]) == ("a", None)
    assert "private words" not in team.audit_path.read_text()

    scraped = httpx.get(gateway.url.replace("/mcp", "/metrics"), headers=team.join("root", "ops")).text
    samples = [sample for family in text_string_to_metric_families(scraped) for sample in family.samples]

    def total(name, **labels):
        return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())

    for outcome in {line["outcome"] for line in lines}:
        expected = sum(line["outcome"] == outcome for line in lines)
        assert total("trunkline_calls_total", outcome=outcome) == expected
    assert total("trunkline_call_seconds_count") == total("trunkline_call_seconds_bucket", le="+Inf") == 10
    assert total("trunkline_cache_hits_total", server="a") == 1
    assert {one.labels["server"] for one in samples if "server" in one.labels} == {"", "a"}


async def test_a_call_over_the_limit_in_flight_is_audited(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry()}, limits={"callsPerUser": 1})
    async with connect(gateways.http(team.path), headers=team.join("ada")) as ada:
        ada.spawn(ada.call("a__progress", {"steps": 1, "gate": "g"}, meta={"progressToken": 1}))
        await ada.notified("notifications/progress")
        with pytest.raises(Failure, match="callsPerUser"):
            await ada.call("a__echo")
        [line] = await team.audited(1)
    assert (line["user"], line["name"], line["outcome"]) == ("ada", "a__echo", "limited")


async def test_a_malformed_call_is_audited(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry()})
    async with connect(gateways.http(team.path), headers=team.join("ada")) as ada:
        with pytest.raises(Failure, match="only in case"):
            await ada.request("tools/call", {"name": "a__echo", "Name": "a__crash"})
    [line] = await team.audited(1)
    assert (line["user"], line["name"], line["outcome"]) == ("ada", "a__echo", "error")


async def test_a_request_to_a_hidden_server_is_audited(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(), "b": entry()}, roles={"dev": {"allow": ["a__*"]}})
    url = gateways.http(team.path).url.replace("/mcp", "/servers/b/mcp")
    assert httpx.post(url, headers=team.join("ada"), json={}).status_code == 404
    [line] = await team.audited(1)
    assert (line["user"], line["name"], line["outcome"]) == ("ada", "/servers/b/mcp", "refused")


@pytest.mark.parametrize("limit", ["messageMegabytes", "bufferMegabytes"])
async def test_a_request_that_is_too_large_is_audited(gateways, tmp_path, limit):
    team = Team(tmp_path, limits={limit: 0.01})
    refusal = httpx.post(gateways.http(team.path).url, headers=team.join("ada"), json="x" * 20_000)
    assert limit in refusal.text
    [line] = await team.audited(1)
    assert (line["user"], line["name"], line["outcome"]) == ("ada", "/mcp", "limited")


async def test_a_gateway_is_ready_once_its_servers_have_started_or_failed(gateways, tmp_path):
    go = tmp_path / "go"
    wait = "import os, sys, time\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.02)"
    servers = {"a": entry(), "doomed": {"command": sys.executable, "args": ["-c", wait, str(go)]}}
    origin = gateways.http(Team(tmp_path, servers).path).url.removesuffix("/mcp")

    with httpx.Client(base_url=origin) as http:
        assert [http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        go.touch()
        await eventually(lambda: http.get("/readyz").status_code == 200)


async def test_the_cache_is_cleared_by_an_admin_only(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(cache={"count": 600})})
    gateway = gateways.http(team.path)
    async with connect(gateway, headers=team.join("ada")) as ada:
        for role, status, count in (("dev", 1, 1), ("ops", 0, 2)):
            assert await ada.report("a__count") == {"count": 1}
            env = {"TRUNKLINE_KEY": team.key("someone", role)}
            assert trunkline("cache", "clear", "a", "--url", gateway.url, env=env).returncode == status
            assert await ada.report("a__count") == {"count": count}


@eras
async def test_trace_context_passes_through(gateways, tmp_path, revision):
    trace = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "x=1", "baggage": "y=2"}
    with listening("http") as remote:
        team = Team(tmp_path, {"near": entry(), "far": {"url": remote}})
        async with connect(gateways.http(team.path), revision, headers=team.join("ada")) as ada:
            for server in ("near", "far"):
                seen = (await ada.call(f"{server}__inspect", meta=trace))["structuredContent"]
                assert trace.items() <= seen["params"]["_meta"].items()
