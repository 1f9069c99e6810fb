import asyncio
import json
import re
import subprocess
from functools import partial

import pytest
from dns.rcode import SERVFAIL
from mcp import Client, StdioServerParameters

from tests.backends.running import ERAS, answer
from tests.support.clock import advance, movable
from tests.support.dns import DnsServer
from tests.support.gateway import TRUNKLINE, trunkline
from tests.support.programs import need

pytestmark = pytest.mark.anyio
COUNTER = {"mcpServers": {"counter": {"bundled": "counter"}}}


@pytest.fixture
def zone():
    with DnsServer() as zone:
        zone.add("example.test", "A", "192.0.2.1")
        yield zone


def dns_entry(zone):
    return {"bundled": "dns", "args": ["--resolver", zone.address]}


def opening(version):
    params = {
        "protocolVersion": version,
        "capabilities": {},
        "clientInfo": {"name": "terminal", "version": "1"},
    }
    messages = [
        {"id": 1, "method": "initialize", "params": params},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
        {"id": 3, "method": "tools/call", "params": {"name": "counter__get_value", "arguments": {}}},
    ]
    return [json.dumps({"jsonrpc": "2.0", **message}) for message in messages]


@pytest.mark.parametrize("children", ["stdio", "http"])
@pytest.mark.parametrize("front", ["stdio", "http"])
@pytest.mark.parametrize("era", ERAS)
async def test_the_sdk_client_lists_and_calls_all_three(era, front, children, zone, gateways, home):
    entries = {"dns": dns_entry(zone), "hello": {"bundled": "hello"}, "counter": {"bundled": "counter"}}
    config = {"mcpServers": {name: entry | {"transport": children} for name, entry in entries.items()}}
    if front == "http":
        target = gateways.http(config).url
    else:
        arguments = [*TRUNKLINE[1:], "serve", "--config", str(gateways.write(config))]
        target = StdioServerParameters(
            command=TRUNKLINE[0], args=arguments, env={"TRUNKLINE_HOME": str(home)}
        )

    async with Client(target, mode=era, cache=None) as client:
        assert await answer(client, "dns__dns_lookup", domain="example.test") == "A : 192.0.2.1"
        assert await answer(client, "hello__add_numbers", a=5, b=3) == "5 + 3 = 8"
        assert [await answer(client, f"counter__{step}") for step in ("increment", "get_value")] == ["1", "1"]
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert len(names) == 11
        assert {"dns__dns_lookup", "hello__echo", "counter__echo"} <= names
        analysis = await client.get_prompt("counter__counter_analysis", {"goal": "3"})
        assert "Current counter value: 1" in analysis.messages[0].content.text
        [memo] = (await client.list_resources()).resources
        assert memo.uri == "counter+memo://insights"
        assert "starts at 0" in (await client.read_resource(memo.uri)).contents[0].text


def test_a_session_with_curl(gateways):
    curl = [need("curl"), "--silent", "--include", "--noproxy", "*", gateways.http(COUNTER).url]
    curl += ["-H", "Content-Type: application/json", "-H", "Accept: application/json, text/event-stream"]

    def post(message):
        head, _, body = subprocess.check_output([*curl, "-d", message], text=True).partition("\n\n")
        # A reply that takes long, as when the server is still starting, comes as an event stream.
        found = re.search(r"\{.*\}", body)
        return head, found and json.loads(found[0])["result"]

    initialize, initialized, list_tools, get_value = opening("2025-03-26")
    head, result = post(initialize)
    assert result["protocolVersion"] == "2025-03-26"
    curl += ["-H", re.search(r"(?im)^Mcp-Session-Id: \S+", head)[0]]
    assert post(initialized)[0].startswith("HTTP/1.1 202")
    _, listed = post(list_tools)
    _, called = post(get_value)
    assert "counter__get_value" in [tool["name"] for tool in listed["tools"]]
    assert called["content"] == [{"type": "text", "text": "0"}]
    assert called["isError"] is False


@pytest.mark.parametrize(("between", "last"), [("\n", "\n"), ("\r\n\r\n", "")])
def test_piped_lines_are_all_answered_though_the_input_ends(between, last, gateways):
    ended = trunkline(
        "serve", "--config", gateways.write(COUNTER), input=between.join(opening("2024-11-05")) + last
    )

    results = {
        reply["id"]: reply["result"] for reply in map(json.loads, ended.stdout.splitlines()) if "id" in reply
    }
    assert ended.returncode == 0
    assert results.keys() == {1, 2, 3}
    assert results[1]["protocolVersion"] == "2024-11-05"
    assert results[3]["content"] == [{"type": "text", "text": "0"}]


async def test_twenty_lookups_reach_the_dns_server_once(zone, gateways):
    async with Client(gateways.http({"mcpServers": {"dns": dns_entry(zone)}}).url) as client:
        look_up = partial(answer, client, "dns__dns_lookup", domain="example.test")
        answers = await asyncio.gather(*(look_up() for _ in range(10))) + [await look_up() for _ in range(10)]

    assert answers == ["A : 192.0.2.1"] * 20
    assert set(zone.queries.values()) == {1}


async def test_the_dns_server_is_asked_again_after_the_records_ttl(zone, gateways, tmp_path):
    zone.add("example.test", "A", "192.0.2.1", ttl=30)
    gateway = gateways.http({"mcpServers": {"dns": dns_entry(zone)}}, env=movable(tmp_path))
    async with Client(gateway.url) as client:
        look_up = partial(answer, client, "dns__dns_lookup", domain="example.test")
        assert await look_up() == "A : 192.0.2.1"
        zone.add("example.test", "A", "192.0.2.2")
        advance(gateway, 30)
        assert await look_up() == await look_up() == "A : 192.0.2.2"

    assert zone.queries["example.test", "A"] == 2


async def test_no_such_name_is_cached_and_a_failure_is_not(zone, gateways):
    zone.faults["example.test", "MX"] = SERVFAIL
    async with Client(gateways.http({"mcpServers": {"dns": dns_entry(zone)}}).url) as client:
        for domain in ["gone.test", "example.test"] * 3:
            await answer(client, "dns__dns_lookup", domain=domain)

    assert (zone.queries["gone.test", "A"], zone.queries["example.test", "A"]) == (1, 3)
