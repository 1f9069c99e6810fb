"""What only the shared store does: several gateways, restarts and outages."""

import asyncio
import json

import msgspec
import pytest

from tests.cache.stage import is_hit
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.redis import RedisServer
from trunkline.cache import command_queue
from trunkline.config.errors import ConfigError
from trunkline.protocol.errors import ServerFailure
from trunkline.util import clock

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("patient")]


async def caching_again(stage):
    async def hits():
        return is_hit(await stage.get("probe"))

    await eventually(hits)


async def test_gateways_share_entries_and_invalidations(redis, stages):
    one, other = stages(redis.url), stages(redis.url)
    await other.settle()
    await one.get()
    assert is_hit(await other.get())
    await other.write()
    assert not is_hit(await one.get())
    await one.cache.clear(None)
    assert not is_hit(await other.get())


async def test_entries_outlive_a_gateway_but_not_a_shorter_limit(redis, stages):
    first = stages(redis.url)
    await first.get()
    await first.cache.close()
    assert is_hit(await stages(redis.url).get())
    await first.age(0.02)
    assert not is_hit(await stages(redis.url, cache={"get": 0.01}).get())


@pytest.mark.parametrize("event", ["write", "refresh", "refresh to an error"])
async def test_a_slow_read_does_not_undo_what_another_gateway_did(redis, stages, event):
    slow, other = stages(redis.url), stages(redis.url)
    await other.settle()
    slow.server.hold()
    early = slow.get()
    request = await slow.server.next()
    for stage in (slow, other):
        stage.server.always({"n": "new", "isError": event != "refresh"})
    await (other.write() if event == "write" else other.get(refresh=True))
    assert (await asyncio.wait_for(slow.get(), 30))["n"] == "new"
    request.answer({"n": "old"})
    await early
    assert (await slow.get())["n"] == "new"


async def test_nor_does_it_once_the_newer_entry_has_expired(redis, stages):
    slow, other = stages(redis.url), stages(redis.url)
    await other.settle()
    slow.server.hold()
    early = slow.get()
    request = await slow.server.next()
    other.server.always({"_meta": {"trunkline/ttlMs": 1}})
    await other.get(refresh=True)
    await other.age(0.02)
    request.answer({"n": "old"})
    await early
    assert not is_hit(await other.get())


async def test_redis_holds_plain_json_that_expires_and_shows_no_arguments(redis, stages):
    stage = stages(redis.url)
    await stage.get("confidential")
    client = redis.client()
    [name] = client.keys("trunkline:1:s:*")
    assert b"confidential" not in name + b"".join(client.hvals(name))
    assert json.loads(client.hget(name, "value"))["fields"] == {"n": 1}
    assert 0 < client.ttl(name) <= 600

    client.hset(name, "value", b"\x80damaged")
    assert await stage.get("confidential") == {"n": 2}


async def test_a_server_that_caches_nothing_costs_redis_nothing(redis, stages):
    stage = stages(redis.url, cache={})
    await stage.settle()
    redis.pause()
    async with asyncio.timeout(10):
        assert [await stage.write(), await stage.get(), await stage.read()] == [{"n": 1}, {"n": 2}, {"n": 3}]
    redis.resume()


@pytest.mark.parametrize("witness", [True, False])
async def test_a_redis_that_restarts_from_an_old_copy_brings_nothing_back(redis, stages, witness):
    stage = stages(redis.url)
    await stage.get()
    redis.client().save()
    await stage.write()
    if not witness:
        await stage.cache.close()
    redis.stop()
    redis.start()
    if not witness:
        stage = stages(redis.url)
    await caching_again(stage)
    assert not is_hit(await stage.get())


async def test_nor_does_it_when_another_databases_gateway_is_back_first(redis, stages):
    stage = stages(redis.url)
    await stage.get()
    redis.client().save()
    await stage.write()
    redis.stop()
    redis.start()
    await caching_again(stages(redis.url.removesuffix("0") + "1"))
    await caching_again(stage)
    assert not is_hit(await stage.get())


async def past_patience(work):
    """Move the clock on until work has stopped waiting for Redis."""
    task = asyncio.ensure_future(work)
    await eventually(lambda: task.done() or clock.advance(command_queue.PATIENCE + 0.01))
    return task.result()


async def test_calls_go_on_while_redis_hangs(redis, stages):
    stage = stages(redis.url)
    await stage.get("written")
    redis.pause()
    await past_patience(stage.write())
    stage.server.hold()
    calls = [stage.get("written") for _ in range(50)]
    (await stage.server.next()).answer({"n": "new"})
    assert {result["n"] for result in await asyncio.gather(*calls)} == {"new"}
    with pytest.raises(ServerFailure, match="Redis does not answer"):
        await stage.cache.clear("another server")
    redis.resume()
    stage.server.always({})
    assert not is_hit(await stage.get("written"))


async def test_a_refresh_that_redis_missed_does_not_leave_the_old_entry(redis, stages):
    stage = stages(redis.url)
    await stage.get()
    redis.pause()
    assert await past_patience(stage.get(refresh=True)) == {"n": 2}
    redis.resume()
    assert await stage.get() == {"n": 3}


@pytest.mark.parametrize("restart", [False, True])
async def test_a_write_made_while_cut_off_counts_afterwards(redis, stages, restart, caplog):
    stage = stages(redis.url)
    await stage.get()
    # Redis keeps running with its data and its scripts, and only turns the gateway away.
    admin = redis.client()
    admin.config_set("requirepass", "closed")
    admin.client_kill_filter(_type="normal", skipme=True)
    await stage.write()
    assert await stage.get() == {"n": 3}
    if restart:
        await stage.cache.close()
    admin.config_set("requirepass", "")
    if restart:
        stage = stages(redis.url)
    await caching_again(stage)
    assert not is_hit(await stage.get())
    assert caplog.text.count("Redis failed") == 1


async def test_a_gateway_starts_without_redis_and_finds_it_later(tmp_path, stages):
    redis = RedisServer(tmp_path)
    stage = stages(redis.url)
    assert [await stage.get(), await stage.get()] == [{"n": 1}, {"n": 2}]
    with redis:
        await caching_again(stage)


async def test_closing_ends_at_whatever_step_connecting_has_reached(redis, stages):
    for steps in range(30):
        stage = stages(redis.url)
        for _ in range(steps):
            await asyncio.sleep(0)
        # So that closing does not wait for the connection first.
        clock.advance(command_queue.PATIENCE + 0.1)
        await past_patience(stage.cache.close())


async def test_a_full_redis_puts_no_result_in_the_log(redis, stages, caplog):
    stage = stages(redis.url)
    await stage.get("first")
    redis.client().config_set("maxmemory", 1)
    stage.server.always({"text": "confidential"})
    assert await stage.get() == {"text": "confidential"}
    assert "maxmemory" in caplog.text
    assert "EVALSHA" not in caplog.text


async def test_a_store_that_is_taken_up_again_has_nothing_old(redis, stages):
    stage = stages(redis.url)
    await stage.get()
    stage.cache.reconfigure(msgspec.structs.replace(stage.config, redis=None))
    await stage.write()
    assert [is_hit(await stage.get()) for _ in range(2)] == [False, True]
    stage.cache.reconfigure(stage.config)
    assert [is_hit(await stage.get()) for _ in range(2)] == [False, True]


@pytest.mark.parametrize(
    "url", ["localhost:6379", "redis://:hunter2@127.0.0.1:port", "redis://127.0.0.1:1?x=hunter2"]
)
async def test_a_bad_url_is_named_without_its_password(stages, url):
    with pytest.raises(ConfigError, match="must be a URL") as raised:
        stages(url)
    assert "hunter2" not in str(raised.value)


def test_the_missing_extra_is_named(gateways, tmp_path):
    (tmp_path / "redis.py").write_text("raise ModuleNotFoundError(name='redis')")
    server = {"command": "a", "cache": {"get": 60}}
    path = gateways.write({"mcpServers": {"a": server}, "redis": f"redis://127.0.0.1:{free_port()}"})
    done = trunkline("serve", "--config", path, env={"PYTHONPATH": str(tmp_path)}, input="")
    assert (done.returncode, "trunkline[redis]" in done.stderr) == (2, True), done.stderr
