"""A gateway that runs out of file descriptors says so, leaks none, and works again once it has some."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import httpx
import psutil
import pytest

from tests.robustness.watch import config, failure, logged, works
from tests.support.clients import MODERN, Failure, connect
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.support.scripted import entry
from tests.team.balancer import certify
from tests.team.crew import Team

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits"),
]


@contextmanager
def descriptors(gateway, limit):
    process = psutil.Process(gateway.process.pid)
    before = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (limit, before[1]))
    try:
        yield process
    finally:
        process.rlimit(psutil.RLIMIT_NOFILE, before)


def limit_that_leaves(gateway, free):
    used = set(map(int, os.listdir(f"/proc/{gateway.process.pid}/fd")))
    return [number for number in range(len(used) + free + 1) if number not in used][free]


async def test_a_key_added_meanwhile_works_afterwards_and_so_do_the_others(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry()})
    ada = team.join("ada")
    gateway = gateways.http(team.path)
    async with connect(gateway, MODERN, headers=ada) as client:
        assert await works(client, "a__echo")
        with descriptors(gateway, 3):
            bob = team.join("bob")
            await logged(gateway, "Cannot read the key file")
            with pytest.raises(Failure) as refused:
                await client.call("a__echo")
    for headers in (ada, bob):
        async with connect(gateway, headers=headers) as client:
            assert await works(client, "a__echo")
    # After a 401, a client would throw its key away.
    assert refused.value.status == 503
    await logged(gateway, "limit of 3 file descriptors")


async def test_while_connections_take_every_descriptor_keys_still_change(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(scope="shared")})
    ada, eve = team.join("ada"), team.join("eve")
    gateway = gateways.http(team.path)
    async with (
        connect(gateway, MODERN, headers=ada) as stays,
        connect(gateway, MODERN, headers=eve) as leaves,
    ):
        assert await works(stays, "a__echo") and await works(leaves, "a__echo")
        with descriptors(gateway, 60), ExitStack() as crowd:
            address = "127.0.0.1", httpx.URL(gateway.url).port

            def is_full():
                # The gateway may free a descriptor of its own later on, so the crowd keeps growing.
                crowd.enter_context(socket.create_connection(address))
                return re.search("New connections are turned away.*limit of 60", gateway.log)

            await eventually(is_full)
            team.revoke("eve")

            async def is_refused():
                try:
                    await leaves.call("a__echo")
                except Failure as refusal:
                    return refusal.status == 401

            await eventually(is_refused)
            assert await works(stays, "a__echo")
    async with connect(gateway, headers=ada) as client:
        assert await works(client, "a__echo")
    assert "Traceback" not in gateway.log


async def test_an_edit_saved_meanwhile_is_applied_afterwards(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry()})
    gateway = gateways.http(team.path)
    async with connect(gateway, headers=team.join("ada")) as client:
        assert "a__echo" in await client.names()
        with descriptors(gateway, 3):
            team.change(roles={"dev": {"allow": ["*"], "deny": ["a__echo"]}})
            await logged(gateway, "Keeping the running config")
        await logged(gateway, "Applied the new config")
        assert "a__echo" not in await client.names()


async def test_a_certificate_renewed_meanwhile_is_loaded_afterwards(gateways, tmp_path):
    certify(tmp_path)
    gateway = gateways.http(config() | {"tls": {"cert": "cert.pem", "key": "key.pem"}})
    with descriptors(gateway, 3):
        trust = certify(tmp_path)
        await logged(gateway, "Keeping the certificate")
        # So that a read which fails sees both files as they are left.
        seen = len(gateway.log)
        (tmp_path / "cert.pem").touch()
        await eventually(lambda: "Keeping the certificate" in gateway.log[seen:])
    await logged(gateway, "Loaded the new certificate")
    assert httpx.get(gateway.url.replace("/mcp", "/healthz"), verify=trust).status_code == 200


@pytest.mark.parametrize("free", [1, 3, 5])
async def test_a_start_that_fails_leaks_nothing_and_names_the_limit(gateways, free):
    gateway = gateways.stdio(config(a=entry()))
    async with connect(gateway) as client:
        await client.names()
        pid = (await client.report("a__inspect"))["pid"]
        process = psutil.Process(gateway.process.pid)
        # The control channel opens a moment after the start.
        await eventually(lambda: any(each.laddr for each in process.net_connections("unix")))
        running = process.num_fds()
        # The server's own four come free when it ends.
        with descriptors(gateway, limit := limit_that_leaves(gateway, free) - 4):
            psutil.Process(pid).kill()
            await logged(gateway, "cannot be started")
            assert f"limit of {limit} file descriptors" in await failure(client, "a__echo")
        await eventually(lambda: works(client, "a__echo"))
        await eventually(lambda: process.num_fds() <= running)


async def test_running_out_right_after_the_start_only_delays_the_control_channel(gateways):
    gateway = gateways.http(config())
    with descriptors(gateway, 3):
        await logged(gateway, "New connections are turned away")
    await eventually(lambda: json.loads(trunkline("status", "--json").stdout)["gateways"])


def test_running_out_just_as_the_control_channel_has_opened_ends_nothing():
    script = """
import asyncio, resource
from trunkline.core.control import registrations, serving

async def main():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with serving({}, None):
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        await asyncio.sleep(0)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        await registrations()[0].ask("ping")

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
