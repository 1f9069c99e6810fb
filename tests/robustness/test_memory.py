"""Every buffered byte is counted, for its user and for all, and the heaviest user is refused first."""

import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from select import select
from urllib.parse import urlsplit

import psutil
import pytest

from tests.robustness.bulk import bulk
from tests.robustness.raw_http import HELLO, Wire, call
from tests.robustness.watch import config, peak_megabytes
from tests.support.polling import wait_until
from tests.support.scripted import listening
from tests.team.crew import Team

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory in /proc")

MB = 2**20
MODERN = "2026-07-28"
META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
}


def cap_address_space(gateway):
    psutil.Process(gateway.process.pid).rlimit(psutil.RLIMIT_AS, (4 * 2**30, 4 * 2**30))


def resident(gateway):
    return psutil.Process(gateway.process.pid).memory_info().rss / MB


def padded(tool, megabytes, **params):
    """A call with so many megabytes of arguments."""
    params = {"name": tool, "arguments": {"x": "@"}, **params}
    message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return message.encode().replace(b"@", b"x" * int(megabytes * MB))


def result_file(folder, megabytes):
    path = folder / f"result-{megabytes}"
    path.write_bytes(b'{"content":[{"type":"text","text":"%b"}]}' % (b"x" * int(megabytes * MB)))
    return str(path)


def send(wire, body, **headers):
    """Send a request, unless the gateway refuses it before its end."""
    with suppress(OSError):
        wire.send(wire.head(Content_Length=len(body), **headers))
        wire.send(body)


def ask(wire, body):
    """Make a modern call whose server asks a question."""
    del wire.headers["Mcp-Session-Id"]
    send(wire, body, MCP_Protocol_Version=MODERN, Mcp_Method="tools/call", Mcp_Name="asks__ask")


def test_the_largest_message_passes_each_way_and_its_memory_returns(gateways, tmp_path):
    gateway = gateways.http(config(a=bulk()))
    path = result_file(tmp_path, 63.9)
    with Wire(gateway) as wire:
        assert wire.post(call("a__small"))[0] == 200
        before = resident(gateway)
        send(wire, call("a__file", path=path, x="x" * int(63.9 * MB)))
        assert len(wire.result()["content"][0]["text"]) == int(63.9 * MB)
        # The request and the result, and no copy of either.
        assert peak_megabytes(gateway) < before + 160
        wait_until(lambda: resident(gateway) < before + 15)


def test_a_batch_of_large_lists_is_refused_near_the_limit(gateways):
    gateway = gateways.http(config({"bufferMegabytes": 64}, a=bulk(1000)))
    with Wire(gateway) as wire:
        assert wire.post(json.dumps(HELLO | {"params": {"protocolVersion": "2025-03-26"}}).encode())[0] == 200
        wire.headers["Mcp-Session-Id"] = wire.received["Mcp-Session-Id"]
        batch = [{"jsonrpc": "2.0", "id": id, "method": "tools/list"} for id in range(1000)]
        assert wire.post(json.dumps(batch[0]).encode())[0] == 200
        before = peak_megabytes(gateway)
        send(wire, json.dumps(batch).encode(), MCP_Protocol_Version="2025-03-26")
        body = wire.raw_response()[1]
    assert body.count(b'"jsonrpc"') == 1000
    assert 500 < body.count(b"limits.bufferMegabytes") < 900
    assert peak_megabytes(gateway) < before + 80


def test_unanswered_questions_count_with_their_arguments_and_can_still_be_answered(gateways):
    gateway = gateways.stdio(config({"bufferMegabytes": 64}, asks=bulk()))

    def round_of(body):
        gateway.send(body)
        return gateway.receive()

    assert "result" in round_of(padded("asks__small", 0, _meta=META))
    before, body = peak_megabytes(gateway), padded("asks__ask", 10, _meta=META)
    replies = [round_of(body) for _ in range(30)]
    assert replies[0]["result"]["resultType"] == "input_required"
    assert "limits.bufferMegabytes" in replies[-1]["error"]["message"]
    assert peak_megabytes(gateway) < before + 110
    again = padded("asks__ask", 10, _meta=META, requestState=replies[0]["result"]["requestState"])
    assert "result" in round_of(again)


def test_the_user_who_holds_most_gives_way(gateways, tmp_path):
    team = Team(tmp_path, {"a": bulk(scope="shared")}, limits={"totalMegabytes": 64})
    ada, bob = team.join("ada"), team.join("bob")
    gateway = gateways.http(team.path)
    with Wire(gateway, ada) as first, Wire(gateway, ada) as second, Wire(gateway, bob) as other:
        send(first, padded("a__hang", 50))
        send(second, padded("a__size", 15))
        assert "limits.totalMegabytes" in second.response()[1]["error"]["message"]
        send(other, padded("a__size", 15))
        assert int(other.result()["content"][0]["text"]) > 15 * MB
        assert "limits.totalMegabytes" in first.response()[1]["error"]["message"]


def test_a_reply_that_has_no_room_fails_its_call_alone(gateways, tmp_path):
    gateway = gateways.http(config({"totalMegabytes": 16}, a=bulk()))
    with Wire(gateway) as wire:
        assert wire.post(call("a__small"))[0] == 200
        before = peak_megabytes(gateway)
        send(wire, call("a__file", path=result_file(tmp_path, 60)))
        assert "limits.totalMegabytes" in wire.result()["content"][0]["text"]
        assert peak_megabytes(gateway) < before + 30
        assert "isError" not in wire.post(call("a__small"))[1]["result"]


def test_a_remote_reply_is_counted_as_it_arrives(gateways):
    with listening("http") as url:
        gateway = gateways.http(config({"bufferMegabytes": 4}, far={"url": url}))
        with Wire(gateway) as wire:
            assert "result" in wire.post(call("far__big", size=MB))[1]
            before = peak_megabytes(gateway)
            assert "limits.bufferMegabytes" in json.dumps(wire.post(call("far__big", size=50 * MB))[1])
            assert peak_megabytes(gateway) < before + 20


def test_connections_that_never_sign_in_are_counted(gateways, tmp_path):
    team = Team(tmp_path, {"a": bulk()}, limits={"totalMegabytes": 8})
    ada, gateway = team.join("ada"), gateways.http(team.path)
    head = b"POST /mcp HTTP/1.1\r\n" + b"".join(b"h%d: v\r\n" % number for number in range(5000))
    with Wire(gateway, ada) as wire, ExitStack() as stack:
        assert wire.post(call("a__small"))[0] == 200
        before = peak_megabytes(gateway)
        for _ in range(300):
            stranger = stack.enter_context(
                socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port))
            )
            with suppress(OSError):
                stranger.sendall(head)
            assert "result" in wire.post(call("a__small"))[1]
        assert peak_megabytes(gateway) < before + 30


def test_a_modern_clients_description_is_not_kept_after_its_call(gateways):
    gateway = gateways.http(config(a=bulk(timeout=0.2)))
    body = padded("a__hang", 0, _meta=META | {"io.modelcontextprotocol/clientInfo": {"name": "#"}})
    body = body.replace(b"#", b"x" * 10 * MB)
    with Wire(gateway) as wire:
        wait_until(lambda: wire.post(call("a__small"))[1].get("result", {}).keys() == {"content"})
        del wire.headers["Mcp-Session-Id"]
        before = resident(gateway)
        for _ in range(15):
            send(wire, body, MCP_Protocol_Version=MODERN, Mcp_Method="tools/call", Mcp_Name="a__hang")
            assert "timed out" in json.dumps(wire.result())
        wait_until(lambda: resident(gateway) < before + 75)


def test_the_names_of_unknown_methods_are_not_kept(gateways):
    gateway = gateways.http(config(a=bulk(prefix="")))
    with Wire(gateway) as wire:
        assert wire.post(call("small"))[0] == 200
        before = resident(gateway)
        for number in range(15):
            body = b'{"jsonrpc":"2.0","id":1,"method":"own/%d%b"}' % (number, b"x" * 10 * MB)
            assert "result" in wire.post(body)[1]
        wait_until(lambda: resident(gateway) < before + 75)


def test_an_idle_connection_does_not_keep_a_long_address(gateways):
    gateway = gateways.http(config(a=bulk()))
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(gateway)) for _ in range(400)]
        before = resident(gateway)
        for wire in wires:
            wire.send(wire.request(call("a__small"), start=f"POST /mcp?{'x' * 60_000} HTTP/1.1"))
            assert wire.response()[0] == 200
        wait_until(lambda: resident(gateway) < before + 20)


def test_fifty_users_at_their_limits_leave_a_quiet_one_served(gateways, tmp_path):
    servers = {"calm": bulk(), "a": bulk(), "asks": bulk(scope="user", lazy=True)}
    team = Team(tmp_path, servers, defaults={"scope": "shared"})
    users, quiet = [team.join(f"user{number}") for number in range(50)], team.join("quiet")
    # A confined server cannot read a file that appears beside the config after its start.
    fetching = call("a__file", path=result_file(tmp_path, 60))
    gateway = gateways.http(team.path)
    cap_address_space(gateway)
    hanging, asking = padded("a__hang", 60), padded("asks__ask", 50, _meta=META)
    ways = [
        lambda wire: send(wire, hanging),
        lambda wire: wire.send(wire.head(Content_Length=len(hanging) + 1)) or wire.send(hanging),
        lambda wire: send(wire, fetching) or select([wire.socket], [], [], 5),
        lambda wire: ask(wire, asking),
    ]
    served, done = [], threading.Event()

    def press(number):
        for _ in range(4):
            with suppress(OSError, IndexError):
                ways[number % len(ways)](stack.enter_context(Wire(gateway, users[number])))

    def keep_calling(wire):
        while not done.wait(0.05):
            served.append(wire.post(call("calm__small"))[1])

    with ExitStack() as stack, ThreadPoolExecutor(51) as threads:
        calling = threads.submit(keep_calling, stack.enter_context(Wire(gateway, quiet)))
        try:
            list(threads.map(press, range(50)))
        finally:
            done.set()
        calling.result()
    peak = peak_megabytes(gateway)
    print(f"peak: {peak:.0f} MB; {len(served)} quiet calls")
    assert len(served) > 10 and all("isError" not in reply["result"] for reply in served)
    assert 700 < peak < 1600e6 / MB
    assert "Traceback" not in gateway.log
