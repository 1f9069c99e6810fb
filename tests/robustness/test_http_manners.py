"""Unusual and broken HTTP, against one gateway that has to stay well through all of it."""

import random
import socket
from contextlib import suppress

import pytest

from tests.robustness.raw_http import Wire, call
from tests.robustness.watch import peak_megabytes

ECHO = call("a__echo", x=1)


def chunked(*pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)


def test_pipelined_requests_are_answered_in_order(wire):
    sizes = [0, 100_000, 0, 0, 70_000, *[0] * 50]
    echoes = [wire.request(call("a__echo", n=n, x="x" * size)) for n, size in enumerate(sizes)]
    wire.send(wire.request(call("a__sleep", seconds=0.2)) + b"".join(echoes))
    assert wire.result()["content"][0]["text"] == "done"
    assert [wire.result()["n"] for _ in sizes] == list(range(len(sizes)))


def test_a_request_is_answered_before_the_garbage_behind_it_is_refused(wire):
    wire.send(wire.request(ECHO) + b"\x00garbage\r\n\r\n")
    assert wire.result() == {"x": 1}
    assert wire.file.read()[:12] in (b"HTTP/1.1 400", b"")


def test_a_request_may_arrive_a_byte_at_a_time(wire):
    wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in wire.request(ECHO):
        wire.send(bytes([byte]))
    assert wire.result() == {"x": 1}


def test_a_chunked_body_with_a_trailer(wire):
    body = call("a__echo", x="x" * 200_000)
    pieces = chunked(body[:1], body[1:9], body[9:])
    wire.send(wire.head(Transfer_Encoding="chunked") + pieces + b"0\r\nMcp-Session-Id: other\r\n\r\n")
    assert wire.result() == {"x": "x" * 200_000}
    assert wire.is_well()


def test_a_body_in_tiny_chunks_takes_little_more_memory_than_its_size(gateway, wire):
    before = peak_megabytes(gateway)
    wire.send(wire.head(Transfer_Encoding="chunked") + chunked(b"  ") * 400_000 + chunked(ECHO, b""))
    assert wire.result() == {"x": 1}
    assert peak_megabytes(gateway) < before + 10


def test_a_length_may_have_leading_zeros(wire):
    body = ECHO + b" " * 500_000
    wire.send(wire.head(Content_Length=f"{len(body):05000}") + body)
    assert wire.result() == {"x": 1}


def test_expect_gets_a_go_ahead_or_an_early_refusal(wire):
    wire.send(wire.head(Content_Length=len(ECHO), Expect="100-continue"))
    assert wire.response()[0] == 100
    wire.send(ECHO)
    assert wire.result() == {"x": 1}
    wire.send(wire.head(Content_Length=2**21, Expect="100-continue"))
    assert wire.response()[0] == 413


@pytest.mark.parametrize("size", [1, 200_000])
def test_an_offer_of_http2_is_ignored(wire, size):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2_Settings": "AAMAAABkAAQAAP__"}
    for _ in range(2):
        wire.send(wire.request(call("a__echo", x="x" * size), **offer))
        assert wire.result() == {"x": "x" * size}


def test_many_offers_in_one_read(wire):
    wire.send(b"GET /healthz HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n" * 1000)
    assert [wire.response()[0] for _ in range(1000)] == [200] * 1000


def test_http_1_0_gets_its_answer_and_a_close(wire):
    wire.send(wire.head("POST /mcp HTTP/1.0", Content_Length=len(ECHO)) + ECHO)
    assert wire.result() == {"x": 1}
    assert wire.file.read() == b""


def test_http_1_0_gets_no_chunks_though_it_asks_a_proxy_to_keep_the_connection(wire):
    headers = {"Accept": "text/event-stream", "Proxy_Connection": "Keep-Alive"}
    wire.send(wire.head("POST /mcp HTTP/1.0", Content_Length=len(ECHO), **headers) + ECHO)
    head = b"".join(iter(wire.file.readline, b"\r\n"))
    assert b"text/event-stream" in head and b"chunked" not in head


@pytest.mark.parametrize("framing", ["length", "chunks"])
def test_an_oversize_body_is_refused_without_being_kept(gateway, wire, framing):
    before, piece = peak_megabytes(gateway), b"x" * 2**20
    header = {"Content_Length": 100 * 2**20} if framing == "length" else {"Transfer_Encoding": "chunked"}
    wire.send(wire.head(**header))
    with suppress(ConnectionError):
        for _ in range(100):
            wire.send(piece if framing == "length" else chunked(piece))
    status, reply = wire.response()
    assert status == 413 and "limits.messageMegabytes" in reply["error"]["message"]
    assert peak_megabytes(gateway) < before + 20


def test_the_connection_goes_on_after_an_oversize_body(wire):
    assert wire.post(call("a__echo", x="x" * 2**21))[0] == 413
    assert wire.received["Connection"] == "close" or wire.is_well()


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\nX: ", b"a"),
        (b"GET / HTTP/1.1\r\n", b"X: a\r\n"),
        (b"POST /mcp HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;", b"a"),
        (b"POST /mcp HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: ", b"a"),
    ],
)
def test_a_head_without_end_is_cut_off(gateway, wire, start, filler):
    before = peak_megabytes(gateway)
    with pytest.raises(ConnectionError):
        wire.send(start + filler * (100 * 2**20 // len(filler)))
    assert peak_megabytes(gateway) < before + 20


def test_a_huge_head_gets_431(wire):
    wire.send(wire.request(ECHO, Cookie="a" * 70_000))
    assert wire.response()[0] == 431


@pytest.mark.parametrize(
    "data",
    [
        b"\x16\x03\x01\x02\x00\x01\x00",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"CONNECT mcp.test:443 HTTP/1.1\r\n\r\n",
        b"POST /mcp HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
        b"POST /mcp HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        b"POST /mcp HTTP/1.1\r\nContent-Length: 4\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"POST /mcp HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ],
)
def test_what_is_not_http_1_gets_400(wire, data):
    wire.send(data)
    assert wire.response()[0] == 400


def test_half_sent_requests_hold_up_nobody_and_never_run(gateway, wire):
    wire.send(wire.request(call("a__count")))
    count = wire.result()["count"]
    for cut in (10, 100, -1):
        with Wire(gateway) as half:
            half.send(half.request(call("a__count") + b" ")[:cut])
            assert wire.is_well()
    wire.send(wire.request(call("a__count")))
    assert wire.result()["count"] == count + 1


def test_damaged_requests_cause_no_internal_error(gateway, wire):
    chance = random.Random(4)
    samples = [
        wire.request(
            ECHO, Accept="text/event-stream", Origin="http://localhost", MCP_Protocol_Version="2025-11-25"
        ),
        wire.head(Transfer_Encoding="chunked", Expect="100-continue") + chunked(ECHO, b""),
        wire.request(ECHO, Connection="Upgrade", Upgrade="h2c"),
        wire.head("GET /servers/a%20/mcp?x=1 HTTP/1.1"),
    ]
    for _ in range(400):
        data = bytearray(b"".join(chance.choices(samples, k=2)))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.randrange(4)] = chance.choice(
                [chance.randbytes(1), b"\r\n", b"", b"[", b":"]
            )
        with socket.create_connection(wire.socket.getpeername(), timeout=30) as client, suppress(OSError):
            client.settimeout(0.005)
            client.sendall(data)
            client.recv(100)
    assert wire.is_well()
