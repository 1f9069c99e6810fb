"""When instances start and stop: `lazy`, `idle`, snapshots and sessions."""

import asyncio
import json
import os

import pytest

from tests.robustness.raw_http import Wire, call
from tests.robustness.watch import config, ended, pid_of, snapshots_saved, starts, works
from tests.support.clients import Failure, connect
from tests.support.clock import advance, movable, stopped
from tests.support.polling import eventually
from tests.support.scripted import MODERN, entry
from trunkline.upstream.snapshots import Snapshot, load_snapshot, save_snapshot

pytestmark = pytest.mark.anyio


@pytest.fixture
def snapshots(home):
    return home / "trunkline" / "snapshots"


async def test_a_lazy_server_starts_once_to_list_and_then_only_for_a_call(serve, record):
    settings = config(a=entry(lazy=True, record=str(record)))
    async with connect(serve(settings)) as client:
        names = await client.names()
        await ended(*starts(record))
        assert "a__echo" in names and await client.names() == names
    async with connect(serve(settings)) as client:
        assert await client.names() == names
        assert await client.names("prompts") == ["a__greet"]
        assert len(starts(record)) == 1
        pids = await asyncio.gather(*(pid_of(client, "a") for _ in range(10)))
        assert set(pids) == set(starts(record)[1:]) and len(starts(record)) == 2


async def test_an_idle_server_stops_but_not_during_a_call_or_a_subscription(serve, tmp_path):
    gateway = serve(config(a=entry(idle=1)), env=movable(tmp_path))
    async with connect(gateway) as client:
        with stopped(gateway):
            await client.subscribe("a+note://first")
            pid = await pid_of(client, "a")
            advance(gateway, 2)
            assert await pid_of(client, "a") == pid
            waiting = client.spawn(client.report("a__wait", gate="g"))
            await client.report("a__until", event="waiting at g")
            await client.unsubscribe("a+note://first")
            advance(gateway, 2)
            await client.report("a__release", gate="g")
            assert await waiting == "passed g"
            advance(gateway, 2)
            await ended(pid)
            assert "a__echo" in await client.names()
            assert await pid_of(client, "a") != pid


async def test_no_call_is_lost_to_an_idle_stop(gateways, tmp_path):
    gateway = gateways.stdio(config(a=entry(idle=1)), env=movable(tmp_path))
    async with connect(gateway) as client:
        pids = set()
        for number in range(20):
            pids.add(await pid_of(client, "a"))
            advance(gateway, 1)
            # So that the next call meets the stop at another of its steps each time.
            for _ in range(number):
                await client.request("ping")
        assert len(pids) > 1


async def test_a_snapshot_stands_in_for_a_server_that_now_hangs_and_is_then_corrected(gateways, tmp_path):
    gate, catalog = tmp_path / "gate", tmp_path / "catalog.json"
    server, script = (
        entry(catalog=str(catalog)),
        f'until [ -e "{gate}" ]; do sleep 0.05; done; exec "$0" "$@"',
    )
    settings = config(a={"command": "sh", "args": ["-c", script, server["command"], *server["args"]]})
    gate.touch()
    catalog.write_text("{}")
    first = gateways.stdio(settings)
    async with connect(first) as client:
        names = await client.names()
    await snapshots_saved()
    first.stop()
    gate.unlink()
    catalog.write_text(json.dumps({"tools": [{"name": "new", "inputSchema": {"type": "object"}}]}))
    async with connect(gateways.stdio(settings)) as client:
        assert await client.names() == names != []
        waiting = client.spawn(works(client, "a__echo"))
        gate.touch()
        await client.notified("notifications/tools/list_changed")
        assert await waiting and "a__new" in await client.names()


@pytest.mark.parametrize("damage", [b"", b'{"format":1,"listing":{"gre', b"[" * 10**5, b"\xff", None])
async def test_a_damaged_or_newer_snapshot_counts_as_none(gateways, snapshots, record, damage):
    settings = config(a=entry(lazy=True, record=str(record)))
    first = gateways.stdio(settings)
    async with connect(first) as client:
        names = await client.names()
    await snapshots_saved()
    first.stop()
    (file,) = snapshots.iterdir()
    file.write_bytes(file.read_bytes().replace(b'"format":1', b'"format":2') if damage is None else damage)
    async with connect(gateways.stdio(settings)) as client:
        assert await client.names() == names
    assert len(starts(record)) == 2


async def test_a_state_folder_that_cannot_be_written_costs_only_the_snapshot(gateways, tmp_path):
    (tmp_path / "file").touch()
    gateway = gateways.stdio(config(a=entry()), env={"TRUNKLINE_HOME": str(tmp_path / "file")})
    async with connect(gateway) as client:
        assert await works(client, "a__echo")
    gateway.wait_for_log("Cannot save a snapshot.*TRUNKLINE_HOME")


def test_the_oldest_snapshots_make_way(snapshots):
    snapshots.mkdir(parents=True)
    for number in range(2000):
        (snapshots / str(number)).touch()
        os.utime(snapshots / str(number), (number, number))
    save_snapshot("new", Snapshot())
    assert load_snapshot("new") and (snapshots / "1999").exists() and not (snapshots / "0").exists()


async def test_gateways_share_a_state_folder(gateways, snapshots):
    async def use(gateway):
        async with connect(gateway) as client:
            return await client.names(), await pid_of(client, "a")

    started = [gateways.stdio(config(a=entry(lazy=True), b=entry())) for _ in range(4)]
    lists, pids = zip(*await asyncio.gather(*map(use, started)), strict=True)
    assert all(names == lists[0] for names in lists) and len(set(pids)) == 4
    await snapshots_saved(2)
    for gateway in started:
        gateway.stop()
        assert "WARNING" not in gateway.log
    assert [bool(json.loads(file.read_bytes())["listing"]) for file in snapshots.iterdir()] == [True, True]


async def test_each_session_has_its_own_instance_which_ends_with_it(gateways, record):
    gateway = gateways.http(config(a=entry(scope="session", record=str(record))))
    async with connect(gateway) as one, connect(gateway, MODERN) as modern:
        async with connect(gateway) as two:
            assert await one.names() == await two.names()
            assert len(starts(record)) == 1
            first, second, third = [await pid_of(client, "a") for client in (one, two, modern)]
            await one.report("a__add", name="mine")
            await one.notified("notifications/tools/list_changed")
            assert "a__mine" in await one.names() and "a__mine" not in await two.names()
        await ended(second)
        assert await pid_of(one, "a") == first != third


async def test_an_abandoned_session_expires_with_its_instance_but_one_with_a_stream_stays(gateways, tmp_path):
    gateway = gateways.http(config({"sessionIdle": 20}, a=entry(scope="session")), env=movable(tmp_path))
    async with connect(gateway) as listening:
        kept = await pid_of(listening, "a")
        with Wire(gateway) as wire:
            wire.send(wire.request(call("a__inspect")))
            pid = wire.result()["pid"]
            for _ in range(5):
                advance(gateway, 5)
            await ended(pid)
            assert wire.post(call("a__echo"))[0] == 404
        assert await pid_of(listening, "a") == kept


async def test_in_a_full_table_the_longest_idle_session_gives_way(gateways):
    gateway = gateways.http(config({"sessions": 2}, a=entry(scope="session")))
    with Wire(gateway) as first, Wire(gateway) as second:
        second.send(second.request(call("a__inspect")))
        pid = second.result()["pid"]
        assert first.is_well()
        with Wire(gateway) as third:
            assert third.is_well() and first.is_well()
            assert second.post(call("a__echo"))[0] == 404
        await ended(pid)


async def test_instances_past_the_limit_are_refused_by_name_until_one_ends(gateways, record):
    gateway = gateways.http(config({"instances": 2}, a=entry(scope="session", record=str(record))))
    async with connect(gateway) as one, connect(gateway) as late:
        async with connect(gateway) as two:
            assert await works(one, "a__echo") and await works(two, "a__echo")
            with pytest.raises(Failure, match=r"limits\.instances"):
                await late.call("a__echo")
            assert len(starts(record)) == 3 and "a__echo" in await late.names()
        await eventually(lambda: works(late, "a__echo"))
