"""Lasting values in Redis."""

import asyncio

import pytest

from tests.support.redis import RedisServer
from trunkline.util.redis import RedisDown, RedisForgets, RedisState

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("patient")]


async def test_of_several_replicas_only_one_changes_a_value(redis):
    replicas = [RedisState(redis.url, "grants") for _ in range(5)]
    state = replicas[0]
    won = await asyncio.gather(
        *(each.compare_and_set("k", None, b"%d" % n) for n, each in enumerate(replicas))
    )
    assert sum(won) == 1
    assert (value := await state.get("k")) == b"%d" % won.index(True)

    assert await state.compare_and_set("k", value, b"brief", seconds=60)
    assert 0 < await state.run("PTTL", "k") <= 60_000
    assert await state.compare_and_set("k", b"brief", None)
    assert await state.get("k") is None
    redis.stop()
    with pytest.raises(RedisDown):
        await state.get("k")
    await asyncio.gather(*(each.close() for each in replicas))


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("", "appendonly yes"),
        ("--appendonly yes --maxmemory 50mb --maxmemory-policy volatile-lru", "noeviction"),
        ("--appendonly yes --maxmemory 50mb", None),
    ],
)
async def test_a_redis_that_may_lose_keys_is_told_from_one_that_will_not(tmp_path, options, remedy):
    with RedisServer(tmp_path, *options.split()) as redis:
        state = RedisState(redis.url, "grants")
        if remedy:
            with pytest.raises(RedisForgets, match=remedy):
                await state.require_durability()
        else:
            assert await state.require_durability() is None
        await state.close()
