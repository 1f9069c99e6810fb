"""Lists that stand in for servers that do not run: the shipped ones, and snapshots as they age."""

import asyncio
import json
import os
import time
from contextlib import AsyncExitStack

import pytest

from tests.desktop.bundled_lists import live_lists
from tests.robustness.watch import descendants
from tests.support import scripted
from tests.support.clients import LEGACY, MODERN, connect
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.support.scripted import entry
from trunkline.config.bundled import default_document
from trunkline.config.places import state_dir
from trunkline.upstream.snapshots import SHIPPED

pytestmark = pytest.mark.anyio


async def test_the_lists_that_ship_are_what_the_servers_say():
    shipped = {path.stem: json.loads(path.read_bytes()) for path in SHIPPED.iterdir()}
    live = {name: json.loads(content) for name, content in (await live_lists()).items()}
    assert shipped == live, "run python -m tests.desktop.bundled_lists"


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_the_very_first_start_lists_the_bundled_servers_without_starting_one(gateways, revision):
    gateway = gateways.stdio(default_document())
    async with connect(gateway, revision) as client:
        tools = await client.list()
        assert {tool["name"].split("__")[0] for tool in tools} == {"dns", "hello", "counter"}
        assert not descendants(gateway, "trunkline_backends")
        assert "Ada" in str(await client.report("hello__hello", name="Ada"))
        assert await client.list() == tools
        assert not client.received("notifications/tools/list_changed")


async def test_one_gateway_renews_a_snapshot_that_is_over_a_day_old(gateways):
    path = gateways.write({"mcpServers": {"a": entry(lazy=True)}})
    trunkline("check", "--config", path)
    (snapshot,) = (state_dir() / "snapshots").iterdir()
    snapshot.write_text(snapshot.read_text().replace('"echo"', '"bygone"'))
    os.utime(snapshot, (time.time() - 25 * 3600,) * 2)
    windows = [gateways.stdio(path) for _ in range(3)]
    async with AsyncExitStack() as stack:
        await asyncio.gather(*(stack.enter_async_context(connect(window)) for window in windows))
        await eventually(lambda: '"echo"' in snapshot.read_text())
        await eventually(lambda: not any(descendants(window, scripted.__file__) for window in windows))
    for window in windows:
        window.stop()
    assert sum(window.log.count("a: ready") for window in windows) == 1
    assert time.time() - snapshot.stat().st_mtime < 3600
