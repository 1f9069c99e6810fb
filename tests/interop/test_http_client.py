"""The HTTP client for remote servers, on stock asyncio."""

import asyncio
import gzip
import random
import socket
import sys
import threading
from contextlib import asynccontextmanager
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.robustness.remote import remote
from tests.support.certificates import self_signed
from trunkline.config.launch.prepare import Launch
from trunkline.core.loops import LoopDetector
from trunkline.protocol.errors import NotDelivered, ServerFailure
from trunkline.upstream.transports.http.client import HttpClient
from trunkline.upstream.transports.http.cookies import CookieJar
from trunkline.upstream.transports.http.urls import parse_url
from trunkline.util.network import system_certificates

pytestmark = pytest.mark.anyio

CALL = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call"}'


@asynccontextmanager
async def client_of(url, credentials=None, **headers):
    launch = Launch(command=None, args=(), env={}, cwd=None, url=url, headers=headers, secrets=())
    client = HttpClient("far", launch, credentials, LoopDetector(None, listens=False))
    try:
        yield client
    finally:
        await client.close()


async def post(client):
    return await client.request("POST", client.url, {}, CALL)


async def fetch(client):
    return await (await post(client)).body(2**24)


class Account:
    """Credentials whose token and owner a test changes."""

    def __init__(self, url):
        self.url, self.owner, self.token, self.refusals = url, "ada", "Bearer first-token", []

    def stamp(self):
        return self.owner

    async def authorization(self):
        return self.token

    async def renew(self, rejected, refusal):
        self.refusals.append((rejected, refusal))
        self.token = "Bearer second-token"
        return self.token


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere only the system's certificates are trusted")
@pytest.mark.parametrize("proxy_scheme", [None, "http", "https"])
async def test_tls_is_verified_directly_and_through_a_proxy(tmp_path, monkeypatch, proxy_scheme):
    host = "mcp.test" if proxy_scheme else "127.0.0.1"
    own, proxys = self_signed(host), self_signed("localhost")
    for name, parts in {"server": own, "proxy": proxys, "trusted": (own[0], proxys[0])}.items():
        (tmp_path / name).write_text("".join(parts))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted"))
    monkeypatch.setenv("no_proxy", "elsewhere.test")
    system_certificates.cache_clear()
    with (
        remote(tmp_path / "server") as server,
        remote(proxy_scheme == "https" and tmp_path / "proxy") as proxy,
    ):
        proxy.tunnel = server.server_port
        monkeypatch.setenv("https_proxy", f"{proxy_scheme}://ada:pw@localhost:{proxy.server_port}")
        try:
            async with client_of(f"https://{host}:{server.server_port}/mcp") as client:
                assert b"done" in await fetch(client) and b"done" in await fetch(client)
        finally:
            system_certificates.cache_clear()
        assert len(server.peers) == 1 and "Proxy-Authorization" not in server.calls()[0]
        assert [sent["Proxy-Authorization"] for _, _, sent in proxy.seen] == ["Basic YWRhOnB3"] * bool(
            proxy_scheme
        )


async def test_a_failure_carries_its_status_and_headers_as_data():
    with remote() as server:
        async with client_of(server.url) as client:
            server.faults.append(
                lambda to: to.answer(429, Retry_After=7, WWW_Authenticate='Bearer scope="a"')
            )
            failure = await client.failure_of(await post(client))
            assert (failure.status, failure.retry_after, failure.challenge) == (429, 7, 'Bearer scope="a"')
            server.faults.append(lambda to: to.answer(503, Retry_After="Thu, 01 Jan 1998 00:00:00 GMT"))
            assert (await client.failure_of(await post(client))).retry_after == 0


async def test_cookies_outlast_a_renewed_token_but_not_a_change_of_account():
    with remote() as server:
        account = Account(server.url)
        async with client_of(server.url, account, Cookie="own=1") as client, client_of(server.url) as other:
            server.faults.append(lambda to: to.answer(200, Set_Cookie="lb=7"))
            await fetch(client)
            await fetch(other)
            server.faults.append(lambda to: to.answer(401, b"first-token is old", WWW_Authenticate="Bearer"))
            await fetch(client)
            account.owner, account.token = "bob", "Bearer of-bob"
            await fetch(client)
        assert [sent["Cookie"] for sent in server.calls()] == ["own=1", None, *["own=1; lb=7"] * 2, "own=1"]
        [(rejected, refusal)] = account.refusals
        assert (rejected, refusal.challenge, refusal.words) == ("Bearer first-token", "Bearer", "*** is old")
        assert len(server.peers) == 1


@pytest.mark.parametrize(
    ("headers", "asked", "sent"),
    [
        (["a=1; Path=/", "a=2; Path=/", "b=3"], "https://one.test/v1/mcp", "b=3; a=2"),
        (["a=1; Path=/v"], "https://one.test/v1/mcp", ""),
        (["a=1; Domain=test"], "https://two.test/v1/mcp", ""),
        (["a=1; Secure", "b=2"], "http://one.test/v1/mcp", "b=2"),
        (["a=1", "a=; Max-Age=0"], "https://one.test/v1/mcp", ""),
        (["a=1; Expires=Thu, 01-Jan-1998 00:00:00 GMT", "b=2; Expires=soon"], "https://one.test/v1/x", "b=2"),
        (["a=1\r\nX-Forged: 1", "nameless", "a=" + "x" * 5000], "https://one.test/v1/mcp", ""),
    ],
)
def test_a_cookie_goes_only_where_it_belongs(headers, asked, sent):
    jar = CookieJar()
    for header in headers:
        jar.take(parse_url("https://one.test/v1/mcp"), header)
    assert jar.header_for(parse_url(asked)) == sent


async def test_a_token_with_a_line_break_is_never_sent():
    with remote() as server:
        account = Account(server.url)
        account.token = "Bearer a\r\nX-Forged: 1"
        async with client_of(server.url, account) as client:
            with pytest.raises(NotDelivered, match="line break"):
                await post(client)
        assert not server.seen


async def test_a_response_to_no_request_never_reaches_the_next_user():
    def twice(to):
        to.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nown" + b"HTTP/1.1 200 OK\r\nContent-Le")

    with remote() as server:
        async with client_of(server.url) as ada, client_of(server.url) as bob:
            server.faults.append(twice)
            assert await fetch(ada) == b"own"
            assert b"done" in await fetch(bob)
        assert len(server.peers) == 2


@pytest.mark.parametrize(
    "opening", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nX: "]
)
async def test_endless_headers_are_refused(opening):
    with remote() as server:
        async with client_of(server.url) as client:
            server.faults.append(lambda to: to.hang_up(opening + b"x" * 2**21))
            with pytest.raises(ServerFailure, match="headers are longer"):
                await fetch(client)


async def test_a_reader_that_falls_behind_holds_the_server_back():
    stalled = threading.Event()

    def pour(to):
        to.hang_up(b"HTTP/1.1 200 OK\r\n\r\n")
        to.connection.settimeout(0.3)
        try:
            for _ in range(200):
                to.wfile.write(bytes(2**20))
        except TimeoutError:
            stalled.set()

    with remote() as server:
        async with client_of(server.url) as client:
            server.faults.append(pour)
            response = await post(client)
            assert await asyncio.to_thread(stalled.wait, 20)
            assert len(await response.read()) < 2**21
            response.close()


async def test_any_response_in_any_pieces_gives_its_body_or_a_named_failure():
    chance = random.Random(12)

    def trickle(to, data):
        to.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The test may go on while this thread still draws.
        sizes = random.Random(bytes(data))
        while data:
            size = sizes.choice([1, 7, 50, 10**6])
            to.hang_up(data[:size])
            data = data[size:]

    with remote() as server:
        for round in range(300):
            body = chance.randbytes(chance.choice([1, 10, 300])) * chance.choice([1, 1, 2000])
            coding, packed = chance.choice([(b"identity", body), (b"gzip", gzip.compress(body, mtime=0))])
            framing = chance.choice(
                [
                    b"Content-Length: %d\r\n\r\n%b" % (len(packed), packed),
                    b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(packed), packed),
                    b"\r\n" + packed,
                ]
            )
            data = bytearray(b"HTTP/1.1 200 OK\r\nContent-Encoding: %b\r\n%b" % (coding, framing))
            for _ in range(damage := round % 3):
                data[chance.randrange(min(len(data), 100))] = chance.choice(b"\0\r\n :09x\xff")
            server.faults.append(lambda to, data=data: trickle(to, data))
            async with client_of(server.url) as client, asyncio.timeout(20):
                try:
                    assert await fetch(client) == body or damage
                except ServerFailure:
                    assert damage


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["%2F", "%3a", "%7E", "+", "/a", "=", "&", "?x", ";", ":", "[]", "é", " b"])))
def test_a_url_keeps_its_escapes_and_gains_only_those_that_it_needs(pieces):
    written = "/" + "".join(pieces)
    target = parse_url(f"https://one.test{written}#part").target
    assert target == written.replace("é", "%C3%A9").replace(" ", "%20")
    assert unquote(target) == unquote(written)


@pytest.mark.parametrize(
    ("written", "authority"),
    [
        ("HTTPS://One.Test:443", "one.test"),
        ("http://[::1]:8/", "[::1]:8"),
        ("http://straße.test", "xn--strae-oqa.test"),
    ],
)
def test_a_host_is_named_as_browsers_name_it(written, authority):
    assert parse_url(written).origin.authority == authority


@pytest.mark.parametrize(
    "framing", [b"Content-Length : 9\r\n\r\n", b"Transfer-Encoding : chunked\r\n\r\n9\r\n"]
)
async def test_a_cut_body_is_noticed_though_a_space_follows_the_headers_name(framing):
    with remote() as server:
        async with client_of(server.url) as client:
            server.faults.append(lambda to: to.hang_up(b"HTTP/1.1 200 OK\r\n" + framing + b"half"))
            with pytest.raises(ServerFailure, match="dropped"):
                await fetch(client)
