"""Lists and subscriptions stay right when a remote server's notices go unheard."""

import asyncio
import json
import queue
import threading
from contextlib import contextmanager

import pytest

from tests.robustness.remote import Handler, remote
from tests.robustness.watch import config
from tests.support.clients import LEGACY, MODERN, Failure, connect
from tests.support.clock import advance, movable, stopped
from tests.support.polling import eventually

pytestmark = pytest.mark.anyio

STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
OFFERS = {"tools": {"listChanged": True}, "resources": {"subscribe": True}}


class Announcing(Handler):
    """Promises to announce changes. The server's `answers` take the methods that they name."""

    def reply(self):
        opening = {"protocolVersion": LEGACY, "supportedVersions": [MODERN], "capabilities": OFFERS}
        results = {
            **dict.fromkeys(("initialize", "server/discover"), opening),
            "tools/list": {"tools": [{"name": self.server.tool, "inputSchema": {"type": "object"}}]},
        }
        result = results.get(self.message["method"], {})
        return json.dumps({"jsonrpc": "2.0", "id": self.message["id"], "result": result}).encode()

    def answer(self, *arguments, **headers):
        if self.command == "POST" and (own := self.server.answers.get(self.message.pop("method", None))):
            return own(self)
        return super().answer(*arguments, **headers)

    def push(self, method, params):
        self.wfile.write(
            b"data: %b\n\n" % json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode()
        )


@contextmanager
def announcing():
    with remote() as server:
        server.RequestHandlerClass, server.tool, server.answers = Announcing, "old", {}
        yield server


@pytest.fixture
def serve(gateways, tmp_path):
    def start(server, protocol):
        return gateways.http(config(far={"url": server.url, "protocol": protocol}), env=movable(tmp_path))

    return start


async def lists(client, name):
    return await client.names() == [name]


@pytest.mark.parametrize("protocol", ["legacy", "modern"])
async def test_a_server_that_has_no_way_to_announce_is_asked_for_its_list_again(serve, protocol):
    with announcing() as server:
        server.answers["subscriptions/listen"] = lambda to: to.fail("No streams here")
        async with connect(serve(server, protocol)) as client:
            await eventually(lambda: lists(client, "far__old"))
            server.tool = "new"
            await eventually(lambda: lists(client, "far__new"))


async def test_steady_lists_reach_such_a_server_only_twice_a_minute(serve):
    def readings():
        return [method for method, _, _ in server.seen].count("tools/list")

    with announcing() as server:
        async with connect(gateway := serve(server, "legacy")) as client:
            await eventually(lambda: lists(client, "far__old"))
            with stopped(gateway):
                before = readings()
                for _ in range(25):
                    advance(gateway, 1.1)
                    await client.names()
                assert readings() - before <= 12
            server.tool = "new"
            advance(gateway, 30)
            await eventually(lambda: lists(client, "far__new"))


async def test_a_stateless_server_is_asked_again_though_its_stream_is_open(serve):
    class Stateless(Announcing):
        def send_header(self, name, value):
            if name != "Mcp-Session-Id":
                super().send_header(name, value)

    with announcing() as server:
        server.RequestHandlerClass = Stateless
        server.stream = lambda to: (to.hang_up(STREAM), to.rfile.read())
        async with connect(serve(server, "legacy")) as client:
            await eventually(lambda: lists(client, "far__old"))
            server.tool = "new"
            await eventually(lambda: lists(client, "far__new"))


async def test_a_change_while_the_stream_was_broken_is_listed(serve):
    ends = queue.Queue()

    def stream(to):
        to.hang_up(STREAM)
        ends.get()

    with announcing() as server:
        server.stream = stream
        async with connect(serve(server, "legacy")) as client:
            await eventually(lambda: lists(client, "far__old"))
            server.tool = "new"
            ends.put(None)
            await eventually(lambda: lists(client, "far__new"))
        ends.put(None)


async def test_a_subscription_outlasts_a_refused_listen_request(serve):
    is_subscribed, listens = threading.Event(), []

    def listen(to):
        wanted = to.message["params"]["notifications"]
        listens.extend(wanted.get("resourceSubscriptions", []))
        if len(listens) == 2:
            return to.fail("Overloaded", 503)
        to.hang_up(STREAM)
        meta = {"io.modelcontextprotocol/subscriptionId": to.message["id"]}
        to.push("notifications/subscriptions/acknowledged", {"notifications": wanted, "_meta": meta})
        if len(listens) > 2:
            to.push("notifications/resources/updated", {"uri": "note://a", "_meta": meta})
        return is_subscribed.wait(60)

    with announcing() as server:
        server.answers["subscriptions/listen"] = listen
        async with connect(gateway := serve(server, "modern")) as client:
            await client.subscribe("far+note://a")
            is_subscribed.set()
            await eventually(lambda: len(listens) > 1)
            advance(gateway, 2)
            assert await client.notified("notifications/resources/updated") == {"uri": "far+note://a"}


async def test_a_subscription_does_not_rest_on_anothers_that_fails(serve):
    arrived, may_fail = threading.Event(), threading.Event()

    def fail_later(to):
        del server.answers["resources/subscribe"]
        arrived.set()
        may_fail.wait(60)
        to.fail("Overloaded")

    with announcing() as server:
        server.answers["resources/subscribe"] = fail_later
        async with connect(gateway := serve(server, "legacy")) as ada, connect(gateway) as bob:
            failing = ada.spawn(ada.subscribe("far+note://a"))
            await asyncio.to_thread(arrived.wait, 60)
            await bob.subscribe("far+note://a")
            may_fail.set()
            with pytest.raises(Failure, match="Overloaded"):
                await failing
            asked = [method for method, _, _ in server.seen if method and "subscribe" in method]
            assert asked == ["resources/subscribe"] * 2
