"""Servers that are missing, silent, slow or unreachable."""

import re

import pytest

from tests.robustness.rogue import rogue
from tests.robustness.watch import config, failure, logged, starts, works
from tests.support.clients import connect
from tests.support.clock import fast_forward, movable, stopped
from tests.support.polling import eventually
from tests.support.programs import free_port
from tests.support.scripted import LEGACY, MODERN, entry

pytestmark = pytest.mark.anyio


async def test_broken_servers_cost_the_others_nothing_and_say_why(serve):
    gateway = serve(
        config(
            good=entry(),
            missing={"command": "no-such-program"},
            dying=rogue("dying"),
            unset=rogue(env={"TOKEN": "${NO_SUCH_VARIABLE}"}),
            away={"url": f"http://127.0.0.1:{free_port()}/mcp"},
        )
    )
    async with connect(gateway) as client:
        assert {name.split("__")[0] for name in await client.names()} == {"good"}
        assert await client.report("good__echo", x=1) == {"x": 1}
        reasons = {
            "missing": "no-such-program",
            "dying": "exited with code 1",
            "unset": "NO_SUCH_VARIABLE",
            "away": "cannot connect",
        }
        for name, reason in reasons.items():
            assert re.search(f'"{name}" failed: .*{reason}', await failure(client, f"{name}__pid"))
            await logged(gateway, f"WARNING {name}: .*{reason}")
        await logged(gateway, "WARNING dying: .*last output.*No licence found")


async def test_a_silent_server_holds_up_the_first_list_for_a_while_and_no_call(gateways, tmp_path):
    gateway = gateways.stdio(config(good=entry(), silent=rogue("silent")), env=movable(tmp_path))
    async with connect(gateway) as client:
        with stopped(gateway):
            listing = client.spawn(client.names())
            assert await client.report("good__echo", x=1) == {"x": 1}
            await logged(gateway, r"rogue \d+ has started")
            assert not listing.done()
            assert "good__echo" in await fast_forward(gateway, listing)
            warning = r"WARNING silent: it has not answered.*rogue \d+ has started"
            await fast_forward(gateway, logged(gateway, warning))
            assert "good__echo" in await client.names()


@pytest.mark.parametrize("habit", ["silent", "listless"])
async def test_the_timeout_covers_a_start_that_never_ends(serve, habit):
    async with connect(serve(config(slow=rogue(habit, timeout=0.5)))) as client:
        # Sooner than a list would give up.
        result = await client.call("slow__pid", timeout=5)
        assert result["isError"] and "timed out after 0.5 s" in result["content"][0]["text"]


async def test_the_first_list_waits_for_a_slow_server(serve):
    async with connect(serve(config(slow=entry(start_delay=2, page_size=3)))) as client:
        assert {"slow__echo", "slow__task_only"} <= set(await client.names())


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_latecomer_is_announced(gateways, tmp_path, revision):
    gate = tmp_path / "gate"
    late = entry()
    script = f'until [ -e "{gate}" ]; do sleep 0.05; done; exec "$0" "$@"'
    late = {"command": "sh", "args": ["-c", script, late["command"], *late["args"]]}
    gateway = gateways.http(config(late=late), env=movable(tmp_path))
    async with connect(gateway, revision) as client:
        await client.watch_lists()
        assert await fast_forward(gateway, client.names(), step=0.25) == []
        gate.touch()
        await client.notified("notifications/tools/list_changed")
        assert "late__echo" in await client.names()


async def test_pages_without_end_are_read_once(serve):
    async with connect(serve(config(a=entry(page_size=4, endless_pages=True), b=entry()))) as client:
        names = await client.names()
        assert [name[3:] for name in names if name[0] == "a"] == [
            name[3:] for name in names if name[0] == "b"
        ]


async def test_a_server_that_dies_of_the_era_probe_is_started_without_it(gateways, record):
    settings = config(old=entry(LEGACY, before_initialize="exit", record=str(record)))
    for total in (2, 3):
        async with connect(gateways.http(settings)) as client:
            assert await works(client, "old__echo")
        assert len(starts(record)) == total


async def test_a_server_that_is_installed_later_starts_by_itself(gateways, tmp_path):
    program, server = tmp_path / "server", entry()
    async with connect(gateways.stdio(config(a={**server, "command": str(program)}))) as client:
        assert await client.names() == []
        program.symlink_to(server["command"])
        await client.notified("notifications/tools/list_changed")
        await eventually(lambda: works(client, "a__echo"))


def test_a_program_that_only_prints_its_usage_is_quoted(gateways):
    gateway = gateways.http(config(a={"command": "sh", "args": ["-c", "echo Usage: tool FILE"]}))
    gateway.wait_for_log("WARNING a: .*last output: . Usage: tool FILE")
