import asyncio
from contextlib import asynccontextmanager

import pytest

from trunkline.access.rates import Rates
from trunkline.config.models import Config, RoleConfig
from trunkline.core.caller import Principal
from trunkline.protocol.errors import LimitReached
from trunkline.util import clock
from trunkline.util import redis as redis_connection

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def replica(redis):
    # As a gateway does, so that a stall of this process is not taken for Redis's silence.
    clock.notice_pauses_during(asyncio.current_task())
    rates = Rates(Config(redis=redis and redis.url, roles={"dev": RoleConfig(rate="1/day")}))
    yield rates
    await rates.close()


def user(name, calls, seconds=3600.0):
    return Principal(name, None, False, (calls, seconds))


async def admitted(attempts):
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    assert all(outcome is None or isinstance(outcome, LimitReached) for outcome in outcomes), outcomes
    return outcomes.count(None)


@pytest.mark.parametrize("store", ["memory", "redis"])
async def test_a_refusal_says_when_to_retry_and_touches_no_one_else(store, request):
    redis = request.getfixturevalue("redis") if store == "redis" else None
    async with replica(redis) as rates:
        await rates.admit(user("bob", 3))
        ada = user("ada", 3)
        assert await admitted(rates.admit(ada) for _ in range(10)) == 3
        with pytest.raises(LimitReached, match="3 calls in 3600 s") as refused:
            await rates.admit(ada)
        await rates.admit(user("bob", 3))

        wait = refused.value.fields["data"]["retryAfterMs"]
        assert 3_000_000 < wait <= 3_600_001
        clock.advance(wait / 1000)
        if redis:
            redis.skip(wait / 1000)
        assert await admitted(rates.admit(ada) for _ in range(10)) == 3


@pytest.mark.parametrize("store", ["memory", "redis"])
async def test_calls_over_the_rate_do_not_use_up_a_raised_one(store, request):
    async with replica(request.getfixturevalue("redis") if store == "redis" else None) as rates:
        assert await admitted(rates.admit(user("ada", 3)) for _ in range(50)) == 3
        assert await admitted(rates.admit(user("ada", 10)) for _ in range(50)) == 7


async def test_many_users_do_not_reset_anyones_count():
    rates = Rates(Config())
    for _ in range(2):
        last = await admitted(rates.admit(user(f"user-{number}", 1)) for number in range(3000))
    assert last == 0


async def test_replicas_share_one_count_in_few_round_trips(redis):
    async with replica(redis) as one, replica(redis) as two:
        ada = user("ada", 150)
        assert await admitted(rates.admit(ada) for _ in range(100) for rates in (one, two)) == 150
    assert redis.client().info("commandstats")["cmdstat_eval"]["calls"] == 2


@pytest.mark.parametrize("fault", ["stop", "pause"])
async def test_without_redis_each_replica_counts_on_alone(redis, fault):
    async with replica(redis) as one, replica(redis) as two:
        ada, bob = user("ada", 10), user("bob", 10)
        assert await admitted(two.admit(ada) for _ in range(3)) == 3
        await one.admit(ada)
        getattr(redis, fault)()
        assert await admitted(one.admit(ada) for _ in range(10)) == 6

        redis.start() if fault == "stop" else redis.resume()
        clock.advance(redis_connection.PAUSE_SECONDS)
        await one.admit(bob)
        assert await admitted(rates.admit(bob) for _ in range(10) for rates in (one, two)) == 9
