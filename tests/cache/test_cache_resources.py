"""Cached resources: hearing of updates, and what caches further on are told."""

import asyncio
import gc
import sys
from pathlib import Path

import pytest
from mcp import Client

from tests.cache.stage import AGE, is_hit
from tests.cache.test_cache_gateway import Stdio, shop
from tests.support import scripted
from tests.support.gateway import DEADLINE
from tests.support.polling import eventually
from trunkline import Gateway
from trunkline.upstream import resource_watcher
from trunkline.upstream.instance import Instance
from trunkline.util import clock

pytestmark = pytest.mark.anyio

NOTE = "notes+note://last"
ALL = {"*": 600}


def notes(ttl_ms, **settings):
    arguments = [str(Path(__file__).with_name("notes.py")), str(ttl_ms)]
    return {"mcpServers": {"notes": {"command": sys.executable, "args": arguments, **settings}}}


async def read(client):
    result = await client.read_resource(NOTE)
    return result.contents[0].text, AGE in (result.meta or {})


@pytest.mark.parametrize("config", [notes(0, cacheResources=ALL), notes(600_000)], ids=["config", "hint"])
async def test_an_update_is_heard_though_no_client_subscribed(gateways, config):
    async def is_kept_anew():
        return await read(client) == ("new", True)

    async with Client(gateways.http(config).url, cache=None) as client:
        assert [await read(client), await read(client)] == [("old", False), ("old", True)]
        await client.call_tool("notes__change_unseen", {"text": "new"})
        # The notice may come after the call's reply.
        await eventually(is_kept_anew)


def test_a_legacy_server_is_asked_for_updates_too(gateways):
    client = Stdio(gateways.stdio(shop(cacheResources=ALL)))
    client.request("resources/read", {"uri": "shop+doc://a"})
    assert client.call("seen", name="subscribe doc://a")["content"][0]["text"] == "1"


async def test_a_client_with_a_cache_of_its_own_reads_its_writes(gateways):
    async with Client(gateways.http(notes(0, cacheResources=ALL)).url) as client:
        await read(client)
        await client.call_tool("notes__write", {"text": "new"})
        assert [await read(client), await read(client)] == [("new", False), ("new", True)]


@pytest.mark.parametrize(
    ("rules", "ttl", "wanted"), [(ALL, 0, 1), ({}, 90_000, 1), ({}, 0, 0), ({"*": 0}, 1, 0)]
)
async def test_only_what_is_kept_is_subscribed_to(stages, rules, ttl, wanted):
    stage = stages(cache_resources=rules, modern=True)
    stage.server.always({"ttlMs": ttl})
    await asyncio.gather(stage.read(), stage.read(refresh=True), stage.get())
    assert list(stage.server.watched) == ["doc://a"] * wanted


async def test_a_server_that_refuses_subscriptions_is_cached_and_not_pestered(tmp_path):
    record = tmp_path / "record"
    refusing = scripted.entry(
        scripted.LEGACY, refuses_subscriptions=True, record=str(record), cacheResources=ALL, prefix=""
    )
    async with Gateway({"mcpServers": {"s": refusing}}) as gateway, gateway.connect() as session:
        reads = [
            {"uri": "note://first", "_meta": {"trunkline/refresh": each}} for each in (False, True, False)
        ]
        assert [is_hit(await session.request("resources/read", each)) for each in reads] == [
            False,
            False,
            True,
        ]
    assert record.read_text().count("resources/subscribe") == 1


@pytest.mark.parametrize("settings", [{"cacheResources": {"*": 30}}, {"cacheResources": ALL, "idle": 80}])
async def test_a_subscription_ends_with_its_entry_or_to_let_the_server_idle(settings):
    config = {"mcpServers": {"s": scripted.entry(scripted.LEGACY, prefix="", **settings)}}
    async with Gateway(config) as gateway, gateway.connect() as session, asyncio.timeout(DEADLINE):
        await session.list_tools()
        watched = asyncio.create_task(session.call_tool("until", {"watched": "note://first"}))
        await session.read_resource("note://first")
        assert not (await watched).get("isError")
        clock.advance(91)
        assert not (await session.call_tool("until", {"unwatched": "note://first"})).get("isError")


async def test_a_subscription_keeps_no_instance_alive():
    def instances():
        gc.collect()
        return sum(isinstance(each, Instance) and each.config.name == "kept" for each in gc.get_objects())

    entry = scripted.entry(scripted.LEGACY, prefix="", cacheResources=ALL, scope="session")
    async with Gateway({"mcpServers": {"kept": entry}}) as gateway:
        async with gateway.connect() as session:
            await session.list_tools()
            await session.read_resource("note://first")
            await session.call_tool("until", {"watched": "note://first"})
            with_session = instances()
        await eventually(lambda: instances() == with_session - 1)


async def test_subscriptions_are_bounded():
    most = resource_watcher.MOST
    config = {"mcpServers": {"s": scripted.entry(scripted.LEGACY, prefix="", cacheResources=ALL)}}
    async with Gateway(config) as gateway, gateway.connect() as session, asyncio.timeout(DEADLINE):
        await session.list_tools()
        for number in range(most + 1):
            await session.read_resource(f"note://{number}")
        for state in (
            {"watched": "note://0"},
            {"watched": f"note://{most - 1}"},
            {"unwatched": f"note://{most}"},
        ):
            assert not (await session.call_tool("until", state)).get("isError")


@pytest.mark.parametrize("newer", [{"cacheScope": "public"}, {"isError": True}])
async def test_one_users_slow_read_does_not_undo_anothers_refresh(staged, newer):
    stage = staged(scope="shared", cache_resources=ALL)
    stage.server.hold()
    early = stage.read(user="ann")
    request = await stage.server.next()
    stage.server.always({"n": "new", **newer})
    await stage.read(user="bob", refresh=True)
    request.answer({"n": "old", "cacheScope": "public"})
    await early
    assert (await stage.read(user="bob"))["n"] == "new"


async def test_private_reads_that_overlap_stay_apart_and_are_both_kept(staged):
    stage = staged(scope="shared", cache_resources=ALL)
    stage.server.hold()
    flights = [(user, stage.read(user=user), await stage.server.next()) for user in ("ann", "bob")]
    flights.append(("ann", stage.read(user="ann"), None))
    await stage.settle()
    for user, _, request in flights[1::-1]:
        request.answer({"for": user, "cacheScope": "private"})
        await stage.settle()
    stage.server.always({"for": "nobody"})
    for user, reading, _ in flights:
        assert [(await reading)["for"], (await stage.read(user=user))["for"]] == [user, user]
