"""`status` and `logs`."""

import json
import logging
import stat
import subprocess
import sys

import pytest

from tests.support.clients import connect
from tests.support.gateway import TRUNKLINE, trunkline
from tests.support.polling import eventually
from tests.support.scripted import entry
from trunkline.core.control import registrations
from trunkline.observe.history import History, HistoryReader, history_folder

pytestmark = pytest.mark.anyio

DEAD = {"command": sys.executable, "args": ["-S", "-c", "raise SystemExit('the key has expired')"]}


async def test_status_shows_every_gateway_and_why_a_server_fails(gateways):
    stdio = gateways.stdio({"mcpServers": {"a": entry(exclude=["big"]), "dead": DEAD}})
    http = gateways.http({"mcpServers": {"off": entry(disabled=True)}})
    async with connect(stdio, name="editor") as client:
        await client.names()
        await eventually(lambda: len(registrations()) == 2)
        found = {each["pid"]: each for each in json.loads(trunkline("status", "--json").stdout)["gateways"]}
        text = trunkline("status", "--config", stdio.config_path).stdout
    by_config = {each["config"]: each["servers"] for each in found.values()}
    servers = by_config[str(stdio.config_path)]
    assert (servers["a"]["state"], servers["a"]["error"]) == ("ready", None)
    assert servers["a"]["memory"] > 2**20
    assert "the key has expired" in servers["dead"]["error"]
    assert by_config[str(http.config_path)]["off"]["state"] == "disabled"
    assert all(words in text for words in ("editor", "| the key has expired", 'big is hidden: "exclude"'))
    assert "disabled" not in text


def test_status_notices_an_entry_whose_interpreter_is_gone(home):
    file = home / ".cursor" / "mcp.json"
    file.parent.mkdir()
    file.write_text(json.dumps({"mcpServers": {"a": entry()}}))
    assert trunkline("install", "cursor", "--yes").returncode == 0
    assert "Problem" not in trunkline("status").stdout
    installed = json.loads(file.read_text())
    installed["mcpServers"]["trunkline"]["command"] = str(home / "gone" / "python")
    file.write_text(json.dumps(installed))
    assert "python, which is gone. To mend it, run trunkline install" in trunkline("status").stdout.replace(
        "`", ""
    )
    assert trunkline("install", file, "--yes").returncode == 0
    assert json.loads(trunkline("status", "--json").stdout) == {"gateways": [], "problems": []}


async def test_logs_outlast_the_gateway_with_its_calls_and_without_secrets(gateways):
    servers = {"a": entry(env={"API_TOKEN": "swordfish-1"}), "b": entry()}
    gateway = gateways.stdio({"mcpServers": servers})
    async with connect(gateway) as client:
        await client.call("a__crash", {"stderr": "bad token swordfish-1\x1b[2J\n"})
        await client.report("b__echo", private="argument")
    gateway.process.stdin.close()
    gateway.process.wait()
    everything, of_a = trunkline("logs").stdout, trunkline("logs", "a").stdout
    assert "CALL tools/call b__echo: ok" in everything
    assert "tools/call a__crash: failed" in of_a
    assert "[a] bad token ***\\x1b[2J" in of_a
    assert "b__echo" not in of_a
    for path in (history_folder(), *history_folder().iterdir()):
        assert sys.platform == "win32" or not stat.S_IMODE(path.stat().st_mode) & 0o077
        assert path.is_dir() or not any(word in path.read_text() for word in ("swordfish", "argument"))


def test_logs_tell_why_a_gateway_did_not_start(gateways):
    assert trunkline("serve", "--config", gateways.write({"mcpServers": {"a": {}}})).returncode == 2
    assert "names no server" in trunkline("logs").stdout


async def test_logs_follows_a_gateway_that_starts_later(gateways):
    with subprocess.Popen([*TRUNKLINE, "logs", "a", "--follow"], stdout=subprocess.PIPE, text=True) as logs:
        try:
            async with connect(gateways.stdio({"mcpServers": {"a": entry()}})) as client:
                await client.report("a__echo")
                assert any("a__echo: ok" in line for line in logs.stdout)
        finally:
            logs.kill()


def test_the_history_is_bounded_and_keeps_the_newest():
    for run in range(24):
        history = History()
        for _ in range(100):
            history.handle(logging.makeLogRecord({"msg": f"{run} {'x' * 5000}", "levelname": "INFO"}))
        history.close()
    assert sum(path.stat().st_size for path in history_folder().iterdir()) <= 8 * 2**20
    texts = [entry.text for entry in HistoryReader().read()]
    assert texts[-1].startswith("23 ")
    assert not texts[0].startswith("0 ")


async def test_status_tells_of_an_edit_that_was_rejected(gateways):
    gateway = gateways.http({"mcpServers": {"a": entry()}})
    await eventually(registrations)
    assert "not in force" not in trunkline("status").stdout
    gateway.config_path.write_text('{"mcpServers": {\n"a": }')
    gateway.wait_for_log("Keeping the running config")
    assert f"not in force: {gateway.config_path}: is not valid JSON: line 2" in trunkline("status").stdout
