"""`install` and `uninstall` as a person runs them, and the entry as a client starts it."""

import json
import os
import shlex
import subprocess

import pytest

from tests.install.stand_in import VARIABLES, install, launched, load, save, scripted, servers_in
from tests.support.gateway import trunkline
from tests.support.programs import need, tools_path
from tests.support.scripted import command, entry
from trunkline.config.clients.formats import CLIENTS

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("client", CLIENTS)
async def test_install_a_call_under_a_bare_path_and_uninstall(client, tmp_path, monkeypatch):
    tool = tmp_path / "only in my shell" / "serve-b"
    tool.parent.mkdir()
    tool.write_text(f"#!/bin/sh\nexec {shlex.join(command())}")
    tool.chmod(0o755)
    if client == "codex":
        a = scripted(client) | {"env_vars": ["SECRET"]}
    else:
        a = scripted(client, SECRET=VARIABLES[client] % "A_TOKEN" if client in VARIABLES else "hunter2")
    b = {"type": "local", "command": ["serve-b"]} if client == "opencode" else {"command": "serve-b"}
    path = save(client, {"a": a, "b": b})
    before = path.read_bytes()
    variables = {"SECRET" if client == "codex" else "A_TOKEN": "hunter2"}

    done = trunkline("install", client, "--yes", env={"PATH": f"{tool.parent}:/usr/bin", **variables})
    assert done.returncode == 0 and done.stdout.count("  ok  ") == 2, done.stdout + done.stderr
    assert "hunter2" not in done.stdout + done.stderr + path.read_text()
    assert list(servers_in(client, path)) == ["trunkline"] and load(path)["theme"] == "dark"
    assert path.read_text().count("my note") == before.count(b"my note")

    monkeypatch.chdir(tool.parent)
    async with launched(client, path, **variables) as connection:
        names = ["SECRET", "TRUNKLINE_ENV_A_TOKEN"]
        seen_by_a, seen_by_b = [await connection.report(f"{name}__inspect", env=names) for name in "ab"]
    assert seen_by_a["env"]["SECRET"] == "hunter2" and seen_by_a["cwd"] == str(tool.parent)
    assert seen_by_b["env"] == dict.fromkeys(names)

    assert trunkline("uninstall", client, "--yes").returncode == 0
    assert path.read_bytes() == before


async def test_inputs_the_workspace_and_an_env_file_work_as_before(tmp_path):
    env = {"KEY": "${input:api-key}", "ROOT": "${workspaceFolder}"}
    servers = {"a": scripted("vscode", **env) | {"envFile": ".env"}, "b": scripted("vscode")}
    path = save("vscode", servers, tmp_path / "site/.vscode/mcp.json", inputs=[{"id": "api-key"}])
    (tmp_path / "site/.env").write_text("FROM_FILE=1")
    assert "later   a" in trunkline("install", path, "--yes").stdout
    assert load(path)["inputs"] == [{"id": "api-key"}]
    async with launched("vscode", path, **{"api-key": "typed", "workspaceFolder": "/w"}) as connection:
        seen = await connection.report("a__inspect", env=["KEY", "ROOT", "FROM_FILE"])
        other = await connection.report("b__inspect", env=["KEY", "TRUNKLINE_INPUT_API_KEY"])
    assert seen["env"] == {"KEY": "typed", "ROOT": "/w", "FROM_FILE": "1"}
    assert set(other["env"].values()) == {None}


@pytest.mark.parametrize("client", ["claude-desktop", "cursor"])
async def test_what_the_client_left_to_the_server_is_still_left_to_it(client):
    script = f'own="${{HEADER}}"; SEEN="${{own}}" exec {shlex.join(command())}'
    path = save(client, {"a": {"command": "sh", "args": ["-c", script], "env": {"HEADER": 'a "b"'}}})
    install(path)
    async with launched(client, path) as connection:
        assert (await connection.report("a__inspect", env=["SEEN"]))["env"] == {"SEEN": 'a "b"'}


async def test_the_first_list_needs_no_server_to_start(tmp_path, monkeypatch):
    script, gate = tmp_path / "serve", tmp_path / "gate"
    script.write_text(f"test -e {gate} && exec {shlex.join(command())}")
    gate.touch()
    path = save("cursor", {"a": {"command": "sh", "args": [str(script)], "lazy": True}})
    trunkline("install", "cursor", "--yes")
    gate.unlink()
    monkeypatch.chdir(tmp_path)
    async with launched("cursor", path) as connection:
        assert "a__echo" in await connection.names()


async def test_the_bridge_reaches_a_teams_gateway(gateways):
    roles = {"dev": {"allow": ["*"]}}
    config = gateways.write(
        {"auth": {"keys": "k.json"}, "roles": roles, "mcpServers": {"a": entry(scope="user")}}
    )
    key = trunkline("key", "add", "ann", "--role", "dev", "--config", config).stdout.strip()
    path = save("claude-desktop", {})
    done = trunkline(
        "install", "Claude Desktop", "--yes", "--url", gateways.http(config).url, env={"TRUNKLINE_KEY": key}
    )
    assert "  ok  " in done.stdout and key not in done.stdout + path.read_text()
    async with launched("claude-desktop", path) as connection:
        assert "pid" in await connection.report("a__inspect")


def test_the_inspector_lists_the_tools_from_the_rewritten_file():
    path = save("claude-desktop", {"a": scripted("claude-desktop"), "b": scripted("claude-desktop")})
    install(path)
    words = [
        need("mcp-inspector"),
        "--cli",
        "--config",
        path,
        "--server",
        "trunkline",
        "--method",
        "tools/list",
    ]
    done = subprocess.run(
        words, env=os.environ | {"PATH": tools_path()}, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    assert {"a__echo", "b__echo"} <= {tool["name"] for tool in json.loads(done.stdout)["tools"]}


def test_without_a_target_the_clients_are_shown(tmp_path):
    assert "No client's config was found" in trunkline("install", cwd=tmp_path).stdout
    save("zed", {"a": {"command": "x"}, "b": {"command": "x"}})
    save("cursor", {}).write_text("{broken")
    install(save("claude-code", {"a": {"command": "x"}}, tmp_path / ".mcp.json"))
    shown = trunkline("install", cwd=tmp_path).stdout
    for part in (
        "Zed: 2 servers",
        "trunkline install zed",
        "not valid JSON",
        "Trunkline only",
        "install .mcp.json",
    ):
        assert part in shown


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("\n", 1), ("", 1)])
def test_it_shows_the_change_and_asks(answer, status):
    path = save("cursor", {"a\x1b[2J": {"command": "no-such-program"}})
    done = trunkline("install", "cursor", input=answer)
    assert done.returncode == status and "a\\x1b[2J" in done.stdout and "\x1b" not in done.stdout
    assert (
        ("trunkline" in servers_in("cursor", path))
        == ("no-such-program was not found" in done.stdout)
        == (not status)
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cusror"], "Did you mean cursor?"),
        (["claude"], "Did you mean claude-desktop or claude-code?"),
        (["emacs"], "The clients are claude-desktop"),
        (["zed"], "no such file"),
        (["zed", "--url", "x"], "web address"),
    ],
)
def test_a_wrong_argument_is_explained(words, message):
    done = trunkline("install", *words)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
