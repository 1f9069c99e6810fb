"""What RFC 9110 and RFC 9112 let a client do, though few do it."""

import gzip
import json
import socket
import time
import zlib
from email.utils import parsedate_to_datetime
from http.client import HTTPResponse

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.robustness.raw_http import call
from tests.robustness.watch import peak_megabytes
from trunkline.core.http import HTTPError
from trunkline.front.http.server.codings import inflate

ECHO = call("a__echo", x=1)


def whole_response(wire):
    response = HTTPResponse(wire.socket)
    response.begin()
    return response.headers, response.read()


def test_an_absolute_target_is_served_and_names_the_host(gateway, wire):
    wire.send(
        wire.head(f"POST {gateway.url}?a=b HTTP/1.1", Host="other.test", Content_Length=len(ECHO)) + ECHO
    )
    assert wire.result() == {"x": 1}
    wire.send(wire.head("POST http://other.test/mcp HTTP/1.1", Content_Length=len(ECHO)) + ECHO)
    assert wire.response()[0] == 421


def test_a_half_closed_connection_gets_every_answer(wire):
    wire.send(wire.request(call("a__sleep", seconds=0.2)) + wire.request(ECHO) + wire.request(ECHO)[:-1])
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.result()["content"][0]["text"] == "done"
    assert wire.result() == {"x": 1}
    assert wire.file.read() == b""


def test_probing_a_half_closed_connection_leaves_the_response_whole(wire):
    wire.send(wire.request(call("a__sleep", seconds=0.2)))
    wire.socket.shutdown(socket.SHUT_WR)
    response = wire.file.read()
    assert response.startswith(b"HTTP/1.1 200 OK\r\n") and b"done" in response


@pytest.mark.parametrize(
    ("coding", "pack"),
    [
        ("gzip", gzip.compress),
        ("X-Gzip", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
        ("deflate", zlib.compress),
        ("identity, deflate", lambda body: zlib.compress(body, wbits=-15)),
    ],
)
def test_a_compressed_body_is_inflated(wire, coding, pack):
    wire.send(wire.request(pack(call("a__echo", x="x" * 400_000)), Content_Encoding=coding))
    assert wire.result() == {"x": "x" * 400_000}


def test_gzip_as_a_transfer_coding(wire):
    body = gzip.compress(ECHO)
    wire.send(wire.head(Transfer_Encoding="gzip, chunked") + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
    assert wire.result() == {"x": 1}


def test_the_size_limit_holds_after_inflation(gateway, wire):
    before = peak_megabytes(gateway)
    status, reply = wire.post(gzip.compress(b" " * 2**20) * 500, Content_Encoding="gzip")
    assert status == 413 and "limits.messageMegabytes" in reply["error"]["message"]
    assert peak_megabytes(gateway) < before + 20


@pytest.mark.parametrize(
    ("coding", "body", "status"),
    [
        ("br", ECHO, 415),
        ("gzip, gzip", gzip.compress(gzip.compress(ECHO)), 415),
        ("gzip", ECHO, 400),
        ("gzip", gzip.compress(ECHO)[:-1], 400),
        ("gzip", gzip.compress(b"") * 5000, 400),
    ],
    ids=["unknown", "twice", "plain", "cut short", "empty members"],
)
def test_a_body_that_cannot_be_inflated_is_refused_by_name(wire, coding, body, status):
    got, reply = wire.post(body, Content_Encoding=coding)
    assert got == status and "gzip" in reply["error"]["message"]
    assert wire.is_well()


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.binary(max_size=40), st.integers(0, 30_000)), min_size=1, max_size=3), st.data())
def test_inflation_gives_the_whole_body_or_an_error(members, data):
    plain = [seed * times for seed, times in members]
    packed = bytearray(b"".join(gzip.compress(member, mtime=0) for member in plain))
    assert b"".join(inflate(bytes(packed), b"gzip")) == b"".join(plain)
    packed[data.draw(st.integers(0, len(packed) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        assert b"".join(inflate(bytes(packed), b"gzip")) == b"".join(plain)
    except HTTPError as refusal:
        assert refusal.status == 400


def test_http_1_0_after_1_1_gets_no_chunks(wire):
    wire.send(wire.head("POST /mcp HTTP/1.0", Content_Length=len(ECHO), Accept="text/event-stream") + ECHO)
    head, _, body = wire.file.read().partition(b"\r\n\r\n")
    assert b"chunked" not in head and body.startswith(b"event: message\n")


def test_http_1_0_needs_no_host_and_is_told_that_the_connection_stays(wire):
    del wire.headers["Host"]
    for _ in range(2):
        wire.send(wire.head("POST /mcp HTTP/1.0", Content_Length=len(ECHO), Connection="keep-alive") + ECHO)
        assert wire.result() == {"x": 1}
        assert wire.received["Connection"] == "keep-alive"


@pytest.mark.parametrize("request_", [b"GET /healthz HTTP/1.1\r\n\r\n", b"\0\r\n\r\n"])
def test_responses_are_dated(wire, request_):
    wire.send(request_)
    wire.response()
    assert abs(parsedate_to_datetime(wire.received["Date"]).timestamp() - time.time()) < 60


@pytest.mark.parametrize(
    ("accept", "streams"),
    [
        ("text/event-stream", True),
        ("Text/Event-Stream; charset=utf-8", True),
        ("text/*", True),
        ("application/json;q=0, text/event-stream", True),
        ("application/json, text/event-stream", False),
        ("text/event-stream;q=0.5, */*", False),
        ("text/html", False),
    ],
)
def test_a_client_that_takes_only_streams_gets_one(wire, accept, streams):
    wire.send(wire.request(ECHO, Accept=accept))
    headers, body = whole_response(wire)
    assert headers["Content-Type"] == ("text/event-stream" if streams else "application/json")
    assert json.loads(body.removeprefix(b"event: message\ndata: "))["result"]["structuredContent"] == {"x": 1}
