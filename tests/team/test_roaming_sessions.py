"""One legacy session, sent to one replica or the other at will."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.support.clients import LEGACY, META, MODERN, Client, Failure, connect
from tests.support.clients_transports import Http
from tests.support.clock import advance, movable
from tests.support.polling import eventually
from tests.support.scripted import entry, listening
from tests.team.crew import Team

pytestmark = pytest.mark.anyio

SECRET = {"TRUNKLINE_SECRET": "s" * 64}
UPDATED = "notifications/resources/updated"


@pytest.fixture
def team(tmp_path, redis):
    return Team(tmp_path, {"a": entry(LEGACY), "own": entry(scope="session")}, redis=redis.url)


@pytest.fixture
def replicas(gateways, team):
    return [gateways.http(team.path, env=SECRET) for _ in range(2)]


@asynccontextmanager
async def moved(client, url, *, stream=False, headers=None):
    """The same session at another address, with no `initialize`, and left open afterwards."""
    twin = Client(Http(url, {**client.transport.headers, **(headers or {})}), client.revision)
    twin.transport.start(twin._receive)
    try:
        if stream:
            await twin.transport.initialized(client.revision)
        yield twin
    finally:
        del twin.transport.headers["Mcp-Session-Id"]
        await twin.close()


async def close_stream(client):
    # By the time of the reply, the task that reads the stream has begun, and so can close it.
    await client.request("ping")
    client.transport._stream.cancel()


async def status_at(url, client, **options):
    async with moved(client, url, **options) as twin:
        try:
            await twin.request("ping")
        except Failure as failure:
            return failure.status
    return 200


async def test_a_session_outlives_a_restart_with_all_that_it_set(gateways, team, redis):
    first = gateways.http(team.path)
    async with connect(first, "2025-03-26", headers=team.join("ada"), capabilities={"sampling": {}}) as ada:
        await ada.set_log_level("error")
        await ada.subscribe("a+note://first")
        await ada.subscribe("a+note://items/1")
        await ada.unsubscribe("a+note://items/1")
        await asyncio.to_thread(first.stop)

        async with moved(ada, gateways.http(team.path).url, stream=True) as back:
            await back.call("a__log", {"levels": ["info", "error"]})
            assert [note["level"] for note in back.received("notifications/message")] == ["error"]
            for uri in ("note://items/1", "note://first"):
                await back.call("a__touch", {"uri": uri})
            assert await back.notified(UPDATED) == {"uri": "a+note://first"}
            assert (await back.report("a__ask", kind="sampling"))["answer"]["model"] == "test"
            await asyncio.gather(back.call("a__ask", {"kind": "form"}), return_exceptions=True)
            assert len(back.questions) == 1
            link = {"type": "resource_link", "uri": "note://first", "name": "unknown to 2025-03-26"}
            assert (await back.call("a__reply", {"result": {"content": [link]}}))["content"][0][
                "type"
            ] == "text"

        stored = redis.client()
        everything = repr([(key, stored.hgetall(key)) for key in stored.keys("trunkline:session:*")])
        assert "ada" in everything
        assert ada.transport.headers["Mcp-Session-Id"] not in everything


async def test_a_change_on_one_replica_holds_on_the_other_at_once(replicas, team):
    async with connect(replicas[0], headers=team.join("ada")) as here, moved(here, replicas[1].url) as there:
        for setter, user, level, count in ((there, here, "error", 1), (here, there, "info", 2)):
            await setter.set_log_level(level)
            await user.call("a__log", {"levels": ["debug", "info", "error"]})
            assert len(user.received("notifications/message")) == count

        uris = [f"note://items/{number}" for number in range(20)]
        await asyncio.gather(*((here, there)[i % 2].subscribe(f"a+{uri}") for i, uri in enumerate(uris)))
        await there.unsubscribe(f"a+{uris[0]}")
        for uri in uris:
            await here.call("a__touch", {"uri": uri})
        await here.notified(UPDATED, lambda params: params["uri"].endswith("/19"))
        assert [note["uri"] for note in here.received(UPDATED)] == [f"a+{uri}" for uri in uris[1:]]


async def test_a_session_that_is_ended_on_one_replica_is_ended_on_all(replicas, team):
    one, two = (replica.url for replica in replicas)
    async with connect(one, headers=team.join("ada")) as ada:
        async with moved(ada, two, stream=True) as there:
            assert await there.request("ping") == {}
            async with connect(two, headers=team.join("ada")) as other:
                assert await status_at(one, other) == 200
            assert [await status_at(url, other) for url in (one, two)] == [404, 404]

            await ada.transport._http.delete(one, headers=ada.transport.headers)
            await asyncio.wait_for(there.transport._stream, 30)
        assert [await status_at(url, ada) for url in (one, two)] == [404, 404]


async def test_a_record_serves_only_its_own_user_and_endpoint(replicas, team):
    async with connect(replicas[0], headers=team.join("ada")) as ada:
        other = replicas[1].url
        assert await status_at(other, ada, headers=team.join("eve", "ops")) == 404
        assert await status_at(other.replace("/mcp", "/servers/a/mcp"), ada) == 404
        assert await status_at(other, ada, headers={"Mcp-Session-Id": "0" * 32}) == 404
        assert await status_at(other, ada) == 200


async def test_a_session_with_instances_of_its_own_stays_where_they_are(gateways, replicas, team):
    one, two = (replica.url for replica in replicas)
    async with connect(one, headers=team.join("ada")) as ada:
        assert await status_at(two, ada) == 200
        assert await ada.report("own__count") == {"count": 1}
        assert await status_at(two, ada) == 404
        assert await ada.report("own__count") == {"count": 2}
        replicas[0].process.kill()
        assert await status_at(gateways.http(team.path).url, ada) == 404


@pytest.mark.parametrize("fault", ["stop", "pause"])
async def test_sessions_work_through_a_redis_outage_and_are_shared_again_after_it(
    replicas, team, redis, fault
):
    one, two = (replica.url for replica in replicas)
    headers = team.join("ada")
    async with connect(one, headers=headers) as before, connect(one, headers=headers) as ending:
        getattr(redis, fault)()
        await ending.transport._http.delete(one, headers=ending.transport.headers)
        async with connect(one, headers=headers) as during:
            for client in (before, during):
                assert await client.report("a__echo", x=1) == {"x": 1}
            assert await status_at(two, during) == 404

            redis.start() if fault == "stop" else redis.resume()

            async def are_shared():
                return {await status_at(two, client) for client in (before, during)} == {200}

            await eventually(are_shared)
        assert [await status_at(url, ending) for url in (one, two)] == [404, 404]


async def test_a_session_expires_only_when_it_is_idle_everywhere(gateways, team, redis):
    def life_left():
        stored = redis.client()
        return max(map(stored.ttl, stored.keys("trunkline:session:*")), default=0)

    def pass_time(seconds):
        redis.skip(seconds)
        for replica in replicas:
            advance(replica, seconds)

    team.change(limits={"sessionIdle": 600})
    replicas = [gateways.http(team.path, env=movable(team.path.parent)) for _ in range(2)]
    one, two = (replica.url for replica in replicas)
    async with connect(one, headers=team.join("ada")) as ada:
        await close_stream(ada)
        async with moved(ada, two, stream=True):
            for _ in range(3):
                pass_time(300)
                await eventually(lambda: life_left() > 400)
            assert await status_at(one, ada) == 200

        async def has_expired():
            # A request that finds it renews it, as the second replica does until it sees the stream close.
            pass_time(700)
            return [await status_at(url, ada) for url in (one, two)] == [404, 404]

        await eventually(has_expired)


async def test_a_session_that_gives_way_leaves_no_record(gateways, team, redis):
    team.change(limits={"sessions": 2})
    url, headers = gateways.http(team.path).url, team.join("ada")
    async with connect(url, headers=headers) as oldest:
        await close_stream(oldest)
        async with connect(url, headers=headers), connect(url, headers=headers):
            assert await status_at(url, oldest) == 404
            stored = redis.client()
            await eventually(lambda: sum(stored.hlen(key) > 1 for key in stored.keys("*:session:*")) == 2)


async def test_replicas_share_rates_the_cache_and_sealed_state(gateways, team):
    with listening("http", MODERN) as remote:
        team.change(
            mcpServers={"a": entry(cache={"count": 600}), "far": {"url": remote}},
            roles={"dev": {"allow": ["*"], "rate": "7/hour"}},
        )
        one, two = (
            gateways.http(team.path, env=SECRET | {"TRUNKLINE_HOME": str(team.path.parent / name)})
            for name in "ab"
        )
        options = {
            "headers": team.join("ada"),
            "capabilities": {"elicitation": {}, "extensions": {META + "tasks": {}}},
        }
        async with connect(one, MODERN, **options) as here, connect(two, MODERN, **options) as there:
            await here.call("a__count")
            assert "trunkline/cacheAgeMs" in (await there.call("a__count"))["_meta"]

            call = {"name": "far__ask", "arguments": {}}
            retry = call | await here.respond_to(await here.once("tools/call", call))
            assert (await there.once("tools/call", retry))["structuredContent"]["answer"][
                "action"
            ] == "accept"
            task = await here.call("far__job", {"tool": "wait"})
            assert (await there.request("tasks/get", {"taskId": task["taskId"]}))["status"] == "working"

            await there.call("a__echo")
            with pytest.raises(Failure, match="rate limit"):
                await here.call("a__echo")
