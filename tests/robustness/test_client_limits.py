"""Clients that send nonsense or too much, or that stop reading."""

import asyncio
import json
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest

from tests.robustness.raw_http import HELLO, Wire, call
from tests.robustness.rogue import rogue
from tests.robustness.watch import calls, config, peak_megabytes, records, works
from tests.support.clients import MODERN, Failure, connect
from tests.support.gateway import TRUNKLINE
from tests.support.polling import eventually, wait_until
from tests.support.scripted import entry

pytestmark = pytest.mark.anyio

CALL = b'{"jsonrpc":"2.0","id":7,"method":"tools/call","params":%b}'
# The message, and the code and id of the error that it gets.
NONSENSE = [
    (b"hello", -32700, None),
    (CALL % b"{", -32700, 7),
    (CALL % b'{"name":"\xff"}', -32700, 7),
    (b"42", -32600, None),
    (b"null", -32600, None),
    (b"[]", -32600, None),
    (b"{}", -32600, None),
    (b'{"id":7,"method":"ping"}', -32600, 7),
    (b'{"jsonrpc":"1.0","id":7,"method":"ping"}', -32600, 7),
    (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600, None),
    (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', -32600, None),
    (b'{"jsonrpc":"2.0","id":7,"method":3}', -32600, 7),
    (b'{"jsonrpc":"2.0","id":7,"method":"nothing"}', -32601, 7),
    (CALL % b"[]", -32600, 7),
    (CALL % b"{}", -32602, 7),
    (CALL % b'{"name":[]}', -32602, 7),
    (CALL % (b'{"name":"a__echo","arguments":%b%b}' % (b"[" * 500_000, b"]" * 500_000)), -32600, 7),
    (b"[" * 500_000, -32600, None),
    (b"[%b1]" % (b"1," * 500_000), -32600, None),
]


def test_nonsense_on_stdio_gets_its_error_and_the_connection_goes_on(gateways):
    gateway = gateways.stdio(config({"messageMegabytes": 1}, a=entry()))
    gateway.send(HELLO)
    gateway.receive()
    before = peak_megabytes(gateway)
    for message, code, id in [*NONSENSE, (call("a__echo", 7, x="x" * 100 * 2**20), -32600, 7)]:
        gateway.send(message)
        reply = gateway.receive()
        assert (reply["error"]["code"], reply["id"]) == (code, id), message[:80]
    assert "limits.messageMegabytes" in reply["error"]["message"]
    assert peak_megabytes(gateway) < before + 30
    gateway.send(call("a__echo", x=1))
    assert gateway.receive()["result"]["structuredContent"] == {"x": 1}


def test_nonsense_on_http_gets_its_error_and_the_connection_goes_on(gateways):
    with Wire(gateways.http(config(a=entry()))) as wire:
        for message, code, id in NONSENSE:
            status, reply = wire.post(message)
            assert (reply["error"]["code"], reply["id"]) == (code, id), message[:80]
            assert status == (400 if code in (-32700, -32600) else 200)
        assert wire.is_well()


async def test_calls_past_the_limit_are_refused_by_name_and_not_sent(serve, record):
    async with connect(serve(config({"callsPerUser": 3}, a=entry(record=str(record))))) as client:
        waiting = [client.spawn(client.call("a__wait")) for _ in range(3)]
        await eventually(lambda: len(calls(record, "wait")) == 3)
        with pytest.raises(Failure, match=r"limits\.callsPerUser"):
            await client.call("a__count")
        waiting[0].cancel()
        await eventually(lambda: "notifications/cancelled" in record.read_text())
        assert await client.report("a__count") == {"count": 1}


async def test_requests_past_the_buffer_are_refused_by_name(serve, record):
    async with connect(serve(config({"bufferMegabytes": 1}, a=entry(record=str(record))))) as client:
        large = {"gate": "x" * 600_000}
        waiting = client.spawn(client.call("a__wait", large))
        await eventually(lambda: calls(record, "wait"))
        with pytest.raises(Failure, match=r"limits\.bufferMegabytes"):
            await client.call("a__release", large)
        waiting.cancel()
        await asyncio.wait([waiting])
        assert await works(client, "a__echo")
        assert await client.report("a__release", **large) == "done"


@pytest.mark.parametrize("size", [0, 70_000, 1_000_000])
async def test_a_modern_client_that_leaves_cancels_its_call_whatever_its_size(gateways, record, size):
    gateway = gateways.http(config(a=entry(record=str(record))))
    async with connect(gateway, MODERN) as client:
        body = json.dumps(client.message("tools/call", {"name": "a__wait", "arguments": {}}, id=1)).encode()
    with Wire(gateway) as wire:
        # This widens TCP's window, so that a middling body comes in one read.
        assert wire.post(call("a__echo") + b" " * 2**22)[0] == 200
        del wire.headers["Mcp-Session-Id"]
        named = {"MCP_Protocol_Version": MODERN, "Mcp_Method": "tools/call", "Mcp_Name": "a__wait"}
        wire.send(wire.request(body + b" " * size, **named))
        await eventually(lambda: calls(record, "wait"))
    await eventually(lambda: "notifications/cancelled" in record.read_text())


async def test_promised_bodies_that_never_come_lock_nobody_out(gateways):
    gateway = gateways.http(config(a=entry()))
    with ExitStack() as stack:
        for wire in [stack.enter_context(Wire(gateway)) for _ in range(4)]:
            wire.send(wire.head(Content_Length=64 * 2**20, Expect="100-continue"))
            assert wire.response()[0] == 100
        async with connect(gateway) as client:
            assert await works(client, "a__echo")


async def test_uploads_that_stall_give_way(gateways):
    async def is_served():
        with suppress(Failure):
            return await client.report("a__echo", x="x" * 600_000)

    gateway = gateways.http(config({"bufferMegabytes": 2}, a=entry()))
    async with connect(gateway) as client:
        with Wire(gateway) as wire:
            wire.send(wire.request(b" " * 1_900_000)[:-1])
            await client.report("a__sleep", seconds=0.3)
            await eventually(is_served)


async def test_http_clients_that_never_read_take_bounded_memory_and_give_way(gateways):
    async def is_served():
        with suppress(Failure):
            return await client.report("b__big", size=8 * 2**20)

    gateway = gateways.http(config({"bufferMegabytes": 32}, a=entry(), b=entry()))
    async with connect(gateway) as client:
        await client.names()
        before = peak_megabytes(gateway)
        with ExitStack() as stack:
            for wire in [stack.enter_context(Wire(gateway)) for _ in range(20)]:
                wire.send(wire.request(call("a__big", size=10 * 2**20)) * 3)
                await asyncio.to_thread(wire.file.peek)
                assert await works(client, "b__echo")
            await eventually(is_served)
            assert peak_megabytes(gateway) < before + 130


async def test_a_stream_that_is_never_read_takes_bounded_memory(gateways):
    gateway = gateways.http(config(a=entry()))
    with Wire(gateway) as wire, Wire(gateway) as other:
        assert wire.is_well()
        before = peak_megabytes(gateway)
        chatter = call("a__log", data="x" * 100_000, levels=["error"] * 1500, gate="end")
        wire.send(wire.request(chatter, Accept="application/json, text/event-stream"))
        assert other.post(call("a__until", event="waiting at end"))[0] == 200
        assert peak_megabytes(gateway) < before + 50


@pytest.mark.parametrize("kind", ["calls", "chunks"])
async def test_a_flooding_client_leaves_others_their_turn(gateways, kind):
    gateway = gateways.http(config(a=entry(), b=rogue()))
    async with connect(gateway, MODERN) as client:
        await client.names()
        before = peak_megabytes(gateway)
        with Wire(gateway) as wire:

            def flood():
                with suppress(OSError):
                    while kind == "calls":
                        wire.send(wire.request(call("b__pid")) * 1000)
                    wire.send(wire.head(Transfer_Encoding="chunked"))
                    while True:
                        wire.send(b"1\r\n \r\n" * 100_000)

            threading.Thread(target=flood, daemon=True).start()
            async with asyncio.timeout(30):
                for number in range(100):
                    assert await client.report("a__echo", n=number) == {"n": number}
            assert peak_megabytes(gateway) < before + 30


def test_a_stdio_client_that_reads_late_gets_one_answer_for_each_request(gateways, tmp_path):
    path = gateways.write(config({"bufferMegabytes": 4}, a=entry()) | {"audit": "audit.jsonl"})
    with subprocess.Popen([*TRUNKLINE, "serve", "--config", path], stdin=-1, stdout=-1) as process:
        requests = [json.dumps(HELLO).encode(), *(call("a__big", id, size=2**20) for id in range(1, 61))]
        process.stdin.write(b"\n".join([*requests, b""]))
        process.stdin.flush()
        wait_until(lambda: len(records(tmp_path / "audit.jsonl")) == 60)
        replies = [json.loads(line) for line in process.communicate(timeout=30)[0].splitlines()]
    assert sorted(reply["id"] for reply in replies) == list(range(61))
    refusals = [reply["error"]["message"] for reply in replies if "error" in reply]
    assert 0 < len(refusals) < 60 and all("limits.bufferMegabytes" in text for text in refusals)


def test_a_cancellation_keeps_its_reason_and_gets_no_reply(gateways, record):
    gateway = gateways.stdio(config(a=entry(record=str(record))))
    gateway.send(HELLO)
    gateway.receive()
    gateway.send(call("a__wait", 1))
    gateway.send(call("a__until", 2, event="waiting at never"))
    assert gateway.receive()["id"] == 2
    gateway.send({"method": "notifications/cancelled", "params": {"requestId": 1, "reason": "Pressed Esc"}})
    gateway.send(call("a__until", 3, event="cancelled at never"))
    assert gateway.receive()["id"] == 3
    assert '"reason": "Pressed Esc"' in record.read_text()
