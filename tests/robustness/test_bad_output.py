"""Children that write what they should not, or stop reading."""

import asyncio
import json
import os
import subprocess
from contextlib import suppress

import pytest

from tests.robustness.rogue import rogue
from tests.robustness.watch import config, failure, logged, peak_megabytes, value, works
from tests.support.clients import MODERN, Failure, connect, text_of
from tests.support.gateway import TRUNKLINE
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.scripted import LEGACY, entry

pytestmark = pytest.mark.anyio


async def test_junk_is_skipped_and_logged(serve):
    gateway = serve(config(bad=rogue()))
    async with connect(gateway) as client:
        pid = await value(client, "bad__pid")
        assert await value(client, "bad__junk") is None
        assert await value(client, "bad__pid") == pid
    for junk in ("Listening on port 3000", "a JSON log", "not UTF-8"):
        await logged(gateway, f"WARNING bad: skipped .*{junk}")


async def test_a_doubled_reply_reaches_the_client_once(gateways):
    gateway = gateways.stdio(config(bad=rogue()))
    gateway.send({"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}})
    gateway.receive()
    for id, tool in enumerate(["twice", "pid"], 1):
        gateway.send({"id": id, "method": "tools/call", "params": {"name": f"bad__{tool}", "arguments": {}}})
        assert gateway.receive()["id"] == id


async def test_an_unreadable_reply_fails_only_its_call_and_takes_no_memory(serve):
    gateway = serve(config({"messageMegabytes": 1}, bad=rogue()))
    async with connect(gateway) as client:
        pid, before = await value(client, "bad__pid"), peak_megabytes(gateway)
        assert "nested too deeply" in await failure(client, "bad__nested")
        assert "limits.messageMegabytes" in await failure(client, "bad__huge", megabytes=200)
        assert 'neither "result" nor "error"' in await failure(client, "bad__undefined")
        assert await value(client, "bad__pid") == pid
        assert peak_megabytes(gateway) < before + 30


@pytest.mark.parametrize("kind", ["stderr", "text", "json", "logs"])
async def test_a_flood_blocks_nothing(gateways, kind):
    gateway = gateways.http(config(bad=rogue(), good=entry()))
    async with connect(gateway, MODERN) as client:
        await client.names()
        before = peak_megabytes(gateway)
        await value(client, "bad__flood", kind=kind)
        async with asyncio.timeout(30):
            for number in range(100):
                assert await client.report("good__echo", n=number) == {"n": number}
            assert await value(client, "bad__pid")
        assert peak_megabytes(gateway) < before + 30


async def test_a_reply_behind_a_flood_arrives_though_the_process_has_exited(gateways):
    async with connect(gateways.http(config(bad=rogue())), MODERN) as client:
        assert await value(client, "bad__last_words", notes=10_000) == "goodbye"


def test_a_log_that_nobody_reads_blocks_nothing(gateways):
    def ask(id, method, **params):
        process.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + "\n"
        )
        process.stdin.flush()
        return json.loads(process.stdout.readline())

    unread, full = os.pipe()
    os.set_blocking(full, False)
    os.write(full, b"x" * 2**20)
    os.set_blocking(full, True)
    command = [*TRUNKLINE, "serve", "--config", gateways.write(config(bad=rogue()))]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=full, text=True
    ) as process:
        ask(0, "initialize", protocolVersion="2025-11-25")
        ask(1, "tools/call", name="bad__flood", arguments={"kind": "stderr"})
        assert "result" in ask(2, "tools/call", name="bad__block", arguments={"seconds": 0.5})
    assert process.returncode == 0
    os.close(unread)
    os.close(full)


async def test_calls_to_a_child_that_stopped_reading_take_no_lasting_memory(serve):
    gateway = serve(config(bad=rogue(timeout=0.3), good=entry()))
    async with connect(gateway) as client:
        await eventually(lambda: works(client, "bad__pid"))
        await client.call("bad__go_deaf")
        before = peak_megabytes(gateway)
        for _ in range(12):
            texts = await asyncio.gather(*(failure(client, "bad__pid", x="x" * 2**20) for _ in range(10)))
            assert all("timed out" in text for text in texts)
        assert peak_megabytes(gateway) < before + 70
        assert await client.report("good__echo", x=1) == {"x": 1}


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
@pytest.mark.parametrize("tool", ["a__reply", "a__unknown", "gone__echo"])
async def test_calls_that_fail_take_no_lasting_memory(serve, revision, tool):
    async def fail():
        with suppress(Failure):
            assert (await client.call(tool, arguments))["isError"]

    arguments = {"error": {"code": 1, "message": "No", "data": "x" * 2**21}}
    gateway = serve(config(a=entry(), gone={"url": f"http://127.0.0.1:{free_port()}/mcp"}))
    async with connect(gateway, revision) as client:
        await client.names()
        await fail()
        before = peak_megabytes(gateway)
        for _ in range(15):
            await fail()
        assert peak_megabytes(gateway) < before + 15


async def test_without_a_timeout_such_calls_are_refused_once_enough_wait(gateways):
    async with connect(gateways.stdio(config(bad=rogue()))) as client:
        await value(client, "bad__go_deaf")
        waiting = []
        while not any(call.done() for call in waiting):
            assert len(waiting) < 100
            waiting.append(client.spawn(client.call("bad__pid", {"x": "x" * 2**20})))
            await asyncio.wait(waiting, timeout=0.05, return_when=asyncio.FIRST_COMPLETED)
        assert "stopped reading" in text_of(next(call for call in waiting if call.done()).result())


async def test_answers_to_a_child_that_only_asks_take_bounded_memory(gateways):
    gateway = gateways.http(config(bad=rogue(), good=entry()))
    async with connect(gateway) as client:
        await client.names()
        before = peak_megabytes(gateway)
        await value(client, "bad__go_deaf", flood="pings")
        await client.report("good__sleep", seconds=3)
        assert peak_megabytes(gateway) < before + 45
