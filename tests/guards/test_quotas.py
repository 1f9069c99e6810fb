"""A server's `rate` and `maxConcurrent`, and its own `Retry-After`."""

import asyncio
import json
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack
from http.server import ThreadingHTTPServer

import pytest

from tests.robustness.remote import remote
from tests.support.clients import MODERN, Failure, connect, text_of
from tests.support.handler import QuietHandler
from tests.support.polling import eventually
from tests.support.redis import RedisServer
from tests.support.scripted import entry
from tests.team.crew import Team
from trunkline import Gateway, RpcError

pytestmark = pytest.mark.anyio


class Meter:
    """A function that notes whose calls it sees, and how many at once."""

    def __init__(self):
        self.seen, self.running, self.most = [], 0, 0

    async def work(self, user: str, number: int = 0) -> str:
        self.seen.append(user)
        self.running += 1
        self.most = max(self.most, self.running)
        await asyncio.sleep(0.002)
        self.running -= 1
        return user


async def passes(session, user, number):
    try:
        return not (await session.call_tool("m__work", {"user": user, "number": number})).get("isError")
    except RpcError as error:
        assert error.code == -31029 and error.fields["data"]["retryAfterMs"] > 86_000_000
        return False


def metered(meter, **settings):
    server = {"scope": "shared", "rate": "1000/day", "maxConcurrent": 4, "cache": {"work": 600}}
    config = {"mcpServers": {"m": server}, "auth": {"keys": "keys.json"}, "roles": {"dev": {"allow": ["*"]}}}
    return Gateway(config | settings, backends={"m": [meter.work]})


async def test_200_users_before_1000_calls_a_day_and_four_at_a_time():
    meter, users = Meter(), [f"user{number}" for number in range(200)]
    async with metered(meter) as gateway, AsyncExitStack() as stack:
        sessions = {
            user: await stack.enter_async_context(gateway.connect(user=user, roles=["dev"])) for user in users
        }
        # The first user's burst alone would spend the quota.
        calls = [(users[0], number) for number in range(1500)] + [
            (user, n) for user in users[1:] for n in range(8)
        ]
        passed = await asyncio.gather(*(passes(sessions[user], user, number) for user, number in calls))
        assert (sum(passed), len(meter.seen), meter.most) == (1000, 1000, 4)
        turns = Counter(meter.seen)
        assert len(turns) == 200 and min(turns.values()) >= 4 and max(turns.values()) <= 10
        assert all([await passes(sessions[users[-1]], user, 0) for user in users])
    async with metered(meter) as gateway, gateway.connect(user="new", roles=["dev"]) as session:
        assert not await passes(session, "new", 0) and len(meter.seen) == 1000


@pytest.mark.parametrize("store", ["machine", "redis"])
async def test_gateways_share_the_count_and_the_places(gateways, tmp_path, store):
    running, most, lock = set(), [0], threading.Lock()

    def slowly(to):
        with lock:
            running.add(to)
            most[0] = max(most[0], len(running))
        time.sleep(0.02)
        running.discard(to)
        to.answer(200, to.reply(), Content_Type="application/json")

    async def call(client):
        try:
            return not (await client.call("far__work")).get("isError")
        except Failure:
            return False

    with ExitStack() as stack:
        far = stack.enter_context(remote())
        far.faults += [slowly] * 100
        config = {"mcpServers": {"far": {"url": far.url, "rate": "70/hour", "maxConcurrent": 3}}}
        if store == "redis":
            config["redis"] = stack.enter_context(RedisServer(tmp_path, "--appendonly", "yes")).url
        async with connect(gateways.stdio(config)) as one, connect(gateways.stdio(config), MODERN) as other:
            await one.list(), await other.list()
            passed = await asyncio.gather(*(call(client) for client in (one, other) for _ in range(50)))
        assert sum(passed) == len(far.calls()) == 70 and 2 <= most[0] <= 3


async def test_a_call_that_is_not_sent_costs_nothing_and_drops_nothing(gateways):
    rule = {"count": {"maxProperties": 0}}
    server = entry(rate="2/day", cache={"echo": 60}, arguments=rule)
    broken = {"command": "no-such-program", "rate": "1/day"}
    async with connect(gateways.stdio({"mcpServers": {"a": server, "b": broken}})) as client:
        for _ in range(3):
            assert (await client.call("a__count", {"x": 1}))["isError"]
            assert "no-such-program" in text_of(await client.call("b__x"))
        await client.report("a__echo"), await client.report("a__count")
        with pytest.raises(Failure, match="rate limit of 2 calls"):
            await client.call("a__inspect")
        assert "trunkline/cacheAgeMs" in (await client.call("a__echo"))["_meta"]


@pytest.mark.parametrize(
    "body", [b"", b'{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"Slow down"}}']
)
async def test_during_a_pause_a_stale_entry_stands_in_and_other_instances_go_on(gateways, tmp_path, body):
    with remote() as far:
        team = Team(tmp_path, {"far": {"url": far.url, "cache": {"work": 0.001}, "staleIfError": 600}})
        ada, bob = team.join("ada"), team.join("bob")
        gateway = gateways.http(team.path)
        async with connect(gateway, headers=ada) as hers, connect(gateway, headers=bob) as his:
            await hers.report("far__work"), await his.report("far__work")
            far.faults.append(lambda to: to.answer(429, body, Retry_After=3, Content_Type="application/json"))
            for _ in range(2):
                assert (await hers.call("far__work"))["_meta"]["trunkline/stale"]
            assert "pause" in json.dumps(await hers.call("far__work", {"new": 1})) and len(far.calls()) == 3
            assert "_meta" not in await his.call("far__work")

            async def is_over():
                return not (await hers.call("far__work", {"new": 1})).get("isError")

            await eventually(is_over)


async def test_a_pause_that_is_asked_for_at_the_handshake_holds_too(gateways):
    requests = []

    class Busy(QuietHandler):
        def do_POST(self):
            requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(503)
            self.send_header("Retry-After", "600")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Busy) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/mcp"
        async with connect(gateways.stdio({"mcpServers": {"far": {"url": url}}})) as client:
            for _ in range(4):
                assert "retry in 600 s" in text_of(await client.call("far__work"))
        server.shutdown()
    assert len(requests) == 1
