"""Saving the config while the gateway runs."""

import json

import pytest

from tests.robustness.rogue import rogue
from tests.robustness.watch import (
    config,
    descendants,
    ended,
    failure,
    is_running,
    logged,
    pid_of,
    value,
    works,
)
from tests.support import naive_server
from tests.support.clients import Failure, connect
from tests.support.polling import eventually
from tests.support.scripted import LEGACY, MODERN, entry

pytestmark = pytest.mark.anyio
CHANGED = "notifications/tools/list_changed"


def in_place(path, text):
    path.write_text(text)


def by_rename(path, text):
    path.with_suffix(".tmp").write_text(text)
    path.with_suffix(".tmp").replace(path)


def by_backup(path, text):
    path.rename(path.with_suffix(".bak"))
    path.write_text(text)


def by_new_link(path, text):
    target = path.with_suffix(f".{len(text)}")
    target.write_text(text)
    path.with_suffix(".tmp").symlink_to(target)
    path.with_suffix(".tmp").replace(path)


async def save(gateway, settings, how=by_rename):
    applied = gateway.log.count("Applied the new config")
    how(gateway.config_path, json.dumps(settings))
    await eventually(lambda: gateway.log.count("Applied the new config") > applied)


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_every_way_of_saving_applies_and_is_announced(serve, revision):
    servers = {"kept": entry()}
    gateway = serve(config(**servers))
    async with connect(gateway, revision) as client:
        await client.watch_lists()
        pid = await pid_of(client, "kept")
        for how in (in_place, by_rename, by_backup, by_new_link, by_new_link):
            client.notifications.clear()
            servers[name := f"s{len(servers)}"] = entry()
            await save(gateway, config(**servers), how)
            await client.notified(CHANGED)
            assert f"{name}__echo" in await client.names()
        assert await pid_of(client, "kept") == pid


@pytest.mark.parametrize("after", [{"a": entry(label="new")}, {"a": entry(disabled=True)}, {}])
async def test_a_changed_server_ends_after_its_calls(serve, after, tmp_path):
    gateway = serve(config(a=naive_server.entry(tmp_path)))
    async with connect(gateway) as client:
        waiting = client.spawn(client.report("a__read", gate="go"))
        await eventually((tmp_path / "at go").exists)
        [old] = descendants(gateway, naive_server.__file__)
        await save(gateway, config(**after))
        if after and not after["a"].get("disabled"):
            assert (await client.report("a__inspect"))["label"] == "new"
        else:
            assert await client.names() == []
            with pytest.raises(Failure, match="Unknown tool"):
                await client.call("a__echo")
        assert is_running(old)
        (tmp_path / "go").touch()
        assert await waiting == {}
        await ended(old)


async def test_a_broken_file_is_reported_and_the_running_config_stays(serve):
    gateway = serve(config(a=entry()))
    async with connect(gateway) as client:
        pid = await pid_of(client, "a")
        broken = {
            '{"mcpServers": {': "not valid JSON",
            "": "is empty",
            json.dumps(config(a=entry(exlude=["echo"]))): "exlude",
            None: "no such file",
        }
        for text, reason in broken.items():
            gateway.config_path.unlink() if text is None else gateway.config_path.write_text(text)
            await logged(gateway, f"ERROR Keeping the running config.*{reason}")
            assert await pid_of(client, "a") == pid
        await save(gateway, config(a=entry(), b=entry()))
        assert await works(client, "b__echo") and await pid_of(client, "a") == pid


async def test_a_call_that_waits_for_a_start_goes_to_the_corrected_server(serve):
    gateway = serve(config(a=rogue("silent")))
    async with connect(gateway) as client:
        waiting = client.spawn(client.report("a__echo", x=1))
        await save(gateway, config(a=entry()))
        assert await waiting == {"x": 1}


async def test_a_list_that_waits_for_a_start_shows_the_corrected_server(gateways):
    gateway = gateways.stdio(config(a=rogue("silent")))
    async with connect(gateway) as client:
        waiting = client.spawn(client.names())
        await save(gateway, config(a=entry(start_delay=0.5)))
        assert "a__echo" in await waiting


async def test_subscriptions_move_to_the_new_instance(serve):
    gateway = serve(config(a=entry()))
    async with connect(gateway) as client:
        await client.subscribe("a+note://first")
        await save(gateway, config(a=entry(label="new")))
        await client.report("a__until", watched="note://first")
        await client.report("a__touch", uri="note://first")
        assert await client.notified("notifications/resources/updated")


async def test_new_limits_apply_without_a_restart(serve):
    gateway = serve(config(a=entry()))
    async with connect(gateway) as client:
        pid = await pid_of(client, "a")
        await save(gateway, config({"callsPerUser": 1}, a=entry()))
        assert await pid_of(client, "a") == pid
        client.spawn(client.call("a__progress", {"steps": 1, "gate": "g"}, meta={"progressToken": 1}))
        await client.notified("notifications/progress")
        with pytest.raises(Failure, match="callsPerUser"):
            await client.call("a__echo")


async def test_new_limits_reach_a_server_that_is_running(gateways):
    gateway = gateways.http(config({"messageMegabytes": 1, "hungAfter": 600}, a=rogue(timeout=600)))
    async with connect(gateway) as client:
        pid = await value(client, "a__pid")
        assert "limits.messageMegabytes" in await failure(client, "a__huge", megabytes=2)
        await save(gateway, config({"messageMegabytes": 4, "hungAfter": 0.5}, a=rogue(timeout=600)))
        assert len(await value(client, "a__huge", megabytes=2)) == 2 * 2**20
        assert await value(client, "a__pid") == pid

        stuck = client.spawn(client.call("a__block", {"seconds": 600}))
        await logged(gateway, "blocking")
        stuck.cancel()
        await ended(pid)
