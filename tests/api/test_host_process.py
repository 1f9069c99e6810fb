"""What an embedded gateway does to the processes of its host, on stock asyncio and on every system."""

import asyncio
import json
import os
import subprocess
import sys

import psutil
import pytest

import trunkline
from tests.robustness.rogue import rogue
from tests.robustness.watch import config, ended, is_running
from tests.support.loop_turns import loop_turns
from tests.support.polling import eventually
from tests.support.scripted import entry

pytestmark = pytest.mark.anyio
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux marks descendants")

HOST = """
import asyncio, json, subprocess, sys, trunkline

async def main():
    async with trunkline.Gateway(json.loads(sys.argv[1])) as gateway, gateway.connect() as session:
        server = (await session.call_tool("a__inspect"))["structuredContent"]["pid"]
        own = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(120)"])
        print(server, own.pid, flush=True)
        await session.call_tool("a__sleep", {"seconds": 120})

asyncio.run(main())
"""
LINGERING = (
    "import runpy, sys, time; del sys.argv[0]; runpy.run_path(sys.argv[0], None, '__main__'); time.sleep(120)"
)


async def value(session, name, **arguments):
    return (await session.call_tool(name, arguments))["structuredContent"]["value"]


async def test_a_killed_host_loses_its_servers_and_keeps_its_own_children():
    server = entry()
    server["args"][1:1] = ["-c", LINGERING]
    command = [sys.executable, "-c", HOST, json.dumps(config(a=server))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as host:
        try:
            served, own = map(int, host.stdout.readline().split())
            family = [child.pid for child in psutil.Process(host.pid).children() if child.pid != own]
        finally:
            host.kill()
    await ended(served, *family)
    assert is_running(own)
    psutil.Process(own).kill()


@on_linux
async def test_the_host_keeps_its_limits_and_descriptors():
    def state():
        with open("/proc/self/limits") as limits:
            return limits.read(), len(os.listdir("/proc/self/fd"))

    limits, descriptors = state()
    async with trunkline.Gateway(config(a=rogue("stubborn"))) as gateway, gateway.connect() as session:
        server = await value(session, "a__pid")
        assert state()[0] == limits
    assert not is_running(server)
    await eventually(lambda: state()[1] <= descriptors)


@on_linux
async def test_a_descendant_that_left_the_group_ends_with_its_own_server_only():
    async with trunkline.Gateway(config(a=rogue(), b=rogue())) as gateway, gateway.connect() as session:
        of_a, of_b = [await value(session, f"{name}__breed", own_session=True) for name in "ab"]
        psutil.Process(await value(session, "a__pid")).kill()
        await ended(of_a)
        assert is_running(of_b)
    await ended(of_b)


@on_linux
async def test_starting_500_servers_does_not_hold_the_loop():
    """A turn of the loop is measured in the CPU time of its thread, which a busy machine does not stretch."""
    import resource

    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 4096:
        pytest.skip("needs 4,096 descriptors")
    wanted = {"ppid": os.getpid(), "name": "sleep"}
    servers = {f"s{number}": {"command": "sleep", "args": ["120"]} for number in range(500)}

    def sleepers():
        found = [each.pid for each in psutil.process_iter(["ppid", "name"]) if each.info == wanted]
        return len(found) == 500 and found

    async with trunkline.Gateway(config(**servers)), loop_turns() as turns:
        started = await eventually(lambda: asyncio.to_thread(sleepers), 120)
    assert max(turns) < 0.5
    await ended(*started)
