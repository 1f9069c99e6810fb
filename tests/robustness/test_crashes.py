"""Servers that crash or hang, and calls that take too long."""

import os
import signal
from itertools import pairwise

import pytest

from tests.robustness.rogue import rogue
from tests.robustness.watch import calls, config, ended, failure, is_running, logged, pid_of, value, works
from tests.support.clients import connect
from tests.support.clock import advance, movable, stopped
from tests.support.polling import eventually
from tests.support.scripted import LEGACY, MODERN, command, entry, listening

pytestmark = pytest.mark.anyio
eras = pytest.mark.parametrize("revision", [LEGACY, MODERN])


async def test_a_call_does_not_start_over_when_its_server_ends_during_a_question(gateways, record):
    async def crash_and_answer(*_):
        if len(client.questions) == 1:
            await failure(client, "a__crash")
        return {"action": "decline"}

    gateway = gateways.stdio(config(a=entry(MODERN, record=str(record))))
    async with connect(gateway, LEGACY, answer=crash_and_answer) as client:
        assert "exited with code 1" in await failure(client, "a__ask")
    assert len(calls(record, "ask")) == len(client.questions) == 1


@eras
async def test_a_crash_fails_calls_in_flight_and_the_next_call_waits_for_the_restart(serve, revision, record):
    gateway = serve(config(a=entry(revision, record=str(record), start_delay=0.3), b=entry()))
    async with connect(gateway) as client:
        first, other = await pid_of(client, "a"), await pid_of(client, "b")
        waiting = client.spawn(failure(client, "a__wait"))
        await client.report("a__until", event="waiting at never")

        told = await failure(client, "a__crash", code=7, stderr="Out of cheese")
        assert told == await waiting == 'The server "a" failed: its process exited with code 7.'
        assert "a__echo" in await client.names()
        assert await pid_of(client, "a") != first
        assert await pid_of(client, "b") == other
        assert len(calls(record, "wait")) == len(calls(record, "crash")) == 1
        await logged(gateway, "WARNING a: .*code 7.*Out of cheese")


async def test_a_second_crash_fails_calls_fast_until_the_pause_is_over(serve, tmp_path):
    gateway = serve(config(a=entry()), env=movable(tmp_path))
    async with connect(gateway) as client:
        with stopped(gateway):
            await failure(client, "a__crash")
            await failure(client, "a__crash", code=2)
            assert "exited with code 2" in await failure(client, "a__echo")
            assert "a__echo" in await client.names()
            advance(gateway, 1)
            assert await works(client, "a__echo")


async def test_pauses_grow_and_differ_between_servers(gateways, tmp_path):
    def times(name):
        path = tmp_path / name
        return [float(line) for line in path.read_text().split()] if path.exists() else []

    script = 'date +%s.%N >> "$0"; exit 1'
    servers = {
        name: {"command": "sh", "args": ["-c", script, str(tmp_path / name)], "protocol": "legacy"}
        for name in "abcdef"
    }
    gateways.http(config(**servers))
    await eventually(lambda: all(len(times(name)) >= 5 for name in servers))
    pauses = [[after - before for before, after in pairwise(times(name))] for name in servers]
    assert all(each[1] > 0.37 and each[2] > 0.75 and each[3] > 1.5 for each in pauses)
    assert max(each[3] for each in pauses) - min(each[3] for each in pauses) > 0.05


@eras
async def test_subscriptions_are_restored(serve, revision):
    async with connect(serve(config(a=entry(revision)))) as client:
        await client.subscribe("a+note://first")
        await failure(client, "a__crash")
        await client.report("a__touch", uri="note://first")
        assert (await client.notified("notifications/resources/updated"))["uri"] == "a+note://first"


async def test_the_log_level_is_restored(serve, record):
    async with connect(serve(config(a=entry(LEGACY, record=str(record))))) as client:
        await client.names()
        await client.set_log_level("error")
        await failure(client, "a__crash")
        pid = await pid_of(client, "a")
        (line,) = [
            line for line in record.read_text().splitlines() if "setLevel" in line and f"{pid}," in line
        ]
        assert '"level": "error"' in line


@pytest.mark.parametrize(
    ("tool", "arguments", "reason"),
    [
        ("half", {}, "exited with code 3"),
        ("close", {"fd": 1}, "closed its"),
        ("close", {"fd": 0}, "closed its"),
    ],
)
async def test_other_ways_to_die(gateways, tool, arguments, reason):
    async with connect(gateways.stdio(config(bad=rogue()))) as client:
        pid = await value(client, "bad__pid")
        waiting = client.spawn(failure(client, f"bad__{tool}", **arguments))
        if arguments.get("fd") == 0:
            # A closed input only shows when something is written to it.
            await eventually(lambda: not os.path.exists(f"/proc/{pid}/fd/0"))
            await client.call("bad__pid")
        text = await waiting
        assert reason in text or "cannot be read" in text
        await ended(pid)
        assert await value(client, "bad__pid") != pid


async def test_a_crash_is_seen_though_a_grandchild_holds_the_pipes(gateways):
    async with connect(gateways.stdio(config(bad=rogue()))) as client:
        grandchild = await value(client, "bad__breed")
        assert await failure(client, "bad__half")
        await ended(grandchild)
        assert await value(client, "bad__pid")


async def test_a_child_on_http_is_restarted(gateways):
    program, *args = command(transport="http", port="${PORT}")
    child = {"command": program, "args": args, "url": "http://127.0.0.1:${PORT}/mcp"}
    gateway = gateways.stdio(config(a=child))
    async with connect(gateway) as client:
        pid = await pid_of(client, "a")
        await failure(client, "a__crash")
        await logged(gateway, "its process exited")
        assert await pid_of(client, "a") != pid


@eras
async def test_a_frozen_process_is_replaced_while_idle(gateways, revision):
    gateway = gateways.http(config({"hungAfter": 1}, a=entry(revision)))
    async with connect(gateway) as client:
        pid = await pid_of(client, "a")
        os.kill(pid, signal.SIGSTOP)
        await ended(pid)
        assert await pid_of(client, "a") != pid
        await logged(gateway, "WARNING a: it left a ping unanswered for 1 s")


@pytest.mark.parametrize("chatter", [False, True])
async def test_neither_steady_calls_nor_its_own_logs_keep_a_hung_process_in_place(
    gateways, tmp_path, chatter
):
    def is_replaced_after_one_more_call():
        client.spawn(client.call("bad__pid"))
        advance(gateway, 0.1)
        return not is_running(pid)

    gateway = gateways.http(config({"hungAfter": 1}, bad=rogue(timeout=1)), env=movable(tmp_path))
    async with connect(gateway) as client:
        with stopped(gateway):
            pid = await value(client, "bad__go_deaf", chatter=chatter)
            await eventually(is_replaced_after_one_more_call)


async def test_a_server_that_is_busy_with_a_long_call_is_left_alone(serve):
    async with connect(serve(config({"hungAfter": 0.5}, busy=rogue()))) as client:
        pid = await value(client, "busy__block", seconds=3)
        assert await value(client, "busy__pid") == pid


@eras
@pytest.mark.parametrize("transport", ["stdio", "http", "json", "sse"])
async def test_a_timeout_cancels_at_the_server_and_progress_puts_it_off(gateways, revision, transport):
    if (transport, revision) == ("sse", MODERN):
        revision = "2024-11-05"
    with listening("http" if transport == "stdio" else transport, revision) as url:
        server = entry(revision) if transport == "stdio" else {"url": url}
        gateway = gateways.http(config(a={**server, "timeout": 1.5}))
        await logged(gateway, "a: ready")
        async with connect(gateway) as client:
            await client.names()
            slow = client.call("a__progress", {"steps": 8, "pause": 0.3}, meta={"progressToken": 1})
            slow = client.spawn(slow)
            assert "timed out after 1.5 s (`timeout`)" in await failure(client, "a__wait")
            await client.report("a__until", event="cancelled at never")
            assert not (await slow).get("isError")
