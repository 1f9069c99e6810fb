"""`add`, `remove`, `enable` and `disable`."""

import json
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.robustness.watch import until_listed
from tests.support.clients import connect
from tests.support.gateway import TRUNKLINE, trunkline
from tests.support.programs import free_port
from tests.support.scripted import command, entry
from trunkline.config.documents import read_document
from trunkline.config.places import client_config, default_config
from trunkline.install.server_edits import editing

pytestmark = pytest.mark.anyio

COMMENTED = """\
// Mine.
{
  "mcpServers": {
    // The first.
    "a": {
      "command": "old", // Why.
      "env": {"OLD": "1"},
      "exclude": ["crash"], /* Never this. */
    },
  },
}
"""


def done(*words, **options):
    result = trunkline(*words, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


async def test_edits_keep_comments_and_reach_a_running_gateway(gateways, tmp_path):
    path = tmp_path / "config.json"
    path.write_text(COMMENTED)
    async with connect(gateways.stdio(path)) as client:
        refused = trunkline("add", "a", "--config", path, "--", *command(), stdin=subprocess.DEVNULL)
        assert (refused.returncode, path.read_text()) == (1, COMMENTED)
        assert "--yes" in refused.stderr
        assert "a (stdio): ready" in done(
            "add", "a", "--yes", "--env", "X=1=2", "--config", path, "--", *command()
        )
        await until_listed(client, "a__echo")
        assert "a__crash" not in await client.names()
        assert read_document(path)["mcpServers"]["a"]["env"] == {"X": "1=2"}
        replaced = path.read_text()
        assert all(note in replaced for note in ("// Mine.", "// The first.", "// Why.", "/* Never this. */"))
        done("disable", "a", "--config", path)
        await until_listed(client, "a__echo", False)
        done("enable", "a", "--config", path)
        assert path.read_text() == replaced
        await until_listed(client, "a__echo")
        done("remove", "a", "--config", path)
        await until_listed(client, "a__echo", False)


def test_a_replaced_server_keeps_only_the_settings_that_still_fit(gateways):
    url, kept = "http://127.0.0.1:9/mcp", {"exclude": ["rm"]}
    oauth = {"oauth": {"clientId": "id", "clientSecret": "secret"}}
    servers = {
        "moved": {"url": "http://127.0.0.1:8/mcp", **oauth, **kept},
        "same": {"url": "http://127.0.0.1:9/sse", **oauth},
        "rest": {"openapi": "api.json", "baseUrl": url},
        "child": entry(singleton=True),
    }
    path = gateways.write({"mcpServers": servers})
    with editing(path) as edited:
        for name in servers:
            edited.put(name, {"url": url})
    assert list(read_document(path)["mcpServers"].values()) == [
        {"url": url, **rest} for rest in (kept, oauth, {}, {})
    ]


def test_edits_made_at_once_all_hold(gateways):
    path = gateways.write({"mcpServers": {name: entry() for name in "abcd"}})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: done("disable", name, "--config", path), "abcd"))
    assert all(each["disabled"] for each in read_document(path)["mcpServers"].values())


def test_the_only_installed_client_is_meant_and_several_are_named():
    client_config("cursor").parent.mkdir(parents=True)
    client_config("cursor").write_text(json.dumps({"mcpServers": {"a": entry()}}))
    done("disable", "a")
    assert read_document(client_config("cursor"))["mcpServers"]["a"]["disabled"]
    client_config("zed").write_text("{}")
    result = trunkline("enable", "a")
    assert result.returncode == 2
    assert "--config cursor or --config zed" in result.stderr


async def test_a_first_server_joins_the_bundled_ones_in_a_running_gateway():
    async with connect([*TRUNKLINE, "serve"]) as client:
        done("add", "a", "--", *command())
        await until_listed(client, "a__echo")
        assert "hello__hello" in await client.names()
    assert list(read_document(default_config())["mcpServers"]) == ["dns", "hello", "counter", "a"]


def test_a_server_that_fails_is_reported_with_its_output_and_a_local_file_is_found_later(tmp_path):
    (tmp_path / "server.py").write_text("raise SystemExit('set the API key')")
    result = trunkline(
        "add", "a", "--config", "new.json", "--", command()[0], "server.py", "--yes", cwd=tmp_path
    )
    assert result.returncode == 1
    assert "set the API key" in result.stdout
    assert read_document(tmp_path / "new.json")["mcpServers"]["a"]["args"] == [
        str(tmp_path / "server.py"),
        "--yes",
    ]


def test_a_clients_own_file_is_edited_in_its_spelling(tmp_path):
    path = tmp_path / ".codex" / "config.toml"
    path.parent.mkdir()
    path.write_text('# Mine.\n[mcp_servers.a]\ncommand = "x" # Why.\n')
    done("disable", "a", "--config", path)
    assert path.read_text() == '# Mine.\n[mcp_servers.a]\ncommand = "x" # Why.\nenabled = false\n'


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["add", "b"], "either --url"),
        (["add", "a"], "either --url"),
        (["add", "b", "--env", "X=1"], "either --url"),
        (["add", "a", "--header", "X: 1"], "takes --env"),
        (["add", "b", "npx", "server"], "goes after --"),
        (["add", "b", "--env", "X", "--", "x"], "NAME=VALUE"),
        (["add", "b", "--url", "example"], "web address"),
        (["add", " ", "--", "x"], "needs a name"),
        (["remove", "b"], "It has a."),
    ],
)
def test_a_mistake_changes_nothing(tmp_path, words, remedy):
    path = tmp_path / "config.json"
    path.write_text(COMMENTED)
    result = trunkline("--config", path, *words)
    assert (result.returncode, path.read_text()) == (2, COMMENTED)
    assert remedy in result.stderr


@pytest.mark.parametrize("file", ["config.json", ".cursor/mcp.json"])
def test_add_makes_a_new_or_a_known_server_a_singleton(home, file):
    path = home / file
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"mcpServers": {"known": entry()}}))
    for name in ("known", "new"):
        done("add", name, "--singleton", "--yes", "--config", path, "--", *command())
        assert read_document(path)["mcpServers"][name]["singleton"] is True
    refused = trunkline("add", "far", "--singleton", "--url", "http://127.0.0.1:1/mcp", "--config", path)
    assert (refused.returncode, "--singleton is for a command" in refused.stderr) == (2, True)


def test_commands_that_read_the_default_config_point_to_an_installed_one():
    client_config("cursor").parent.mkdir(parents=True)
    client_config("cursor").write_text(json.dumps({"mcpServers": {"a": entry()}}))
    assert "add --config cursor" in trunkline("list").stderr
    assert "add --config cursor" in trunkline("call", "a__echo").stderr
    assert trunkline("list", "--config", "cursor").stderr == ""


def test_an_added_command_is_found_under_a_clients_short_path(home, tmp_path):
    (home / ".cursor").mkdir()
    (home / ".cursor" / "mcp.json").write_text(json.dumps({"mcpServers": {"first": entry()}}))
    done("install", "cursor", "--yes")
    program = tmp_path / "bin" / "only-here"
    program.parent.mkdir()
    program.write_text(f"#!/bin/sh\nexec {shlex.join(command())}\n")
    program.chmod(0o755)
    done("add", "a", "--", program.name, env={"PATH": f"{program.parent}:{os.defpath}"})
    done("call", "a__echo", "--config", "cursor", env={"PATH": os.defpath})


def test_uninstall_says_that_a_client_cannot_read_a_token_from_a_file(home):
    (home / ".claude.json").write_text(json.dumps({"mcpServers": {"first": entry()}}))
    (home / "token").write_text("swordfish")
    done("install", "claude-code", "--yes")
    done("add", "a", "--env", "TOKEN=${file:~/token}", "--", *command())
    assert "Claude Code cannot read ${file:…}" in done("uninstall", "claude-code", "--yes")


def test_a_token_is_changed_without_the_command_or_the_url(tmp_path):
    remote = {"url": f"http://127.0.0.1:{free_port()}", "headers": {"authorization": "old", "X": "1"}}
    servers = {"child": entry() | {"env": {"TOKEN": "old", "X": "1"}}, "remote": remote}
    (path := tmp_path / "config.json").write_text(json.dumps({"mcpServers": servers}))
    (folder := tmp_path / "here").mkdir()
    (folder / "token").write_text("new")
    assert "ready" in done("add", "child", "--env", "TOKEN=${file:token}", "--config", path, cwd=folder)
    trunkline("add", "remote", "--header", "Authorization: new", "--config", path)
    servers["child"]["env"]["TOKEN"] = f"${{file:{folder / 'token'}}}"
    remote["headers"]["authorization"] = "new"
    assert read_document(path)["mcpServers"] == servers


def test_a_name_with_a_dot_puts_no_hash_into_its_tools_names(tmp_path):
    done("add", "my.notes", "--config", path := tmp_path / "config.json", "--", *command())
    assert "my_notes__echo " in done("list", "--config", path)
