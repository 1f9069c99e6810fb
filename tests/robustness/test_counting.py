"""What waits in the gateway counts against its own user's limits, and against nobody else's."""

import asyncio
import json
import os
import sys

import pytest

import trunkline
from tests.robustness.watch import calls, config
from tests.support import naive_server
from tests.support.clients import Failure, connect, text_of
from tests.support.polling import eventually
from tests.support.scripted import LEGACY, MODERN, entry, listening
from tests.team.crew import Team

pytestmark = pytest.mark.anyio
MB = 2**20


async def test_a_suspended_calls_result_counts_until_it_is_fetched(gateways, tmp_path):
    gateway = gateways.stdio(config({"bufferMegabytes": 4}, a=naive_server.entry(tmp_path)))

    async def finished(gate):
        params = {"name": "a__ask_and_go_on", "arguments": {"gate": gate, "size": 3 * MB}}
        asked = await client.once("tools/call", params)
        (tmp_path / "replied").unlink(missing_ok=True)
        (tmp_path / gate).touch()
        await eventually((tmp_path / "replied").exists)
        # Its reply comes behind the large one.
        await client.call("a__read")
        return params | await client.respond_to(asked)

    async with connect(gateway, MODERN) as client:
        first, second = await finished("one"), await finished("two")
        assert "limits.bufferMegabytes" in text_of(await client.request("tools/call", second))
        assert len((await client.request("tools/call", first))["structuredContent"]["text"]) == 3 * MB


@pytest.mark.parametrize("transport", ["http", "json"])
async def test_a_reply_without_room_at_a_flights_leader_still_reaches_those_who_joined(
    gateways, tmp_path, transport
):
    record, slow = tmp_path / "record", {"seconds": 1, "size": 3 * MB}
    with listening(transport, record=str(record)) as url:
        server = {"url": url, "scope": "shared", "cache": {"big": 60}}
        team = Team(tmp_path, {"a": server}, limits={"bufferMegabytes": 4})
        ada, bob = team.join("ada"), team.join("bob")
        gateway = gateways.http(team.path)
        async with connect(gateway, headers=ada) as ada, connect(gateway, headers=bob) as bob:
            ada.spawn(ada.call("a__wait", {"gate": "x" * 2 * MB}))
            await eventually(lambda: calls(record, "wait"))
            leading = ada.spawn(ada.call("a__big", slow))
            await eventually(lambda: calls(record, "big"))
            assert len(text_of(await bob.call("a__big", slow))) == 3 * MB
            assert "limits.bufferMegabytes" in text_of(await leading)


async def test_sessions_count_for_their_user_until_they_end(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry()}, limits={"bufferMegabytes": 0.1})
    ada, bob = team.join("ada"), team.join("bob")
    gateway = gateways.http(team.path)

    def session(headers):
        return connect(gateway, headers=headers, name="x" * 30_000)

    async with session(ada), session(ada):
        with pytest.raises(Failure, match=r"limits\.bufferMegabytes"):
            async with session(ada):
                pass
        async with session(bob) as other:
            assert await other.names()
    async with session(ada) as again:
        assert await again.names()


async def test_subscriptions_count_until_they_end(gateways):
    uris = [f"a+note://items/{number}{'x' * 20_000}" for number in range(3)]
    async with connect(gateways.stdio(config({"bufferMegabytes": 0.12}, a=entry(LEGACY)))) as client:
        await client.subscribe(uris[0])
        await client.subscribe(uris[1])
        with pytest.raises(Failure, match=r"limits\.bufferMegabytes"):
            await client.subscribe(uris[2])
        await client.unsubscribe(uris[0])
        await client.subscribe(uris[2])


@pytest.mark.skipif(sys.platform == "win32", reason="stalls the disk with a named pipe")
async def test_audit_lines_that_wait_for_the_disk_count_towards_the_total(tmp_path):
    os.mkfifo(path := tmp_path / "audit")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        settings = {**config(a=entry()), "audit": {"path": str(path), "arguments": True}}
        async with trunkline.Gateway(settings) as gateway, gateway.connect() as session:
            await session.list_tools()
            room = gateway.quotas.total.room_for(0)
            for _ in range(600):
                await session.call_tool("a__count", {"x": "x" * 1000})
            # The pipe takes 64 KiB.
            assert room - gateway.quotas.total.room_for(0) > 400_000
            os.set_blocking(pipe.fileno(), True)
            reading = asyncio.create_task(asyncio.to_thread(pipe.read))
            await eventually(lambda: gateway.quotas.total.room_for(0) == room)
        assert len([json.loads(line) for line in (await reading).splitlines()]) == 600
