"""What the gateway does with a remote server's sessions, streams and connections."""

import json
import queue
import threading
from contextlib import suppress

import pytest

import trunkline
from tests.robustness.remote import RESULTS, Handler, remote
from tests.robustness.watch import config, failure, works
from tests.support.clients import connect
from tests.support.clock import advance, movable
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.scripted import LEGACY, MODERN, listening

pytestmark = pytest.mark.anyio


def count(server, method):
    return [seen for seen, _, _ in server.seen].count(method)


@pytest.mark.parametrize("status", [401, 403, 429, 500])
async def test_a_refusal_of_one_call_costs_no_session(gateways, status):
    with remote() as server:
        async with connect(gateways.stdio(config(far={"url": server.url}))) as client:
            server.faults.append(lambda to: to.answer(status, b"Not this tool"))
            assert "Not this tool" in await failure(client, "far__work")
            assert await client.report("far__work") == "done"
            await eventually(lambda: count(server, "ping") == (status != 429))
        assert (count(server, "initialize"), count(server, "tools/call")) == (1, 2)


async def test_a_brief_outage_at_the_front_costs_no_call_under_way(gateways):
    finish = threading.Event()
    with remote() as server:
        async with connect(gateways.stdio(config(far={"url": server.url}))) as client:
            server.faults.append(lambda to: finish.wait(30) and to.answer(200, to.reply()))
            slow = client.spawn(client.report("far__work"))
            await eventually(server.calls)
            server.outage = 503
            for _ in range(2):
                assert "HTTP 503" in await failure(client, "far__work")
            server.outage = None
            assert await client.report("far__work") == "done"
            finish.set()
            assert await slow == "done"
        assert count(server, "initialize") == 1


async def test_a_call_that_has_begun_is_not_sent_again_when_its_session_is_lost(gateways):
    def begin_and_forget(to):
        server.stream = lambda to: to.answer(404)
        to.hang_up(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\nid: 1\nretry: 1\n\n")

    with remote() as server:
        async with connect(gateways.stdio(config(far={"url": server.url}))) as client:
            server.faults.append(begin_and_forget)
            assert "dropped before the reply" in await failure(client, "far__work")
        assert count(server, "tools/call") == 1


async def test_a_call_that_ends_its_session_and_gets_400_is_not_sent_again(gateways):
    def run_and_forget(to):
        server.outage = 400
        to.answer(400, b"Bad Request: No valid session ID provided")

    with remote() as server:
        async with connect(gateways.stdio(config(far={"url": server.url}))) as client:
            server.faults.append(run_and_forget)
            assert "HTTP 400 Bad Request: Bad Request: No valid" in await failure(client, "far__work")
            await eventually(lambda: count(server, "initialize") > 1)
            server.outage = None
            await eventually(lambda: works(client, "far__work"))
        assert count(server, "tools/call") == 2


async def test_a_server_that_ignores_pings_is_not_taken_for_hung(gateways, tmp_path):
    class IgnoresPings(Handler):
        def reply(self):
            if self.message["method"] == "ping":
                self.rfile.read()
            return super().reply()

    with remote() as server:
        server.RequestHandlerClass = IgnoresPings
        server.faults.append(lambda to: to.rfile.read())
        gateway = gateways.http(config({"hungAfter": 600}, far={"url": server.url}), env=movable(tmp_path))
        async with connect(gateway) as client:
            unanswered = client.spawn(client.call("far__work"))
            await eventually(server.calls)
            unanswered.cancel()
            await eventually(lambda: count(server, "ping"))
            advance(gateway, 61)
            # The call's cancellation, and then the ping's.
            await eventually(lambda: count(server, "notifications/cancelled") == 2)
            assert await client.report("far__work") == "done"
        assert count(server, "initialize") == 1


async def test_a_cancelled_call_to_an_sse_server_gives_up_its_post(gateways):
    replies, given_up = queue.Queue(), threading.Event()

    class OldSse(Handler):
        def answer(self, status, body=b"", **_):
            if body:
                replies.put(body)
            super().answer(202)

    def stream(to):
        to.hang_up(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\nevent: endpoint\ndata: /post\n\n"
        )
        for reply in iter(replies.get, None):
            to.wfile.write(b"data: %b\n\n" % reply)

    def hold(to):
        with suppress(OSError):
            to.rfile.read()
        given_up.set()

    with remote() as server:
        server.RequestHandlerClass, server.stream = OldSse, stream
        server.faults.append(hold)
        async with connect(gateways.stdio(config(far={"url": server.url, "transport": "sse"}))) as client:
            call = client.spawn(client.call("far__work"))
            await eventually(server.calls)
            call.cancel()
            await eventually(given_up.is_set)
            assert await client.report("far__work") == "done"
        replies.put(None)


async def test_a_late_reply_on_another_calls_stream_is_not_that_calls(gateways):
    def answer_the_earlier_call(to):
        late = {"jsonrpc": "2.0", "id": to.message["id"] - 1, "result": RESULTS["tools/call"]}
        to.answer(200, b"data: %b\n\n" % json.dumps(late).encode(), Content_Type="text/event-stream")

    with remote() as server:
        async with connect(gateways.stdio(config(far={"url": server.url}))) as client:
            await client.report("far__work")
            server.faults.append(answer_the_earlier_call)
            assert "before the reply" in await failure(client, "far__work")


async def test_a_server_that_is_wrongly_marked_as_sse_is_reached(gateways):
    with remote() as server:
        async with connect(gateways.stdio(config(far={"url": server.url, "transport": "sse"}))) as client:
            assert await client.report("far__work") == "done"


async def test_a_write_that_cannot_connect_drops_nothing_from_the_cache(gateways):
    port = free_port()
    servers = config(far={"url": f"http://127.0.0.1:{port}/mcp", "cache": {"count": 600}})
    with listening("json", MODERN, port=port):
        gateway = gateways.http(servers)
        async with connect(gateway) as client:
            assert await client.report("far__count") == {"count": 1}
    async with connect(gateway) as client:
        assert "cannot connect" in await failure(client, "far__add", name="new")
        assert await client.report("far__count") == {"count": 1}


def per_user(url):
    entry = {"url": url, "headers": {"X-User": "${header:X-User}"}}
    return trunkline.Gateway(config({"instances": 1000}, far=entry))


async def test_many_users_share_connections_and_only_the_recent_ones_hold_a_stream():
    streams, lock = {}, threading.Lock()

    def hold(to):
        with lock:
            streams[to] = to.headers["X-User"]
        to.hang_up(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        to.rfile.read()
        with lock:
            del streams[to]

    def listeners():
        with lock:
            return set(streams.values())

    async def call_as(user):
        async with gateway.connect(headers={"x-user": user}) as session:
            assert not (await session.call_tool("far__work", {})).get("isError")

    with remote() as server:
        server.stream = hold
        async with per_user(server.url) as gateway:
            for number in range(300):
                await call_as(f"user-{number}")
            await eventually(lambda: len(listeners()) == 256)
            assert "user-0" not in listeners()
            server.faults.append(lambda to: to.answer(200 if "user-0" in listeners() else 500, to.reply()))
            await call_as("user-0")
            # A stream takes the connection that was idle, so each user has cost one, and not one a request.
            assert len(server.peers) < 330
        await eventually(lambda: not listeners())


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_user_whose_stream_rested_misses_no_change(revision):
    async def names(session):
        return [tool["name"] for tool in await session.list_tools()]

    async def has(session, name):
        return name in await names(session)

    heard = []
    with listening("http", revision) as url:
        async with (
            per_user(url) as gateway,
            gateway.connect(
                headers={"x-user": "first"}, on_notification=lambda *said: heard.append(said[0])
            ) as first,
        ):
            await names(first)
            for number in range(260):
                async with gateway.connect(headers={"x-user": f"user-{number}"}) as last:
                    await last.call_tool("far__echo", {})
            async with gateway.connect(headers={"x-user": "user-259"}) as last:
                # Five streams are too many, and the first user's is the oldest.
                await last.call_tool("far__until", {"event": "stopped listening", "times": 5})
                await last.call_tool("far__add", {"name": "unheard"})
            await first.call_tool("far__echo", {})
            await eventually(lambda: "notifications/tools/list_changed" in heard)
            await eventually(lambda: has(first, "far__unheard"))
            heard.clear()
            await first.call_tool("far__add", {"name": "heard"})
            await eventually(lambda: "notifications/tools/list_changed" in heard)
