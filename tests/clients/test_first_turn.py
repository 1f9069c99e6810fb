"""What a real client's model has on its first turn, and what idle windows cost, behind `install`."""

import asyncio
import json
import re
import sys
from contextlib import AsyncExitStack

import psutil
import pytest

from tests.clients.rig import Claude, Codex
from tests.support.clients import connect
from tests.support.polling import eventually
from tests.support.programs import need
from trunkline.config.documents import read_document
from trunkline.core.control import registrations

PUBLISHED = ("everything", "filesystem", "memory", "git", "time")
URI = "trunkline://instructions"


def published(client):
    words = {name: [need(f"mcp-server-{name}")] for name in PUBLISHED}
    words["filesystem"].append(str(client.project))
    return {name: client.entry(each) for name, each in words.items()}


def sent(run):
    return json.dumps(run.requests, ensure_ascii=False)


@pytest.mark.parametrize("kind", [Claude, Codex])
def test_a_slow_server_costs_the_first_turn_nothing_and_a_dead_one_is_named(tmp_path, kind):
    client = kind(tmp_path)
    slow, gate = client.server("slow", "get"), tmp_path / "slow"
    # Quick while `install` looks at it, and slower than either client waits from then on.
    slow = client.entry(
        ["sh", "-c", f'[ -e "{gate}" ] && sleep 600; exec "$@"', "-", slow["command"], *slow["args"]]
    )
    dead = client.entry([sys.executable, "-S", "-c", "raise SystemExit('the licence has run out')"])
    client.configure({"quick": client.server("quick", "get"), "slow": slow, "dead": dead})
    client.install()
    gate.touch()
    run = client.run(calls=[])
    assert sorted(run.offered) == ["mcp__trunkline__quick__get", "mcp__trunkline__slow__get"]
    first_turn = json.dumps(run.requests[0])
    assert re.search(r"dead\W+ is failing: [^\"]*the licence has run out", first_turn)


def test_claude_loses_no_servers_instructions(tmp_path):
    claude = Claude(tmp_path)
    manuals = {
        name: f"The {name} rule. " * 100 + f"End of {name}." for name in ("one", "two", "three", "four")
    }
    claude.configure({name: claude.server(name, "get", instructions=text) for name, text in manuals.items()})
    direct = sent(claude.run(calls=[]))
    assert all(text in direct for text in manuals.values())
    claude.install()
    run = claude.run(calls=[("ReadMcpResourceTool", {"server": "trunkline", "uri": URI})])
    first_turn = json.dumps(run.requests[0])
    assert f"Servers: one, two, three, four. Read the resource {URI} before using three, four." in first_turn
    assert [name for name, text in manuals.items() if text in first_turn] == ["one", "two"]
    assert all(text in sent(run) for text in manuals.values())


def test_codex_gets_tool_definitions_of_about_their_direct_size(tmp_path):
    def size(run):
        return int(re.search(r"DEFINITIONS (\d+) END", sent(run))[1])

    codex = Codex(tmp_path)
    codex.configure(
        {
            name: entry | {"required": True, "startup_timeout_sec": 60}
            for name, entry in published(codex).items()
        }
    )
    direct = codex.run(calls=[])
    codex.install()
    behind = codex.run(calls=[])
    print(f"{len(direct.offered)} tools: {size(direct):,} directly, {size(behind):,} behind the gateway")
    assert len(direct.offered) > 40
    assert {name.replace("trunkline__", "") for name in behind.offered} >= set(direct.offered)
    assert size(behind) <= 1.3 * size(direct)
    assert f"Servers: {', '.join(PUBLISHED)}. Read the resource {URI} before using everything" in json.dumps(
        behind.requests[0]
    )


@pytest.mark.anyio
async def test_five_idle_windows_take_under_a_quarter_of_the_memory(tmp_path, monkeypatch):
    async def memory_of_windows(count):
        """Each window starts the entries in the client's file, and lists their tools."""
        entries = (servers := read_document(claude.user_file)["mcpServers"]).values()
        before = set(psutil.Process().children(recursive=True))

        async def open_one(entry):
            client = await stack.enter_async_context(connect([entry["command"], *entry["args"]]))
            return len(await client.names())

        async with AsyncExitStack() as stack:
            tools = sum(await asyncio.gather(*(open_one(entry) for _ in range(count) for entry in entries)))
            # Opening its control channel is the last that a gateway does after its first replies.
            await eventually(lambda: len(registrations()) == count * ("trunkline" in servers))
            started = set(psutil.Process().children(recursive=True)) - before
            return tools // count, sum(each.memory_info().rss for each in started)

    claude = Claude(tmp_path)
    monkeypatch.delenv("TRUNKLINE_HOME")
    monkeypatch.setenv("PATH", claude.env["PATH"])
    monkeypatch.chdir(claude.project)
    claude.configure(published(claude))
    direct_tools, direct = await memory_of_windows(5)
    claude.install()
    tools, behind = await memory_of_windows(5)
    print(f"Five windows: {direct >> 20} MB directly, {behind >> 20} MB behind the gateway")
    assert tools == direct_tools
    assert behind < direct / 4
