"""A server's `rate` and `maxConcurrent`, and its own `Retry-After`."""

import asyncio
import json
import random
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack

import pytest

from tests.robustness.remote import remote
from tests.support.clients import MODERN, Failure, connect, text_of
from tests.support.clock import advance, movable
from tests.support.handler import LoopbackServer, QuietHandler
from tests.support.redis import RedisServer
from tests.support.scripted import entry
from tests.team.crew import Team
from trunkline import Gateway, RpcError
from trunkline.access.rate_ledger import RateLedger
from trunkline.access.server_quota import ServerQuota
from trunkline.config.models import Config
from trunkline.core.call import Call, CallRecord
from trunkline.core.store.store import open_store
from trunkline.protocol.errors import LimitReached
from trunkline.util import clock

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


async def retry_after(session):
    """Make a call, and return the seconds that its refusal names, or 0 if it passed."""
    try:
        assert not (await session.call_tool("m__work", {"user": ""})).get("isError")
    except RpcError as error:
        return error.fields["data"]["retryAfterMs"] / 1000
    return 0


@pytest.mark.parametrize("store", ["machine", "redis"])
async def test_no_span_of_the_period_has_more_than_the_rate(tmp_path, store):
    hour, meter, config = 3600, Meter(), {"mcpServers": {"m": {"rate": "10/day"}}}

    async def burst(calls):
        """Call through a new gateway, and return how many passed and the wait that is named then."""
        async with Gateway(config, backends={"m": [meter.work]}) as gateway, gateway.connect() as session:
            waits = await asyncio.gather(*(retry_after(session) for _ in range(calls)))
        return waits.count(0), max(waits)

    with ExitStack() as stack:
        if store == "redis":
            config["redis"] = stack.enter_context(RedisServer(tmp_path, "--appendonly", "yes")).url
        assert await burst(1) == (1, 0)
        clock.advance(23 * hour)
        passed, wait = await burst(20)
        assert (passed, round(wait / hour)) == (9, 1)
        # A window that began with the first call would let ten more through by now.
        clock.advance(wait)
        passed, wait = await burst(20)
        assert (passed, round(wait / hour)) == (1, 23)
        clock.advance(wait - hour)
        assert (await burst(1))[0] == 0
        clock.advance(hour + 600)
        assert (await burst(20))[0] == 9


async def test_a_call_that_waits_for_its_server_counts_from_when_it_is_sent():
    first, second = (Call("tools/call", {}, {}, None, None, None, CallRecord()) for _ in range(2))
    async with open_store(Config()) as store:
        quota = ServerQuota(store, "rate", "m", period=3600)
        quota.set_limit(1)
        await quota.take(first)
        clock.advance(2 * 3600)
        with pytest.raises(LimitReached):
            await quota.take(second)
        first.sending()
        quota.end(first, is_answered=True)
        clock.advance(1800)
        with pytest.raises(LimitReached) as refused:
            await quota.take(second)
        assert 1500 < refused.value.fields["data"]["retryAfterMs"] / 1000 <= 1800.001
        await quota.close()


@pytest.mark.parametrize("limit", [1, 7, 100, 5000])
def test_the_ledger_keeps_any_rate_in_little_room_and_knows_when_it_has_room(limit):
    chance, ledger, period, now, sent = random.Random(limit), RateLedger(), 60.0, 1e9, []
    for _ in range(3000):
        now += chance.expovariate(1) * chance.choice([0.01, 0.1, 1])
        ledger.age(now, period)
        assert len(ledger.sent) <= 102
        if (room := limit - ledger.count()) == 0:
            free_at = ledger.last_in_the_way(limit) + period
            assert sent[-limit] + period <= free_at <= sent[-limit] + 1.01 * period
            ledger.age(now := free_at, period)
            room = limit - ledger.count()
            assert room > 0
        ledger.add(calls := min(room, chance.randint(1, 1 + limit // 50)), now)
        sent += [now] * calls
    assert len(sent) > 10 * limit
    assert all(earlier + period <= later for earlier, later in zip(sent, sent[limit:], strict=False))


def test_the_calls_that_a_crashed_gateway_held_count_for_one_period_more():
    ledger = RateLedger()
    ledger.hold("crashed", 3, until=110)
    for now, count in ((100, 3), (169, 3), (170, 0)):
        ledger.age(now, 60)
        assert ledger.count() == count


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
        gateway = gateways.http(team.path, env=movable(tmp_path))
        async with connect(gateway, headers=ada) as hers, connect(gateway, headers=bob) as his:
            await hers.report("far__work"), await his.report("far__work")
            advance(gateway, 1)
            far.faults.append(
                lambda to: to.answer(429, body, Retry_After=60, Content_Type="application/json")
            )
            for _ in range(2):
                assert (await hers.call("far__work"))["_meta"]["trunkline/stale"]
            assert "pause" in json.dumps(await hers.call("far__work", {"new": 1})) and len(far.calls()) == 3
            assert "_meta" not in await his.call("far__work")

            advance(gateway, 60)
            assert await hers.report("far__work", new=1) == "done"


async def test_a_pause_that_is_asked_for_at_the_handshake_holds_too(gateways):
    requests = []

    class Busy(QuietHandler):
        def do_POST(self):
            requests.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(503)
            self.send_header("Retry-After", "600")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with LoopbackServer(Busy) as server:
        url = f"{server.origin}/mcp"
        async with connect(gateways.stdio({"mcpServers": {"far": {"url": url}}})) as client:
            for _ in range(4):
                assert "retry in 600 s" in text_of(await client.call("far__work"))
    assert len(requests) == 1
