"""A gateway that was paused, as in a laptop's sleep, lets nothing expire for it.

The pauses are real, since the clock's job is to notice them.
"""

import asyncio
import signal
import time

import pytest

from tests.support import naive_server
from tests.support.clients import connect
from tests.support.clock import advance, movable
from tests.support.polling import eventually
from tests.support.redis import RedisServer
from tests.support.scripted import LEGACY, MODERN, entry
from trunkline import Gateway
from trunkline.util import clock
from trunkline.util.redis import RedisConnection

pytestmark = pytest.mark.anyio


async def test_calls_sessions_questions_and_starts_outlast_a_pause(gateways, tmp_path):
    gate = tmp_path / "go"
    late = entry(LEGACY, timeout=5, lazy=True)
    wait = f'touch "{tmp_path}/starting"; until [ -e "{gate}" ]; do sleep 0.05; done; exec "$@"'
    late |= {"command": "sh", "args": ["-c", wait, "sh", late["command"], *late["args"]]}
    servers = {"a": naive_server.entry(tmp_path, timeout=5), "b": entry(LEGACY), "late": late}
    limits = {"sessionIdle": 5, "parkedFor": 5, "hungAfter": 5}
    gateway = gateways.http({"mcpServers": servers, "limits": limits})
    await asyncio.to_thread(gateway.wait_for_log, "a: ready")

    async with connect(gateway) as legacy, connect(gateway, MODERN) as modern:
        await asyncio.gather(legacy.report("a__read"), modern.report("b__echo"))
        call = legacy.spawn(legacy.report("a__read", gate="go"))
        starting = modern.spawn(modern.report("late__echo", x=1))
        question = await modern.once("tools/call", {"name": "b__ask"})
        await eventually((tmp_path / "at go").exists)

        gateway.process.send_signal(signal.SIGSTOP)
        try:
            await asyncio.sleep(5.5)
        finally:
            gateway.process.send_signal(signal.SIGCONT)
        await modern.request("server/discover")
        gate.touch()

        assert await call == {}
        answered = await modern.once("tools/call", {"name": "b__ask", **await modern.respond_to(question)})
        assert "answer" in answered["structuredContent"]
        assert await starting == {"x": 1}
        assert await legacy.report("a__read") == {}


async def test_a_stalled_loop_is_not_taken_for_a_silent_redis(tmp_path):
    with RedisServer(tmp_path) as server:
        async with Gateway({"mcpServers": {}}):
            redis = RedisConnection(server.url, "tests")
            await redis.run("PING")
            server.pause()
            reply = asyncio.create_task(redis.run("PING"))
            await asyncio.sleep(0)
            time.sleep(0.8)
            asyncio.get_running_loop().call_later(0.01, server.resume)

            assert await reply == b"PONG"
            await redis.close()


async def test_time_in_which_the_gateway_runs_still_counts(gateways, tmp_path):
    config = {"mcpServers": {"a": naive_server.entry(tmp_path, timeout=600)}}
    gateway = gateways.http(config, env=movable(tmp_path))
    async with connect(gateway) as client:
        call = client.spawn(client.call("a__read", {"gate": "never"}))
        await eventually((tmp_path / "at never").exists)
        advance(gateway, 600)

        assert "timed out after 600 s" in (await call)["content"][0]["text"]


async def test_timers_fire_once_and_only_when_due():
    fired = []
    timers = [clock.Timer(seconds, fired.append, seconds) for seconds in (100, 200, 300)]
    timers[0].cancel()
    sleeper = asyncio.create_task(clock.sleep(250))
    await asyncio.sleep(0)
    for seconds in (210, 50):
        clock.advance(seconds)
    await sleeper

    assert fired == [200]
    timers[2].cancel()
