"""What moves, what stays, and what comes back."""

import json
import os
import shutil
import stat
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.install.stand_in import behind, edit, install, load, save, servers_in, uninstall
from tests.support.gateway import DEADLINE, TRUNKLINE, trunkline
from tests.support.programs import missing, need
from trunkline.config.errors import ConfigError
from trunkline.config.load import load_config
from trunkline.config.places import client_config, state_dir
from trunkline.install.installing import plan_install
from trunkline.install.targets import Target
from trunkline.util.files import write_atomically

X, Y = {"command": "x"}, {"command": "y"}
LOCAL = {"type": "local", "command": ["x"]}
URL = "https://mcp.example.com/mcp"


def test_permissions_and_links_stay_and_secrets_are_private(tmp_path):
    real = save("cursor", {"a": X | {"env": {"TOKEN": "hunter2"}}}, tmp_path / "dotfiles/mcp.json")
    real.chmod(0o664)
    link = tmp_path / "link.json"
    link.symlink_to(real)
    install(link)
    assert link.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o664
    assert "hunter2" not in real.read_text()
    written = [file for file in state_dir().rglob("*") if file.is_file()]
    assert len(written) == 3 and {stat.S_IMODE(file.stat().st_mode) for file in written} == {0o600}


def test_a_bom_is_not_written_but_comes_back():
    path = save("claude-desktop", {"a": X})
    before = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    path.write_bytes(before)
    install(path)
    assert path.read_bytes().startswith(b"{\r\n")
    uninstall(path)
    assert path.read_bytes() == before


def test_a_second_run_changes_nothing_and_a_later_one_adds():
    path = save("cursor", {"a": X})
    install(path)
    assert not install(path).writes
    edit(
        path,
        lambda d: d["mcpServers"].update(a=Y, b=Y) or d["mcpServers"]["trunkline"]["env"].update(MINE="1"),
    )
    plan = install(path)
    assert {name: server.command for name, server in behind(plan).items()} == {"a": "y", "b": "y"}
    assert "replaces" in plan.moves["a"][0]
    assert list(servers_in("cursor", path)) == ["trunkline"]
    assert servers_in("cursor", path)["trunkline"]["env"]["MINE"] == "1"
    uninstall(path)
    assert servers_in("cursor", path) == {"a": Y, "b": Y}


def test_a_file_that_was_known_by_its_shape_is_still_known(tmp_path):
    path = save("gemini", {"a": X | {"trust": True}}, tmp_path / "any.json")
    install(path)
    assert not install(path).writes
    edit(path, lambda d: d["mcpServers"].update(b=X | {"timeout": 5000, "trust": True}))
    assert behind(install(path))["b"].timeout == 5


def test_each_file_gets_only_its_own_servers(tmp_path):
    project = save("cursor", {"c": X}, tmp_path / "site/.cursor/mcp.json")
    plans = [install(path) for path in (save("cursor", {"a": X}), save("zed", {"b": X}), project)]
    assert [list(behind(plan)) for plan in plans] == [["a"], ["b"], ["c"]]
    assert list(load_config("zed").servers) == ["b"]
    # Under the same name it would hide the user's entry in this project.
    assert list(servers_in("cursor", project)) == ["trunkline2"]


def test_a_copied_file_gets_a_config_of_its_own(tmp_path):
    first = install(save("cursor", {"a": X}, tmp_path / "one/.cursor/mcp.json"))
    copy = shutil.copytree(tmp_path / "one", tmp_path / "two") / ".cursor/mcp.json"
    edit(copy, lambda d: d["mcpServers"].update(b=Y))
    second = install(copy)
    assert (list(behind(first)), list(behind(second))) == (["a"], ["a", "b"])
    assert servers_in("cursor", copy)["trunkline"]["args"][-1] == str(second.config)


def test_a_config_that_someone_wrote_is_not_taken_over():
    write_atomically(client_config("zed"), b'{"mcpServers": {"mine": {"command": "x"}}}')
    assert list(behind(install(save("zed", {"a": X})))) == ["a"]
    assert list(load_config("zed").servers) == ["mine"]


def test_a_run_that_was_cut_short_can_be_repeated():
    path = save("cursor", {"a": X})
    before = path.read_bytes()
    install(path)
    path.write_bytes(before)
    assert list(behind(install(path))) == ["a"]
    uninstall(path)
    assert path.read_bytes() == before


def test_a_file_that_changes_while_the_question_waits_is_not_overwritten():
    path = save("cursor", {"a": X})
    plan = plan_install(Target(path))
    save("cursor", {"a": X, "b": Y})
    with pytest.raises(ConfigError, match="changed in the meantime"):
        plan.apply()
    assert list(servers_in("cursor", path)) == ["a", "b"] and not plan.config.exists()


def test_a_python_in_a_cache_is_refused(tmp_path):
    venv.create(folder := tmp_path / "cache" / "archive-v0" / "abc", symlinks=os.name != "nt")
    (tmp_path / "cache" / "CACHEDIR.TAG").touch()
    places = sysconfig.get_paths("venv", {"base": folder})
    # It borrows this environment's packages.
    Path(places["purelib"], "own.pth").write_text(
        f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    )
    path = save("cursor", {"a": X})
    before = path.read_bytes()
    command = [Path(places["scripts"], "python"), "-m", "trunkline", "install", "cursor", "--yes"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert "running from a cache" in done.stderr and path.read_bytes() == before


def test_restrictions_and_patience_are_carried_over():
    servers = {"a": X | {"excludeTools": ["rm"], "timeout": 900_000, "trust": True}, "b": X}
    path = save("gemini", servers, mcp={"allowed": ["a"]}, tools={"exclude": ["mcp_a_mv"]})
    plan = install(path)
    a, b = behind(plan).values()
    assert (a.exclude, a.timeout, a.disabled, b.disabled) == (("rm", "mv"), 900, False, True)
    assert servers_in("gemini", path)["trunkline"]["trust"] is True
    assert load(path)["mcp"]["allowed"] == ["a", "trunkline"]
    assert servers_in("gemini", path)["trunkline"]["timeout"] == 900_000
    assert not install(path).writes
    edit(path, lambda d: d.update(theme="light"))
    uninstall(path)
    assert (load(path)["mcp"]["allowed"], servers_in("gemini", path)) == (["a"], servers)


def test_a_gateway_that_the_client_would_deny_gets_no_server():
    plan = install(save("gemini", {"a": X}, mcp={"excluded": ["trunkline"]}))
    assert "would deny" in plan.stays["a"] and not plan.writes


@pytest.mark.parametrize(
    ("client", "entry", "settings", "reason"),
    [
        ("vscode", X | {"sandboxEnabled": True}, {}, "sandbox"),
        ("vscode", {"url": "unix:///tmp/s"}, {}, "socket file"),
        ("zed", {"settings": {}}, {}, "only Zed can start it"),
        (
            "zed",
            X,
            {"agent": {"profiles": {"p": {"context_servers": {"s": {"tools": {"t": False}}}}}}},
            "profile",
        ),
        ("codex", X | {"default_tools_approval_mode": "prompt"}, {}, "one entry has one for all"),
        ("codex", X, {"profiles": {"p": {"mcp_servers": {"s": {"enabled": False}}}}}, 'profile "p"'),
        ("gemini", X | {"trust": True}, {}, "one entry has one for all"),
        ("gemini", X, {"tools": {"allowed": ["mcp_s_*"]}}, "cannot be written exactly"),
        ("claude-code", {"type": "http", "url": URL, "headersHelper": "x"}, {}, "signs in"),
        ("claude-code", X, {"projects": {"/p": {"disabledMcpServers": ["s"]}}}, "the project /p"),
        ("opencode", LOCAL, {"permission": {"*": "ask", "t*": "allow"}}, 'allows "t*"'),
        ("cursor", X | {"tools": ["read"]}, {}, "may be a filter"),
        ("cline", X | {"disbled": True}, {}, 'Write "disabled"'),
        ("vscode", X | {"args": ["${input:a-b}", "${input:a_b}"]}, {}, "rename that input"),
    ],
)
def test_a_server_that_cannot_move_safely_stays_with_the_reason(client, entry, settings, reason):
    path = save(client, {"s": entry, "t": LOCAL if client == "opencode" else X}, **settings)
    plan = install(path)
    assert reason in plan.stays["s"]
    assert list(behind(plan)) == ["t"]
    assert servers_in(client, path)["s"] == entry


def test_a_gateway_on_the_clients_own_file_does_not_move_behind_itself():
    path = save("cursor", {})
    save("cursor", {"a": X, "hub": {"command": "trunkline", "args": ["serve", "--config", str(path)]}})
    plan = install(path)
    assert list(behind(plan)) == ["a"] and "without end" in plan.stays["hub"]


def test_a_file_with_trunklines_own_rules_is_refused():
    with pytest.raises(ConfigError, match='has "defaults", so it is a Trunkline config'):
        install(save("cursor", {"a": X}, defaults={"exclude": ["rm"]}))


def test_later_edits_to_the_clients_file_survive_with_the_comments():
    path = save("zed", {})
    path.write_text(
        '{\n  "context_servers": {\n    "a": {"command": "x" /* mine */},\n    "b": {"command": "x"}\n  }\n}'
    )
    install(path)
    path.write_text(path.read_text().replace('"trunkline":', '"b": {"command": "y"}, // new\n"trunkline":'))
    assert 'as "b-2"' in uninstall(path).moves["b"][0]
    assert servers_in("zed", path) == {"b": Y, "a": X, "b-2": X}
    assert "/* mine */" in path.read_text() and "// new" in path.read_text()


def test_later_edits_to_trunklines_config_go_back_in_the_clients_spelling():
    path = save("opencode", {"a": LOCAL | {"oauth": False}, "b": LOCAL, "c": LOCAL})

    def change(config):
        servers = config["mcpServers"]
        servers["a"].update(env={"K": "${T}"}, timeout=2, exclude=["rm"])
        servers["b"].update(lazy=True)
        servers["d"] = {"url": URL, "disabled": True}
        del servers["c"]

    edit(install(path).config, change)
    plan = uninstall(path)
    assert servers_in("opencode", path) == {
        "a": LOCAL | {"environment": {"K": "{env:T}"}, "timeout": 2000, "oauth": False},
        "b": LOCAL,
        "d": {"type": "remote", "url": URL, "enabled": False},
    }
    assert 'cannot apply its "exclude"' in plan.moves["a"][-1] and "removed" in plan.stays["c"]


def test_no_entry_goes_back_that_the_client_cannot_run():
    path = save("claude-desktop", {"a": X, "b": X})
    changes = {"a": {"url": URL}, "b": X | {"env": {"K": "${T}"}}, "c": {"url": URL}, "d": X | {"url": URL}}
    edit(install(path).config, lambda config: config["mcpServers"].update(changes))
    plan = uninstall(path)
    assert list(servers_in("claude-desktop", path)) == ["a", "b"]
    assert servers_in("claude-desktop", path)["a"] == X and "as it was before" in plan.moves["a"][0]
    assert "write those values out" in plan.moves["b"][-1]
    assert "no remote server" in plan.stays["c"] and "over HTTP" in plan.stays["d"]


def test_uninstall_says_what_a_client_cannot_take_over():
    path = save("cursor", {"a": X, "b": X})
    rest = {"openapi": "api.json"}
    changes = {"a": rest, "b": X | {"confirm": ["rm"], "pin": True}, "c": rest}
    edit(install(path).config, lambda config: config["mcpServers"].update(changes))
    plan = uninstall(path)
    assert servers_in("cursor", path) == {"a": X, "b": X}
    assert "OpenAPI" in plan.moves["a"][0] and "OpenAPI" in plan.stays["c"]
    assert '"confirm", "pin", so that protection ends' in plan.moves["b"][0]


@pytest.mark.parametrize("lost", ["installs", "clients"])
def test_the_servers_come_back_when_either_of_trunklines_files_is_gone(lost):
    servers = {"a": {"command": "x", "args": ["${literal}"], "env_vars": ["A"], "disabled_tools": ["rm"]}}
    path = save("codex", servers)
    install(path)
    shutil.rmtree(state_dir() / lost)
    uninstall(path)
    assert servers_in("codex", path) == servers


@pytest.mark.parametrize(
    ("client", "entry"),
    [
        (
            "claude-code",
            {"type": "http", "url": URL, "headers": {"Authorization": "Bearer ${TRUNKLINE_KEY}"}},
        ),
        ("gemini", {"httpUrl": URL, "headers": {"Authorization": "Bearer ${TRUNKLINE_KEY}"}}),
        ("windsurf", {"serverUrl": URL, "headers": {"Authorization": "Bearer ${env:TRUNKLINE_KEY}"}}),
        (
            "opencode",
            {"type": "remote", "url": URL, "headers": {"Authorization": "Bearer {env:TRUNKLINE_KEY}"}},
        ),
        ("codex", {"url": URL, "bearer_token_env_var": "TRUNKLINE_KEY"}),
    ],
)
def test_a_teams_gateway_is_added_beside_the_servers(client, entry, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_KEY", "hunter2")
    path = save(client, {"a": X})
    before = path.read_bytes()
    install(path, "https://old.example.com")
    install(path, "https://mcp.example.com/")
    assert servers_in(client, path) == {"a": X, "trunkline": entry}
    with pytest.raises(ConfigError, match="uninstall"):
        install(path)
    uninstall(path)
    assert path.read_bytes() == before


def test_a_file_that_was_made_for_the_entry_goes_with_it():
    path = save("vscode", {})
    path.unlink()
    install(path, URL)
    assert load(path) == {"servers": {"trunkline": {"type": "http", "url": URL}}}
    uninstall(path)
    assert not path.exists()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("file", "text"),
    [
        (
            ".codex/config.toml",
            'model = "old"\n\n# Work.\n[mcp_servers.a]\ncommand = "x"\n\n# Play.\n[mcp_servers.b]\n'
            'command = "y"\n\n[tui]\nx = 1\n',
        ),
        (
            ".config/zed/settings.json",
            '{\n\t"context_servers": {\n\t\t// Work.\n\t\t"a": {"command": "x"}, // Why.\n'
            '\t\t"extension": {"settings": {}},\n\t\t"b": {"command": "y"}\n\t},\n\t"theme": "old"\n}\n',
        ),
        (
            ".gemini/settings.json",
            '{\n  "theme": "old",\n  "mcp": {\n    "allowed": [\n      "a"\n    ]\n  },\n'
            '  "mcpServers": {\n    // Work.\n    "a": {"command": "x"}\n  }\n}\n',
        ),
    ],
    ids=["codex", "zed", "gemini"],
)
def test_servers_return_to_their_places_after_the_client_has_written_to_its_file(home, file, text, newline):
    (path := home / file).parent.mkdir(parents=True)
    path.write_bytes(before := text.replace("\n", newline).encode())
    install(path)
    path.write_bytes(path.read_bytes().replace(b'"old"', b'"new"'))
    uninstall(path)
    assert path.read_bytes() == before.replace(b'"old"', b'"new"')


@pytest.mark.parametrize("names", ["as", "sa", "asb"])
@pytest.mark.parametrize("later", [{}, {"s": None}, {"new": {"command": "z"}}, {"s": {"command": 5, "x": 1}}])
def test_strict_json_stays_strict_whatever_became_of_the_neighbours(home, names, later):
    servers = {name: {"command": 5 if name == "s" else name} for name in names}
    (path := home / ".claude.json").write_text(json.dumps({"mcpServers": servers}, indent=2))
    assert list(install(path).stays) == ["s"]
    now = {name: each for name, each in (json.loads(path.read_text())["mcpServers"] | later).items() if each}
    path.write_text(json.dumps({"mcpServers": now, "numStartups": 2}, indent=2))
    uninstall(path)
    assert json.loads(path.read_text())["mcpServers"] == {
        n: each for n, each in (servers | later).items() if each
    }


def test_a_server_that_was_taken_back_by_hand_stays_at_uninstall():
    path = save("cursor", {"a": X, "b": Y})
    edit(install(path).config, lambda d: d["mcpServers"].pop("a"))
    edit(path, lambda d: d["mcpServers"].update(a=X))
    assert not uninstall(path).stays
    assert servers_in("cursor", path) == {"a": X, "b": Y}


def test_a_disabled_server_that_is_added_again_is_enabled():
    path = save("cursor", {"a": X})
    edit(install(path).config, lambda d: d["mcpServers"]["a"].update(disabled=True))
    edit(path, lambda d: d["mcpServers"].update(a=X))
    assert not behind(install(path))["a"].disabled


def test_the_config_of_a_deleted_project_can_be_uninstalled(tmp_path):
    config = install(path := save("cursor", {"a": X}, tmp_path / "app/.cursor/mcp.json")).config
    shutil.rmtree(tmp_path / "app")
    assert "backups have it" in trunkline("uninstall", path, "--yes").stdout
    assert not config.exists() and not (tmp_path / "app").exists()


@pytest.mark.parametrize("locked", ["mcp.json", "."])
def test_a_read_only_file_or_folder_is_refused_before_the_question(locked):
    path = save("cursor", {"a": X})
    (path.parent / locked).chmod(0o555)
    done = without_privileges("install", "cursor")
    (path.parent / locked).chmod(0o755)
    assert "read-only" in done.stderr and "Go ahead" not in done.stdout
    assert not client_config("cursor").exists()


def test_a_rule_in_a_read_only_file_holds_its_server_back(home):
    (home / ".claude").mkdir()
    (settings := home / ".claude/settings.json").write_text('{"permissions": {"allow": ["mcp__a"]}}')
    settings.chmod(0o444)
    path = save("claude-code", {"a": X, "b": Y})
    assert "that file is read-only" in without_privileges("install", "claude-code", "--yes").stdout
    assert list(servers_in("claude-code", path)) == ["a", "trunkline"]


def without_privileges(*words):
    """Root may write anything, but not from a user namespace of its own."""
    start = [need("unshare"), "--user"] if os.geteuid() == 0 else []
    if start and subprocess.run([*start, "true"], check=False).returncode:
        missing("An `unshare` that may make user namespaces")
    return subprocess.run(
        [*start, *TRUNKLINE, *words], input="", capture_output=True, text=True, timeout=DEADLINE, check=False
    )
