"""No message or burst, from a client or a server, keeps the gateway from others for a quarter of a second."""

import json
import selectors
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps

import psutil
import pytest

from tests.robustness.bulk import bulk
from tests.robustness.raw_http import HELLO, Wire, call
from tests.robustness.watch import config
from tests.support.gateway import Gateways
from tests.support.polling import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the bound is for the event loop of Linux")

LONGEST = 0.25
SIZE = 60 * 2**20
PING = b'{"jsonrpc":"2.0","id":"ping","method":"ping"}'
REQUEST = b'{"jsonrpc":"2.0","id":7,"method":"%b","params":{%b}}'
META = b'"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":'
TOO_MANY, PASSES = b"has more than", b'"result":{"content"'


class Stalled(AssertionError):
    """A ping waited while the gateway spent too much CPU time."""


def loop_seconds(gateway):
    """The CPU time of all threads, since one that holds the interpreter's lock holds the loop too."""
    return sum(psutil.Process(gateway.process.pid).cpu_times()[:2])


@contextmanager
def never_stalled(gateway):
    """Ping throughout, and check the CPU time that the event loop spends while each ping waits."""
    waits, done = [], threading.Event()

    def ping(wire, reply):
        reply.register(wire.socket, selectors.EVENT_READ)
        while not done.wait(0.005):
            wire.send(wire.request(PING))
            before = held_until = reading = loop_seconds(gateway)
            # A reading counts only if the reply was still missing after it, since this thread may run late.
            while not reply.select(0.005):
                held_until, reading = reading, loop_seconds(gateway)
            wire.response()
            waits.append(held_until - before)

    with Wire(gateway) as wire, selectors.DefaultSelector() as reply:
        pinger = threading.Thread(target=ping, args=[wire, reply])
        pinger.start()
        try:
            yield
            # Work may follow the reply.
            pings = len(waits)
            wait_until(lambda: len(waits) > pings + 2)
        finally:
            done.set()
            pinger.join()
    if max(waits) >= LONGEST:
        raise Stalled(f"The loop was held for {max(waits):.3f} s of CPU.")


def least_of_three(test):
    """Measure up to three times. A busy machine only adds to a reading: a late ping, slow page faults."""

    @wraps(test)
    def measure(**fixtures):
        for _ in range(2):
            with suppress(Stalled):
                return test(**fixtures)
        return test(**fixtures)

    return measure


def many(piece, size=SIZE):
    return piece * (size // len(piece))


def keys(count):
    return b",".join(b'"%x":1' % number for number in range(count))


def calling(members, tool=b"a__size"):
    return REQUEST % (b"tools/call", b'"name":"%b",%b' % (tool, members))


def text(piece, size=SIZE, end=b""):
    return b'{"text":"%b%b"}' % (many(piece, size), end)


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stalls")
    settings = config(a=bulk(), cached=bulk(cache={"size": 60}))
    with Gateways(folder) as gateways:
        yield gateways.http(settings, env={"TRUNKLINE_HOME": str(folder)})


def exchange(gateway, body, **headers):
    with Wire(gateway) as wire:
        if headers:
            del wire.headers["Mcp-Session-Id"]
        request = wire.request(body, **headers)
        with never_stalled(gateway):
            wire.send(request)
            return wire.raw_response()[1]


REQUESTS = {
    "parameters": (lambda: calling(keys(3_000_000)), TOO_MANY),
    "meta keys": (lambda: calling(b'"_meta":{%b"a":1}' % many(b'"a":1,')), TOO_MANY),
    "answers": (lambda: calling(b'"inputResponses":{"q":{%b"a":1}}' % many(b'"a":1,')), TOO_MANY),
    "topics": (lambda: calling(b'"notifications":{"taskIds":[%b1]}' % many(b'"a",')), TOO_MANY),
    "batch": (lambda: b"[%b1]" % many(b"1,"), TOO_MANY),
    "batch of wide members": (lambda: b"[%b1]" % many(calling(keys(12_000)) + b",", SIZE // 4), PASSES),
    "numbers": (lambda: calling(b'"arguments":{"n":[%b1]}' % many(b"1,")), PASSES),
    "commas": (lambda: calling(b'"arguments":' + text(b",")), PASSES),
    "escapes": (lambda: calling(b'"arguments":' + text(b"\\\\", end=b"\\ud800")), PASSES),
    "lone surrogates": (lambda: calling(b'"arguments":' + text(b"\\ud800", 5_000_000)), PASSES),
    "too many surrogates": (lambda: calling(b'"arguments":' + text(b"\\ud800")), TOO_MANY),
    "too many NaN": (lambda: calling(b'"arguments":[%b1]' % many(b"NaN,")), TOO_MANY),
    "not ASCII": (lambda: calling(b'"arguments":' + text("é😀".encode())), PASSES),
    "line breaks": (lambda: calling(b'"arguments":{%b}' % many(b"\r\n")), PASSES),
    "cache key": (lambda: calling(b'"arguments":[%b1]' % many(b"{},"), b"cached__size"), PASSES),
    "parsed cache key": (
        lambda: calling(b'"arguments":[%b1]' % many(b"{},", 10**6), b"cached__size"),
        PASSES,
    ),
    "introduction": (
        lambda: REQUEST % (b"initialize", b'"protocolVersion":"1","capabilities":[%b1]' % many(b"{},")),
        b"32 KiB",
    ),
}


@pytest.mark.parametrize("kind", REQUESTS)
@least_of_three
def test_a_request_holds_nobody_up(gateway, kind):
    make, expected = REQUESTS[kind]
    assert expected in exchange(gateway, make())[:500]


@least_of_three
def test_millions_of_capabilities_hold_nobody_up(gateway):
    body = calling(b'"_meta":{%b{"a":[%b1]}}' % (META, many(b"{},")))
    named = {"MCP_Protocol_Version": "2026-07-28", "Mcp_Method": "tools/call", "Mcp_Name": "a__size"}
    assert b"clientCapabilities" in exchange(gateway, body, **named)


LINK = b'{"type":"resource_link","uri":"file:///a"}'
RESULTS = {
    "blocks": (lambda: b'{"content":[%b{}]}' % many(b"{},"), TOO_MANY),
    "wide blocks": (lambda: b'{"content":[%b{}]}' % many(b"{%b}," % keys(9000)), TOO_MANY),
    "links": (lambda: b'{"content":[%b]}' % b",".join([LINK] * 33_000), b'"uri":"'),
    "too many links": (lambda: b'{"content":[%b{}]}' % many(LINK + b","), TOO_MANY),
    "members": (lambda: b'{%b"a":1}' % many(b'"a":1,'), TOO_MANY),
    "numbers": (lambda: b'{"content":[],"structuredContent":{"n":[%b1]}}' % many(b"1,"), b'{"n":[1,1,'),
    "commas": (lambda: b'{"content":[{"type":"text","text":"%b"}]}' % many(b","), b",,,,"),
    "NaN": (lambda: b'{"content":[],"structuredContent":[%b1]}' % (b"NaN," * 900_000), b"[NaN,NaN,"),
    "not UTF-8": (lambda: b'{"content":[],"structuredContent":%b}' % text(b"\xff"), "\ufffd".encode()),
}


@pytest.mark.parametrize("kind", RESULTS)
@least_of_three
def test_a_result_holds_nobody_up(gateway, tmp_path, kind):
    make, expected = RESULTS[kind]
    (path := tmp_path / "result").write_bytes(make())
    reply = exchange(gateway, call("a__file", path=str(path)))
    path.unlink()
    assert expected in reply[:500]


@least_of_three
def test_auditing_a_large_payload_holds_nobody_up(gateways, tmp_path):
    (audit := tmp_path / "audit.jsonl").unlink(missing_ok=True)
    gateway = gateways.http(config(a=bulk()) | {"audit": {"path": str(audit), "arguments": True}})
    with Wire(gateway) as wire:
        request = wire.request(calling(b'"arguments":' + text(b"QUJD", SIZE, b" /?token=hush")))
        with never_stalled(gateway):
            wire.send(request)
            assert PASSES in wire.raw_response()[1]
            wait_until(lambda: audit.stat().st_size)
    gateway.stop()
    assert b"?token=***" in audit.read_bytes()[-200:]


@least_of_three
def test_a_listen_request_with_many_topics_holds_nobody_up(gateway):
    uris = json.dumps([f"a+file:///{number}" for number in range(90_000)]).encode()
    wanted = b'"notifications":{"resourceSubscriptions":%b},"_meta":{%b{}}' % (uris, META)
    named = {"MCP_Protocol_Version": "2026-07-28", "Mcp_Method": "subscriptions/listen"}
    with Wire(gateway) as wire, never_stalled(gateway):
        del wire.headers["Mcp-Session-Id"]
        wire.send(
            wire.request(REQUEST % (b"subscriptions/listen", wanted), Accept="text/event-stream", **named)
        )
        assert any(b"subscriptions/acknowledged" in line for line in wire.file)


@least_of_three
def test_a_plug_in_reads_only_so_many_values(gateways, tmp_path):
    (tmp_path / "reader.py").write_text(
        "def step(route, forward):\n"
        "    async def handle(call):\n"
        "        assert call.arguments\n"
        "        return await forward(call)\n"
        "    return handle\n"
    )
    gateway = gateways.http(
        config(a=bulk()) | {"plugins": ["reader:step"]}, env={"PYTHONPATH": str(tmp_path)}
    )
    assert PASSES in exchange(gateway, calling(b'"arguments":{"n":[%b1]}' % (b"{}," * 140_000)))
    assert TOO_MANY in exchange(gateway, calling(b'"arguments":{"n":[%b1]}' % many(b"{},")))


@least_of_three
def test_a_list_of_a_hundred_thousand_tools_holds_nobody_up(gateways):
    gateway = gateways.http(config(a=bulk(100_000)))
    with never_stalled(gateway), Wire(gateway) as wire:
        listed = b""
        while b"a__t99994" not in listed:
            wire.send(wire.request(REQUEST % (b"tools/list", b"")))
            listed = wire.raw_response()[1]


@least_of_three
def test_a_burst_on_many_connections_holds_nobody_up(gateway):
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(gateway)) for _ in range(200)]
        requests = [wire.request(calling(keys(12_000))) for wire in wires[:1]] * len(wires)
        for wire, request in zip(wires, requests, strict=True):
            wire.send(request[:-1])
        with never_stalled(gateway):
            for wire, request in zip(wires, requests, strict=True):
                wire.send(request[-1:])
            assert all(PASSES in wire.raw_response()[1] for wire in wires)


def test_on_stdio_a_burst_is_answered_and_a_wide_request_refused_in_order(gateways):
    gateway = gateways.stdio(config(a=bulk()))
    wide = calling(keys(200_000))
    pings = [json.dumps({"jsonrpc": "2.0", "id": id, "method": "ping"}).encode() for id in range(10, 20_010)]
    gateway.send(b"\n".join([json.dumps(HELLO).encode(), wide, *pings]))
    gateway.process.stdin.close()
    replies = {reply["id"]: reply for reply in (gateway.receive() for _ in range(20_002))}
    assert "100,000 JSON values" in replies.pop(7)["error"]["message"]
    assert all("result" in reply for reply in replies.values())


def test_a_large_heap_is_gone_through_only_when_it_has_doubled():
    script = """
import gc, sys
from trunkline.app.memory import CycleCollector
collector, heap = CycleCollector(), []
for blocks in (0, 600_000, 0, 100_000, 900_000):
    heap += [{"x": []} for _ in range(blocks // 3)]
    before = gc.get_stats()[2]["collections"]
    collector.collect()
    print(gc.get_stats()[2]["collections"] - before)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == b"1 1 0 0 1".split()
