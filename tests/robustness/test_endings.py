"""However the gateway ends, it leaves no process behind."""

import asyncio
import json
import signal
import socket
import subprocess

import psutil
import pytest

from tests.robustness.raw_http import HELLO
from tests.robustness.rogue import rogue
from tests.robustness.watch import config, ended, failure, logged, value
from tests.support.clients import Failure, connect
from tests.support.gateway import TRUNKLINE
from tests.support.polling import eventually
from tests.support.scripted import entry

pytestmark = pytest.mark.anyio


def lines(*messages):
    return b"".join(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n" for message in messages)


async def exit_code(gateway):
    return await asyncio.to_thread(gateway.process.wait, 30)


@pytest.mark.parametrize("ending", ["input", "SIGTERM", "SIGINT", "SIGHUP", "SIGKILL"])
async def test_no_descendant_outlives_the_gateway(gateways, ending):
    gateway = gateways.stdio(config(bad=rogue("stubborn"), frozen=rogue(), silent=rogue("silent")))
    async with connect(gateway) as client:
        await value(client, "bad__breed")
        await value(client, "bad__breed", own_session=True)
        psutil.Process(await value(client, "frozen__pid")).suspend()
        family = [child.pid for child in psutil.Process(gateway.process.pid).children(recursive=True)]
    assert len(family) >= 5
    if ending == "input":
        gateway.process.stdin.close()
    else:
        gateway.process.send_signal(getattr(signal, ending))
    assert await exit_code(gateway) == (-9 if ending == "SIGKILL" else 0)
    await ended(*family)
    assert "Traceback" not in gateway.log


async def test_one_gateways_end_leaves_anothers_servers_alone(gateways):
    first, second = (gateways.stdio(config(a=rogue())) for _ in range(2))
    async with connect(first) as one, connect(second) as two:
        await value(one, "a__pid")
        pid = await value(two, "a__pid")
        family = [child.pid for child in psutil.Process(first.process.pid).children()]
        first.process.kill()
        await ended(*family)
        assert await value(two, "a__pid") == pid


async def test_a_grandchild_gets_time_to_tidy_up(gateways, tmp_path):
    gateway = gateways.stdio(config(a=rogue()))
    async with connect(gateway) as client:
        await value(client, "a__breed", farewell=str(tmp_path / "tidied"))
    gateway.process.terminate()
    await exit_code(gateway)
    assert (tmp_path / "tidied").exists()


async def test_sigterm_lets_calls_finish(serve):
    gateway = serve(config(a=rogue()))
    async with connect(gateway) as client:
        call = client.spawn(value(client, "a__block", seconds=1))
        await logged(gateway, "blocking")
        gateway.process.terminate()
        await ended(await call)
    assert await exit_code(gateway) == 0


async def test_but_only_for_a_bounded_time(serve):
    gateway = serve(config({"drain": 0.3}, a=rogue()))
    async with connect(gateway) as client:
        call = client.spawn(failure(client, "a__block", seconds=600))
        await logged(gateway, "blocking")
        gateway.process.terminate()
        with pytest.raises(Failure, match="shutting down"):
            await call
    assert await exit_code(gateway) == 0


async def test_a_second_signal_does_not_wait(serve):
    gateway = serve(config({"drain": 600}, a=rogue()))
    async with connect(gateway) as client:
        pid = await value(client, "a__pid")
        client.spawn(client.call("a__block", {"seconds": 600}))
        await logged(gateway, "blocking")
        gateway.process.terminate()
        gateway.process.send_signal(signal.SIGINT)
        assert await exit_code(gateway) == 0
        await ended(pid)
    assert "Traceback" not in gateway.log


@pytest.mark.parametrize("source", ["pipe", "file", "socket"])
def test_requests_before_the_end_of_input_are_answered(gateways, tmp_path, source):
    call = {"id": 1, "method": "tools/call", "params": {"name": "a__sleep", "arguments": {"seconds": 0.3}}}
    data = lines(HELLO, call).rstrip()
    command = [*TRUNKLINE, "serve", "--config", gateways.write(config(a=entry()))]
    if source == "pipe":
        output = subprocess.run(command, input=data, capture_output=True, timeout=30, check=True).stdout
    elif source == "file":
        (tmp_path / "in").write_bytes(data)
        with (tmp_path / "in").open() as given, (tmp_path / "out").open("w") as taken:
            subprocess.run(command, stdin=given, stdout=taken, timeout=30, check=True)
        output = (tmp_path / "out").read_bytes()
    else:
        ours, theirs = socket.socketpair()
        with ours, theirs, subprocess.Popen(command, stdin=theirs, stdout=theirs):
            theirs.close()
            ours.sendall(data)
            ours.shutdown(socket.SHUT_WR)
            output = ours.makefile("rb").read()
    replies = [json.loads(line) for line in output.splitlines()]
    assert [reply["id"] for reply in replies] == [0, 1]
    assert replies[1]["result"]["content"][0]["text"] == "done"


async def test_the_gateway_ends_when_nobody_takes_its_output(gateways):
    command = [*TRUNKLINE, "serve", "--config", gateways.write(config(a=entry()))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        process.stdout.close()
        process.stdin.write(lines(HELLO))
        await eventually(lambda: process.poll() is not None)
    assert process.returncode == 0


async def test_children_get_only_the_basics_and_their_own_variables(gateways):
    servers = config(
        plain=rogue(env={"OWN": "1"}), named=rogue(inheritEnv=["WANTED"]), open=rogue(inheritEnv=True)
    )
    given = {"CLOUD_SECRET": "s", "WANTED": "w", "HTTPS_PROXY": "http://proxy.test", "LANG": "C.UTF-8"}
    async with connect(gateways.stdio(servers, env=given)) as client:
        watched = {*given, "OWN", "PATH", "HOME", "TRUNKLINE_HOME"}
        seen = {
            name: watched.intersection(await value(client, f"{name}__environment"))
            for name in servers["mcpServers"]
        }
    basics = {"PATH", "HOME", "LANG", "HTTPS_PROXY"}
    assert seen == {
        "plain": basics | {"OWN"},
        "named": basics | {"WANTED"},
        "open": basics | {"WANTED", "CLOUD_SECRET"},
    }
