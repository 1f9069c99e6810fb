"""Both fronts, children on stdio and HTTP, crashes, reloads and endings."""

import asyncio
import json
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pytest

from tests.robustness.raw_http import HELLO
from tests.robustness.watch import config, ended, failure, pid_of, works
from tests.support.clients import LEGACY, MODERN, connect
from tests.support.gateway import DEADLINE, TRUNKLINE
from tests.support.polling import eventually
from tests.support.scripted import entry, listening
from tests.windows.shims import busy_shim

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("era", [LEGACY, MODERN])
async def test_calls_reach_children_and_remote_servers(serve, era):
    text = "line\r\nend\n\x1a é中😀" * 20_000
    with listening("http") as url:
        async with connect(serve(config(near=entry(LEGACY), far={"url": url})), era) as client:
            for name in ("near", "far"):
                assert await client.report(f"{name}__echo", text=text) == {"text": text}
            assert (await client.report("near__ask"))["answer"]["content"] == {"name": "Ada"}


async def test_bundled_servers_run_as_children_on_stdio_and_on_http(gateways):
    on_http = {
        "command": sys.executable,
        "args": ["-m", "trunkline_backends", "hello", "--http", "${PORT}"],
        "url": "http://127.0.0.1:${PORT}/mcp",
    }
    async with connect(gateways.stdio(config(a={"bundled": "hello"}, b=on_http))) as client:
        for name in "ab":
            assert "Ada" in str(await client.report(f"{name}__hello", name="Ada"))


async def test_a_crash_is_told_and_the_server_starts_again(gateways):
    gateway = gateways.stdio(config(a=entry(), b=entry()))
    async with connect(gateway) as client:
        before = [await pid_of(client, name) for name in "ab"]
        assert "exited with code 7" in await failure(client, "a__crash", code=7, stderr="out of cheese")
        await eventually(lambda: works(client, "a__echo"))
        assert await pid_of(client, "a") != before[0] and await pid_of(client, "b") == before[1]
    gateway.wait_for_log("out of cheese")
    assert "Traceback" not in gateway.log


async def test_a_reload_starts_only_what_is_new(gateways):
    gateway = gateways.stdio(config(a=entry()))
    async with connect(gateway) as client:
        pid = await pid_of(client, "a")
        gateway.config_path.write_text(json.dumps(config(a=entry(), b=entry())), "utf-8-sig")
        await client.notified("notifications/tools/list_changed")
        assert await pid_of(client, "b") != pid == await pid_of(client, "a")


@pytest.mark.parametrize("ending", ["removed", "crashed", "end of input", "gateway killed"])
async def test_a_servers_whole_tree_ends(gateways, tmp_path, ending):
    gateway = gateways.stdio(config(a={"command": str(busy_shim(tmp_path / "serve.cmd"))}, b=entry()))
    async with connect(gateway) as client:
        pids, other = (await client.report("a__linger"))["pids"], await pid_of(client, "b")
        if ending == "removed":
            gateway.config_path.write_text(json.dumps(config(b=entry())))
        elif ending == "crashed":
            await failure(client, "a__exit")
        elif ending == "end of input":
            gateway.process.stdin.close()
            assert await asyncio.to_thread(gateway.process.wait, DEADLINE) == 0
        else:
            gateway.process.kill()
        await ended(*pids)
        if ending in ("removed", "crashed"):
            assert await pid_of(client, "b") == other
    assert "Traceback" not in gateway.log


async def test_a_gateway_killed_while_it_starts_servers_leaves_none(gateways, tmp_path):
    shim = str(busy_shim(tmp_path / "serve.cmd"))
    gateway = gateways.stdio(config(**{f"s{number}": {"command": shim} for number in range(30)}))
    process = psutil.Process(gateway.process.pid)
    await eventually(lambda: len(process.children()) >= 3)
    gateway.process.kill()
    gateway.process.wait()
    await eventually(lambda: process.pid not in [each.info["ppid"] for each in psutil.process_iter(["ppid"])])


def reset_connections(url):
    for _ in range(300):
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("HH", 1, 0))


async def test_the_listener_survives_clients_that_reset(gateways):
    gateway = gateways.http(config(a=entry()))
    reset_connections(gateway.url)
    async with connect(gateway) as client:
        assert await client.report("a__echo", x=1) == {"x": 1}
    assert "Traceback" not in gateway.log


async def test_so_does_a_bundled_servers():
    command = [TRUNKLINE[0], "-m", "trunkline_backends", "hello", "--http", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stderr.readline().split()[-1]
            threading.Thread(target=server.stderr.read, daemon=True).start()
            async with connect(url) as client:
                reset_connections(url)
            async with connect(url) as client:
                assert "hello" in await client.names()
        finally:
            server.kill()


def test_a_client_may_write_everything_before_it_reads(gateways):
    params = {"name": "a__echo", "arguments": {"text": "x" * 50_000}}
    calls = [HELLO, *({"id": id, "method": "tools/call", "params": params} for id in range(1, 41))]
    command = [*TRUNKLINE, "serve", "--config", gateways.write(config(a=entry()))]

    def converse(process):
        for number, call in enumerate(calls):
            process.stdin.write(json.dumps({"jsonrpc": "2.0", **call}).encode() + b"\n")
            process.stdin.flush()
            if number == 1:
                # Now the server is up, so that replies come while the other calls are being written.
                first = [process.stdout.readline(), process.stdout.readline()]
        process.stdin.close()
        return [*first, *(process.stdout.readline() for _ in calls[2:])]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as process, ThreadPoolExecutor() as pool:
        try:
            replies = [json.loads(line) for line in pool.submit(converse, process).result(DEADLINE)]
        finally:
            process.kill()
    assert sorted(reply["id"] for reply in replies if "result" in reply) == list(range(41))
