"""The lasting store, on both databases."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import pytest

from tests.support.gateway import trunkline
from tests.support.redis import RedisServer
from trunkline.config.errors import ConfigError
from trunkline.core.sealing import Sealer
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import Store

pytestmark = pytest.mark.anyio

ADD = """
import asyncio
from trunkline.core.sealing import Sealer
from trunkline.core.store.store import Store

async def main():
    store = Store(None, Sealer())
    await store.require()
    for _ in range(20):
        await store.update("sum", lambda old: b"%d" % (int(old or 0) + 1))
        await store.count("count", 600)
    await store.close()

asyncio.run(main())
"""


@pytest.fixture(params=["sqlite", "redis"])
async def stores(request):
    url = request.getfixturevalue("redis").url if request.param == "redis" else None
    async with opened(url) as one, opened(url) as other:
        yield one, other


@asynccontextmanager
async def opened(url=None):
    store = Store(url, Sealer())
    try:
        yield store
    finally:
        await store.close()


async def test_values_are_compared_set_taken_and_listed(stores):
    one, other = stores
    assert await one.compare_and_set("a/[1]*", None, b"")
    assert not await other.compare_and_set("a/[1]*", None, b"x")
    assert not await other.compare_and_set("a/[1]*", b"wrong", b"x")
    assert await other.compare_and_set("a/[1]*", b"", b"\x00\xff")
    await one.set("a/1", b"one")
    await one.set("b", b"two")
    assert await other.keys("a/[1]") == ["a/[1]*"]

    taken = await asyncio.gather(*(store.take("a/[1]*") for store in stores * 5))
    assert [each for each in taken if each is not None] == [b"\x00\xff"]
    assert await one.delete_all("a/") == 1
    assert [await other.get("a/1"), await other.get("b")] == [None, b"two"]


async def test_values_counters_and_locks_expire(stores):
    one, other = stores
    assert [await one.claim("once", 600), await other.claim("once", 600)] == [True, False]
    await one.count("calls", 600, 2)
    total, left = await other.count("calls", 9000)
    assert total == 3 and 500 < left <= 600

    await one.set("brief", b"x", 0.05)
    await one.count("brief count", 0.05)
    async with one.lock("lock", 0.2), other.lock("lock", 30):
        assert await other.get("brief") is None
        assert (await other.count("brief count", 600))[0] == 1


async def test_a_lock_has_one_holder(stores):
    inside = []

    async def visit(store):
        async with store.lock("lock", 30):
            inside.append(store)
            await store.get("anything")
            assert len(inside) == 1
            inside.pop()

    await asyncio.gather(*map(visit, stores * 3))


async def test_processes_that_start_together_lose_no_change():
    processes = [subprocess.Popen([sys.executable, "-c", ADD]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    async with opened() as store:
        assert (await store.get("sum"), (await store.count("count", 600, 0))[0]) == (b"60", 60)


async def test_a_busy_file_holds_up_no_other_task(home):
    async with opened() as store:
        await store.set("key", b"old")
        with closing(sqlite3.connect(home / "trunkline" / "store.sqlite")) as other:
            other.execute("BEGIN IMMEDIATE")
            writing = asyncio.create_task(store.set("key", b"new"))
            await asyncio.wait([writing], timeout=0.2)
            assert not writing.done()
        await writing


async def test_another_secret_a_moved_value_or_a_newer_format_is_an_error_and_not_an_empty_store(
    home, monkeypatch
):
    async with opened() as store:
        await store.require()
        await store.set("alice", b"hers")
    with closing(sqlite3.connect(home / "trunkline" / "store.sqlite", isolation_level=None)) as file:
        file.execute("UPDATE entries SET key = 'bob' WHERE key = 'alice'")
        async with opened() as store:
            with pytest.raises(StoreUnavailable):
                await store.get("bob")
        monkeypatch.setenv("TRUNKLINE_SECRET", "another")
        async with opened() as store:
            with pytest.raises(ConfigError, match="TRUNKLINE_SECRET"):
                await store.require()
        file.execute("PRAGMA user_version = 2")
        async with opened() as store:
            with pytest.raises(StoreUnavailable, match="Upgrade"):
                await store.get("bob")


def test_sign_in_does_not_start_on_a_redis_that_forgets(gateways, provider, tmp_path):
    with RedisServer(tmp_path, "--maxmemory", "50mb", "--maxmemory-policy", "allkeys-lru") as redis:
        config = gateways.write({"mcpServers": {}, "redis": redis.url, "auth": {"signIn": provider.settings}})
        run = trunkline("serve", "--http", "0", "--config", config)
    assert run.returncode != 0 and "Traceback" not in run.stderr
    assert "appendonly yes" in run.stderr and "maxmemory-policy noeviction" in run.stderr
