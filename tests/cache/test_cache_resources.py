"""Cached resources: hearing of updates, and what caches further on are told."""

import asyncio
import gc
import sys
import weakref
from pathlib import Path

import pytest
from mcp import Client

from tests.cache.stage import AGE, Server, is_hit
from tests.cache.test_cache_gateway import Stdio, shop
from tests.support.gateway import DEADLINE
from trunkline.cache import resource_watcher
from trunkline.protocol.errors import RpcError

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
    async with Client(gateways.http(config).url, cache=None) as client:
        assert [await read(client), await read(client)] == [("old", False), ("old", True)]
        await client.call_tool("notes__change_unseen", {"text": "new"})
        # The notice may come after the call's reply.
        async with asyncio.timeout(DEADLINE):
            while await read(client) != ("new", True):
                await asyncio.sleep(0.02)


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
async def test_only_what_is_kept_is_subscribed_to_and_only_once(stages, rules, ttl, wanted):
    stage = stages(cache_resources=rules, modern=True)
    stage.server.always({"ttlMs": ttl})
    await asyncio.gather(stage.read(), stage.read(refresh=True), stage.get())
    assert stage.server.subscriptions.asked == ["doc://a"] * wanted


async def test_a_server_that_refuses_subscriptions_is_cached_and_not_pestered(stages):
    stage = stages(cache_resources=ALL)
    stage.server.subscriptions.refusal = RpcError(-32601, "no")
    results = [await stage.read(refresh=refresh) for refresh in (False, True, False)]
    assert [is_hit(result) for result in results] == [False, False, True]
    assert stage.server.subscriptions.asked == ["doc://a"]


@pytest.mark.parametrize(
    "settings", [{"cache_resources": {"*": 0.01}}, {"cache_resources": ALL, "idle": 0.01}]
)
async def test_a_subscription_ends_with_its_entry_or_to_let_the_server_idle(stages, settings, monkeypatch):
    monkeypatch.setattr(resource_watcher, "_GRACE", 0)
    stage = stages(**settings)
    await stage.read()
    assert await asyncio.wait_for(stage.server.subscriptions.ended.get(), DEADLINE) == "doc://a"


async def test_subscriptions_are_bounded_and_keep_no_instance_alive(stages):
    stage = stages(cache_resources=ALL)
    server = Server(stage.settings)
    for n in range(resource_watcher.MOST + 1):
        await stage.read(f"doc://{n}", server=server)
    assert len(server.subscriptions.asked) == resource_watcher.MOST
    gone = weakref.ref(server)
    del server
    await stage.settle()
    gc.collect()
    assert gone() is None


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
