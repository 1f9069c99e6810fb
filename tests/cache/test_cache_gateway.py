"""The cache in a running gateway."""

import itertools
import json
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.cache.stage import AGE, is_hit
from tests.support.gateway import DEADLINE, trunkline
from tests.support.polling import wait_until
from tests.support.programs import free_port

SHOP = Path(__file__).with_name("shop.py")
_ids = itertools.count(1)


def shop(era="legacy", script=SHOP, **settings):
    cache = dict.fromkeys(["get", "held", "big", "link", "ask"], 600)
    return {
        "mcpServers": {
            "shop": {"command": sys.executable, "args": [str(script), era], "cache": cache, **settings}
        }
    }


def text(result):
    return result["content"][0]["text"]


class Caller:
    def call(self, tool, **arguments):
        return self.request("tools/call", {"name": f"shop__{tool}", "arguments": arguments})


class Stdio(Caller):
    def __init__(self, gateway):
        self.gateway = gateway
        hello = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
        self.request("initialize", {**hello, "clientInfo": {"name": "test", "version": "1"}})
        gateway.send({"method": "notifications/initialized"})

    def start(self, tool, **arguments):
        params = {"name": f"shop__{tool}", "arguments": arguments}
        self.gateway.send({"id": next(_ids), "method": "tools/call", "params": params})

    def next(self):
        while "id" not in (message := self.gateway.receive()):
            pass
        return message

    def request(self, method, params):
        self.gateway.send({"id": next(_ids), "method": method, "params": params})
        return self.next()["result"]


class Http(Caller):
    def __init__(self, gateway, revision="2026-07-28", key=None):
        self.url, self.modern = gateway.url, revision == "2026-07-28"
        self.headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": revision}
        self.headers |= {"Authorization": f"Bearer {key}"} if key else {}
        if not self.modern:
            hello = {
                "protocolVersion": revision,
                "capabilities": {},
                "clientInfo": {"name": "t", "version": "1"},
            }
            self.headers["Mcp-Session-Id"] = self.post("initialize", hello).headers["Mcp-Session-Id"]

    def post(self, method, params):
        headers = self.headers
        if self.modern:
            meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
            params = {**params, "_meta": {f"io.modelcontextprotocol/{name}": meta[name] for name in meta}}
            headers = {**headers, "Mcp-Method": method, "Mcp-Name": params.get("name") or params["uri"]}
        body = {"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params}
        return httpx.post(self.url, json=body, headers=headers, timeout=DEADLINE)

    def request(self, method, params):
        # The reply is the last line, whether it comes as JSON or ends a stream.
        message = json.loads(self.post(method, params).text.strip().splitlines()[-1].removeprefix("data:"))
        return message.get("result", message)


@pytest.mark.parametrize("store", ["memory", "redis"])
def test_500_simultaneous_calls_reach_the_server_once(gateways, store, request):
    shared = {"redis": request.getfixturevalue("redis").url} if store == "redis" else {}
    client = Stdio(gateways.stdio(shop() | shared))
    client.call("get")
    for _ in range(500):
        client.start("held")
    wait_until(lambda: text(client.call("seen", name="held")) != "0")
    # Its look-up comes behind theirs.
    client.call("get")
    client.start("release")
    assert sorted(text(client.next()["result"]) for _ in range(501)) == ["done"] + ["released"] * 500
    assert text(client.call("seen", name="held")) == "1"


def test_400_megabytes_through_a_cache_of_16_leave_the_gateway_small(gateways):
    gateway = gateways.stdio(shop() | {"cache": {"maxMegabytes": 16}})
    client, process, peak = Stdio(gateway), psutil.Process(gateway.process.pid), 0
    # Mixed sizes, which fragment a heap more than equal ones do.
    sizes = [1_000_000, 2_000, 300_000, 2_600_000, 98_000] * 100
    for n, size in enumerate(sizes):
        assert len(text(client.call("big", n=n, size=size))) == size
        peak = max(peak, process.memory_info().rss)
    print(f"{sum(sizes) / 1e6:.0f} MB passed, {peak / 1e6:.0f} MB held at most")
    assert peak < 130e6
    assert is_hit(client.call("big", n=n - 1, size=sizes[-2]))
    assert not is_hit(client.call("big", n=0, size=sizes[0]))


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_hit_suits_its_caller_whoever_filled_it(gateways, era, order):
    gateway = gateways.http(shop(era))
    revisions = ["2025-03-26", "2025-11-25", "2026-07-28"]
    results = {revision: Http(gateway, revision).call("link") for revision in revisions[::order]}
    assert [is_hit(result) for result in results.values()] == [False, True, True]
    assert "shop+doc://a" in text(results["2025-03-26"])
    assert [results[revision]["content"][0]["uri"] for revision in revisions[1:]] == ["shop+doc://a"] * 2
    assert results["2026-07-28"]["resultType"] == "complete"


def test_a_resource_is_kept_on_the_servers_word_until_a_write(gateways):
    client = Http(gateways.http(shop("modern", cache={})))
    first, second = (client.request("resources/read", {"uri": "shop+doc://a"}) for _ in range(2))
    assert first["contents"] == second["contents"] == [{"uri": "shop+doc://a", "text": "old"}]
    assert abs(second["ttlMs"] + second["_meta"][AGE] - 90_000) <= 1
    client.call("set", value="new")
    assert client.request("resources/read", {"uri": "shop+doc://a"})["contents"][0]["text"] == "new"


@pytest.mark.parametrize("method", ["tools/list_changed", "resources/list_changed", "resources/updated"])
def test_news_from_the_server_drops_entries(gateways, method):
    client = Stdio(gateways.stdio(shop()))
    assert [is_hit(client.call("get")) for _ in range(2)] == [False, True]
    client.call("announce", method=f"notifications/{method}", params={"uri": "doc://a"})
    assert not is_hit(client.call("get"))


def test_an_answer_to_a_question_is_not_kept(gateways):
    client = Stdio(gateways.stdio(shop()))
    for name in ("Ann", "Bob"):
        client.start("ask")
        question = client.next()
        assert question["method"] == "elicitation/create"
        client.gateway.send({"id": question["id"], "result": {"action": "accept", "content": {"name": name}}})
        assert name in text(client.next()["result"])
    assert [is_hit(client.call("get")) for _ in range(2)] == [False, True]


def test_a_stale_entry_stands_in_for_a_server_that_is_gone(gateways, tmp_path):
    script = tmp_path / "shop.py"
    script.write_text(SHOP.read_text())
    client = Stdio(gateways.stdio(shop(script=script, cache={"get": 0.001}, staleIfError=600)))
    client.call("get")
    script.unlink()
    assert client.call("crash")["isError"]
    stale = client.call("get")
    assert (text(stale), stale["_meta"]["trunkline/stale"]) == ("old", True)


def test_gateways_on_one_redis_share_entries_and_writes_and_outlive_a_restart(gateways, redis):
    config = gateways.write(shop() | {"redis": redis.url})
    first = gateways.http(config)
    one = Http(first)
    wait_until(lambda: is_hit(one.call("get")))
    first.stop()
    one, other = Http(gateways.http(config)), Http(gateways.http(config))
    assert is_hit(one.call("get"))
    assert is_hit(other.call("get"))
    other.call("set", value="new")
    assert text(other.call("get")) == "new"
    assert text(one.call("get")) == "new"


def test_a_changed_config_drops_entries(gateways):
    gateway = gateways.http(shop())
    client = Http(gateway)
    client.call("get")
    gateway.config_path.write_text(json.dumps(shop(exclude=["big"])))
    wait_until(lambda: not is_hit(client.call("get")))


def test_users_have_their_own_entries_and_only_an_admin_clears_them(gateways):
    roles = {"dev": {"allow": ["*"]}, "ops": {"allow": ["*"], "admin": True}}
    config = gateways.write(
        shop(env={"OWNER": " for ${user}"}) | {"auth": {"keys": "keys.json"}, "roles": roles}
    )
    keys = {
        user: trunkline("key", "add", user, "--role", role, "--config", config).stdout.strip()
        for user, role in [("ann", "dev"), ("bob", "ops")]
    }
    gateway = gateways.http(config)
    ann, bob = (Http(gateway, key=key) for key in keys.values())
    results = [client.call("get") for client in (ann, bob, ann, bob)]
    assert [text(result) for result in results] == ["old for ann", "old for bob"] * 2
    assert [is_hit(result) for result in results] == [False, False, True, True]

    for key, status in [("", "401"), (keys["ann"], "403")]:
        refused = trunkline("cache", "clear", "--url", gateway.url, env={"TRUNKLINE_KEY": key})
        assert (refused.returncode, status in refused.stderr) == (1, True)
    assert is_hit(ann.call("get"))
    assert (
        trunkline("cache", "clear", "--url", gateway.url, env={"TRUNKLINE_KEY": keys["bob"]}).returncode == 0
    )
    assert not is_hit(ann.call("get"))


def test_cache_clear_takes_a_server_and_either_form_of_the_url(gateways):
    gateway = gateways.http(shop())
    client = Http(gateway)
    client.call("get")
    unknown = trunkline("cache", "clear", "shoq", "--url", gateway.url)
    assert (unknown.returncode, "shoq" in unknown.stderr) == (1, True)
    for url in (gateway.url, gateway.url.removesuffix("/mcp")):
        assert is_hit(client.call("get"))
        assert trunkline("cache", "clear", "shop", "--url", url).stdout == "Cleared the cache of shop.\n"
        assert not is_hit(client.call("get"))


def test_cache_clear_says_what_is_wrong_with_the_url():
    unreachable = trunkline("cache", "clear", "--url", f"http://127.0.0.1:{free_port()}")
    assert (unreachable.returncode, "Cannot reach" in unreachable.stderr) == (1, True)
    malformed = trunkline("cache", "clear", "--url", "8000")
    assert (malformed.returncode, "not a web address" in malformed.stderr) == (2, True)


def test_new_roots_drop_what_was_answered_under_the_old_ones(gateways):
    client = Stdio(gateways.stdio(shop()))
    client.call("get", key="a")
    assert is_hit(client.call("get", key="a"))
    client.gateway.send({"method": "notifications/roots/list_changed"})
    assert not is_hit(client.call("get", key="a"))
