"""`install CLIENT --config NAME`, `--url`, and options that cannot be followed."""

import json
import shlex

import pytest

from tests.install.stand_in import behind, edit, install, launched, save, scripted, servers_in, uninstall
from tests.support.gateway import trunkline
from tests.support.programs import free_port
from tests.support.scripted import entry
from trunkline.config.errors import ConfigError
from trunkline.config.load import chosen_config, load_config

pytestmark = pytest.mark.anyio

X, Y = {"command": "x"}, {"command": "y"}


@pytest.mark.parametrize("leaves_first", ["cursor", "zed"])
def test_two_clients_share_a_list_and_each_gets_its_own_back(leaves_first):
    paths = {"cursor": save("cursor", {"a": X, "both": X}), "zed": save("zed", {"b": Y, "both": X, "a": Y})}
    before = {path: path.read_bytes() for path in paths.values()}
    config = install(paths["cursor"]).config
    assert list(install(paths["zed"], shared=config).stays) == ["a"]
    assert list(load_config("cursor").servers) == ["a", "both", "b"]
    assert not install(paths["zed"]).writes and not install(paths["zed"], shared=config).writes
    uninstall(paths.pop(leaves_first))
    assert (
        list(load_config(str(config)).servers) == ["a", "both", "b"][: 3 if leaves_first == "cursor" else 2]
    )
    uninstall(*paths.values())
    assert not config.exists()
    assert {path: path.read_bytes() for path in before} == before


async def test_each_client_keeps_its_own_rules_and_name_length(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    claude = save("claude-code", {"a": scripted("claude-code")})
    edit(install(claude).config, lambda d: d["mcpServers"]["a"].update(rename={"inspect": "x" * 60}))
    gemini = save("gemini", {}, tools={"exclude": ["mcp_a_echo"]})
    assert trunkline("install", "gemini", "--config", "claude-code", "--yes").returncode == 0
    async with launched("claude-code", claude) as one, launched("gemini", gemini) as other:
        assert {"a__echo", "a__" + "x" * 60} <= set(await one.names())
        assert "a__echo" not in await other.names() and max(map(len, await other.names())) == 49


def test_joining_approves_no_server_that_gemini_had_not_allowed():
    config = install(save("cursor", {"a": X, "b": X})).config
    install(save("gemini", {"c": X}, mcp={"allowed": ["b", "c"]}), shared=config)
    done = trunkline("check", "--no-start", "--json", "--config", config, env={"TRUNKLINE_CLIENT": "gemini"})
    assert [name for name, facts in json.loads(done.stdout)["servers"].items() if facts["disabled"]] == ["a"]


def test_a_config_that_was_written_by_hand_outlasts_its_clients(tmp_path):
    config = tmp_path / "mine.json"
    config.write_text('{\n  // mine\n  "mcpServers": {\n    "a": {"command": "x"}\n  }\n}\n')
    before, path = config.read_bytes(), save("cursor", {"b": Y})
    install(path, shared=config)
    assert list(load_config(str(config)).servers) == ["a", "b"]
    uninstall(path)
    assert (config.read_bytes(), servers_in("cursor", path)) == (before, {"b": Y})


def test_a_teams_gateway_and_its_key_are_tried_first(gateways):
    servers = {"a": entry(scope="user")}
    config = gateways.write(
        {"auth": {"keys": "k.json"}, "roles": {"dev": {"allow": ["*"]}}, "mcpServers": servers}
    )
    key = trunkline("key", "add", "ann", "--role", "dev", "--config", config).stdout.strip()
    url, path = gateways.http(config).url, save("cursor", {})
    for address, given, problem in (
        (f"http://127.0.0.1:{free_port()}", key, "cannot be reached"),
        (url, "tlk_wrong", "refuses the key"),
        (url, "", "asks for a key"),
        (url.replace("/mcp", "/nothing"), key, "does not answer as an MCP server"),
    ):
        done = trunkline("install", "cursor", "--yes", "--url", address, env={"TRUNKLINE_KEY": given})
        assert done.returncode and problem in done.stderr and not servers_in("cursor", path)
    done = trunkline("install", "cursor", "--yes", "--url", url, env={"TRUNKLINE_KEY": key})
    assert "Done" in done.stdout and json.dumps(url) in path.read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--url", "http://127.0.0.1:1"], "--url: needs a client"),
        (["--config", "cursor"], "--config: needs a client"),
        (["zed", "--config", "cursor", "--url", "http://127.0.0.1:1"], "Give one"),
        (["zed", "--config", "nobody"], "no such file"),
    ],
)
def test_no_option_is_ignored(words, message):
    done = trunkline("install", *words)
    assert done.returncode == 2 and message in done.stderr


def test_the_same_command_in_another_folder_is_another_server(tmp_path):
    first = install(save("cursor", {"a": {"command": "x", "cwd": str(tmp_path)}}))
    path = save("gemini", {"a": {"command": "x", "cwd": str(tmp_path.parent)}})
    assert "has a different" in install(path, shared=first.config).stays["a"]


def test_a_joined_client_is_shown_with_its_own_rules_and_gets_its_own_longer_names(
    home, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config = install(save("gemini", {"a": X})).config
    install(save("claude-code", {}, permissions={"deny": ["mcp__a"]}), shared=config)
    first, second = load_config("gemini"), load_config("claude-code")
    assert (first.max_name_length, first.servers["a"].disabled) == (49, False)
    assert (second.max_name_length, second.servers["a"].disabled) == (112, True)
    edit(config, lambda d: d.update(maxNameLength=40))
    assert load_config("claude-code").max_name_length == 40


def test_the_only_installed_client_may_have_joined_a_config_and_a_deleted_project_does_not_count(tmp_path):
    (config := tmp_path / "mine.json").write_text('{"mcpServers": {"a": {"command": "x"}}}')
    install(save("cursor", {}), shared=config)
    install(gone := save("vscode", {"b": Y}, tmp_path / "gone/.vscode/mcp.json"))
    with pytest.raises(ConfigError, match="several clients"):
        chosen_config(None)
    gone.unlink()
    assert chosen_config(None) == config


def test_a_client_without_servers_is_told_how_to_get_an_entry():
    path = save("cursor", {})
    advice = trunkline("install", "cursor", "--yes").stdout.splitlines()[-1]
    trunkline("add", "a", "--", "no-such-program")
    assert trunkline(*shlex.split(advice)[1:], "--yes").returncode == 0
    assert list(servers_in("cursor", path)) == ["trunkline"]


def test_add_tells_when_a_client_that_joined_will_not_get_the_server():
    config = install(save("cursor", {"a": X | {"disabled": True}})).config
    install(save("gemini", {"b": Y | {"trust": True}}), shared=config)
    assert "approves all its tools in advance" in trunkline("add", "c", "--", "no-such-program").stderr


def test_a_client_that_cannot_ask_for_an_input_does_not_hand_over_its_name():
    config = install(save("vscode", {"a": X | {"env": {"TOKEN": "${input:token}"}}})).config
    plan = install(path := save("zed", {}), shared=config)
    assert "input" not in path.read_text() and '"a" needs ${input:token}' in plan.warnings[0]


def test_a_server_that_was_added_beside_a_bridge_is_not_lost():
    path = save("claude-desktop", {})
    edit(install(path, "http://127.0.0.1:1/mcp").config, lambda d: d["mcpServers"].update(a=X))
    assert list(behind(install(path, "http://127.0.0.1:2/mcp"))) == ["team", "a"]
    uninstall(path)
    assert servers_in("claude-desktop", path) == {"a": X | {"args": []}}
