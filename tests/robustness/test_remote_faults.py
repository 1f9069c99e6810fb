"""Remote servers that fail, and the ways to them."""

import asyncio
import gzip
import os
import re
from pathlib import Path

import psutil
import pytest

from tests.robustness.remote import remote
from tests.robustness.watch import config, failure, logged, peak_megabytes, pid_of, works
from tests.support.certificates import self_signed
from tests.support.clients import connect
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.scripted import LEGACY, MODERN, entry, listening

pytestmark = pytest.mark.anyio

STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
PAGE = b"<!doctype html><title>Oops</title>"
FAULTS = [
    (lambda to: to.answer(429, Retry_After=0), "HTTP 429 Too Many Requests; retry in 0 s"),
    (lambda to: to.answer(500, b'{"error": "oops"}'), "HTTP 500"),
    (lambda to: to.answer(502, PAGE, Content_Type="text/html"), "HTTP 502"),
    (lambda to: to.answer(503), "HTTP 503"),
    (lambda to: to.answer(503, Retry_After="Thu, 01 Jan 1998 00:00:00 GMT"), "retry after Thu, 01 Jan 1998"),
    (lambda to: to.hang_up(b"HTTP/1.0 500 Ung\xfcltig\r\n\r\n"), "HTTP 500 Ung"),
    (lambda to: to.answer(403), "HTTP 403 Forbidden; its entry sends no credentials"),
    (lambda to: to.answer(302, Location="/mcp"), "HTTP 302"),
    (lambda to: to.answer(200, PAGE, Content_Type="text/html"), "HTML"),
    (lambda to: to.answer(200, b"OK"), "without a reply"),
    (lambda to: to.answer(202), "without a reply"),
    (lambda to: to.answer(200, to.reply()[:-5], Content_Type="application/json"), "cannot be read"),
    (lambda to: to.answer(200, b"x" * 2**21), "limits.messageMegabytes"),
    (lambda to: to.hang_up(), "closed the connection"),
    (lambda to: to.hang_up(b"SSH-2.0-OpenSSH\r\n\r\n"), "not valid HTTP"),
    (lambda to: to.hang_up(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"), "dropped"),
    (lambda to: to.hang_up(STREAM + b"7\r\ndata: {\r\n"), "dropped"),
    (lambda to: to.hang_up(STREAM + b"7\r\nid: 1\n\n\r\n"), "dropped"),
]


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


async def test_each_fault_is_named_is_not_retried_and_passes(gateways):
    with remote() as server:
        gateway = gateways.stdio(config({"messageMegabytes": 1}, far={"url": server.url}))
        async with connect(gateway) as client:
            for number, (fault, reason) in enumerate(FAULTS, 1):
                server.faults.append(fault)
                assert re.match(f'The server "far" failed: .*{reason}', await failure(client, "far__work"))
                assert await client.report("far__work") == "done"
                assert len(server.calls()) == 2 * number
        await logged(gateway, "WARNING far: it answered HTTP 503")


async def test_a_long_header_is_no_fault(gateways):
    with remote() as server:
        server.faults.append(lambda to: to.answer(200, to.reply(), Set_Cookie="x" * 30_000))
        async with connect(gateways.stdio(config(far={"url": server.url}))) as client:
            assert await client.report("far__work") == "done"


@pytest.mark.parametrize("transport", ["http", "sse"])
@pytest.mark.parametrize(
    "piece", [b":\r", b"data: x\n\n", b'data: {"jsonrpc":"2.0","id":1,"method":"ping"}\n\n']
)
async def test_a_flooded_stream_blocks_nothing(gateways, transport, piece):
    with remote() as server:
        server.stream = lambda to: to.flood(b"event: endpoint\ndata: /mcp\n\n" * (transport == "sse") + piece)
        gateway = gateways.http(config(far={"url": server.url, "transport": transport}, good=entry()))
        process = psutil.Process(gateway.process.pid)
        async with connect(gateway) as client, asyncio.timeout(30):
            await eventually(lambda: any(method is None for method, _, _ in server.seen))
            before = peak_megabytes(gateway)
            for number in range(100):
                assert await client.report("good__echo", n=number) == {"n": number}
                assert process.num_fds() < 100
            assert peak_megabytes(gateway) < before + 60
        assert "Traceback" not in gateway.log


async def test_the_kernel_probes_a_quiet_stream(gateways):
    def is_probed():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        # The peer's address, and the kind of timer that is running.
        return any(row[2].endswith(f":{port:04X}") and row[5].startswith("02:") for row in rows)

    port = free_port()
    with listening("http", LEGACY, port=port) as url:
        async with connect(gateways.stdio(config(far={"url": url}))) as client:
            assert await works(client, "far__echo")
            await eventually(is_probed)


async def test_a_compressed_reply_is_refused_before_it_is_unpacked(gateways):
    bomb = gzip.compress(bytes(300 * 2**20), 1)
    with remote() as server:
        gateway = gateways.stdio(config({"messageMegabytes": 4}, far={"url": server.url}))
        async with connect(gateway) as client:
            await client.report("far__work")
            before = peak_megabytes(gateway)
            server.faults.append(lambda to: to.answer(200, bomb, Content_Encoding="gzip"))
            assert "limits.messageMegabytes" in await failure(client, "far__work")
            assert peak_megabytes(gateway) < before + 50


async def test_a_dropped_stream_is_resumed_without_sending_the_call_again(gateways):
    def drop(to):
        server.resumed = b"data: %b\n\n" % to.reply()
        to.hang_up(STREAM + b"7\r\nid: 1\n\n\r\n0\r\n\r\n")

    with remote() as server:
        server.faults.append(drop)
        async with connect(gateways.stdio(config(far={"url": server.url}))) as client:
            assert await client.report("far__work") == "done"
        assert len(server.calls()) == 1


async def test_a_call_in_a_forgotten_session_is_sent_again_but_only_once(gateways):
    with remote() as server:
        async with connect(gateways.stdio(config(far={"url": server.url}))) as client:
            server.faults.append(lambda to: to.answer(404))
            assert await client.report("far__work") == "done"
            assert [method for method, _, _ in server.seen].count("initialize") == 2
            server.faults.extend([lambda to: to.answer(404)] * 3)
            assert "no longer knows the session" in await failure(client, "far__work")
            assert len(server.faults) == 1


@pytest.mark.parametrize(
    ("transport", "before", "after"),
    [
        ("http", LEGACY, LEGACY),
        ("json", LEGACY, LEGACY),
        ("http", MODERN, MODERN),
        ("sse", "2024-11-05", "2024-11-05"),
    ],
)
async def test_a_restart_costs_only_the_calls_in_flight_or_made_meanwhile(gateways, transport, before, after):
    port = free_port()
    gateway = gateways.stdio(config(far={"url": f"http://127.0.0.1:{port}/mcp"}))
    async with connect(gateway) as client:
        assert await client.names() == []
        assert "cannot connect" in await failure(client, "far__echo")
        with listening(transport, before, port=port):
            await client.notified("notifications/tools/list_changed")
            await client.subscribe("far+note://first")
            waiting = client.spawn(failure(client, "far__wait"))
            await client.report("far__until", event="waiting at never")
        assert '"far" failed' in await waiting
        assert "cannot connect" in await failure(client, "far__echo")
        with listening(transport, after, port=port):
            assert await client.report("far__count") == {"count": 1}
            await client.report("far__until", watched="note://first")


@pytest.mark.parametrize(("before", "after"), [(LEGACY, MODERN), (MODERN, LEGACY)])
async def test_a_server_may_come_back_in_the_other_era(gateways, before, after):
    port = free_port()
    async with connect(gateways.stdio(config(far={"url": f"http://127.0.0.1:{port}/mcp"}))) as client:
        with listening("http", before, port=port):
            await eventually(lambda: works(client, "far__echo"))
            pid = await pid_of(client, "far")
        with listening("http", after, port=port):
            await eventually(lambda: works(client, "far__echo"))
            assert await pid_of(client, "far") != pid


async def test_headers_follow_a_redirect_only_within_the_origin(gateways):
    headers = {"Authorization": "Bearer secret-one", "X-Api-Key": "secret-two"}
    with remote() as home, remote() as other:
        home.moved = {"/near": "/mcp", "/far": other.url, "/loop": "/loop"}
        servers = {
            name: {"url": f"{home.origin}/{name}", "headers": headers} for name in ("near", "far", "loop")
        }
        async with connect(gateways.stdio(config(**servers))) as client:
            assert await client.report("near__work") == await client.report("far__work") == "done"
            assert "redirects more than" in await failure(client, "loop__work")
        assert all(sent["X-Api-Key"] == "secret-two" for _, _, sent in home.seen)
        assert other.calls() and not any("secret" in str(sent) for _, _, sent in other.seen)


async def test_five_redirects_are_followed_and_no_more(gateways):
    with remote() as server:
        server.moved = {f"/{left}": f"/{left - 1}" for left in range(1, 7)}
        servers = config(five={"url": f"{server.origin}/5"}, six={"url": f"{server.origin}/6"})
        async with connect(gateways.stdio(servers)) as client:
            assert await client.report("five__work") == "done"
            assert "redirects more than 5 times" in await failure(client, "six__work")


async def test_the_proxy_is_used_except_for_loopback(gateways):
    with remote() as proxy, remote() as local:
        servers = config(far={"url": "http://mcp.test/mcp"}, near={"url": local.url})
        address = proxy.origin.replace("//", "//ada:pw@")
        async with connect(gateways.stdio(servers, env={"HTTP_PROXY": address})) as client:
            assert await client.report("far__work") == await client.report("near__work") == "done"
        assert {path for _, path, _ in proxy.seen} == {"http://mcp.test/mcp"}
        assert proxy.calls()[0]["Proxy-Authorization"] == "Basic YWRhOnB3"


async def test_tls_through_a_proxy_needs_a_trusted_certificate_for_the_right_name(gateways, tmp_path):
    certificate = tmp_path / "server.pem"
    certificate.write_text("".join(self_signed("mcp.test")))
    servers = config(
        far={"url": "https://mcp.test/mcp", "headers": {"X-Api-Key": "secret-two"}},
        misnamed={"url": "https://other.test/mcp"},
    )
    with remote() as proxy, remote(certificate) as server:
        env = {"HTTPS_PROXY": proxy.origin}
        async with connect(gateways.stdio(servers, env=env)) as client:
            assert "the proxy answered HTTP 407" in await failure(client, "far__work")
        proxy.tunnel = server.server_port
        async with connect(gateways.stdio(servers, env=env)) as client:
            cause = await failure(client, "far__work")
            assert "certificate verify failed" in cause and "SSL_CERT_FILE" in cause
        assert not server.seen
        async with connect(gateways.stdio(servers, env={**env, "SSL_CERT_FILE": str(certificate)})) as client:
            assert await client.report("far__work") == "done"
            assert "mismatch" in await failure(client, "misnamed__work")
        assert server.calls()[0]["X-Api-Key"] == "secret-two"
        assert not any("secret" in str(sent) for _, _, sent in proxy.seen)


async def test_a_socks_proxy_is_refused_by_name(gateways):
    env = {"ALL_PROXY": f"socks5://127.0.0.1:{free_port()}"}
    async with connect(gateways.stdio(config(far={"url": "https://mcp.test/mcp"}), env=env)) as client:
        assert "not an HTTP proxy" in await failure(client, "far__work")


def test_no_proxy_exempts_a_host(monkeypatch):
    from trunkline.upstream.transports.http.dialing import dialer_for
    from trunkline.upstream.transports.http.urls import parse_url

    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", ".inside.test")
    assert dialer_for(parse_url("https://mcp.inside.test/mcp").origin).proxy is None
    assert dialer_for(parse_url("https://mcp.test/mcp").origin).proxy == parse_url("http://proxy.test:3128")
