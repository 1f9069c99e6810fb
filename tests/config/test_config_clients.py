"""Each client's spellings."""

import json
from fnmatch import fnmatchcase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trunkline.config.clients.rules import tools_matched
from trunkline.config.errors import ConfigError
from trunkline.config.launch.prepare import prepare
from trunkline.util.files import write_atomically

URL = "https://mcp.example.com/mcp"
X = {"command": "x"}


def under(key, entry, **rest):
    return {key: {"s": entry}, **rest}


def plain(entry, **rest):
    return under("mcpServers", entry, **rest)


LOCAL = {"type": "local", "command": ["x"]}
CASES = {
    "untyped URL": ("a.json", plain({"url": URL}), {"transport": "http", "timeout": None}),
    "seconds by default": ("a.json", plain(X | {"timeout": 5000}), {"timeout": 5000}),
    "zero timeout": ("a.json", plain(X | {"timeout": 0}), {"timeout": None}),
    "command and URL": ("a.json", plain(X | {"url": URL}), {"transport": "http", "command": "x"}),
    "values that are not text": (
        ".cursor/mcp.json",
        plain(X | {"args": [80], "env": {"N": 2, "R": 0.5, "B": False, "U": None, "E": ""}}),
        {"args": ("80",), "env": {"N": "2", "R": "0.5", "B": "false", "E": ""}},
    ),
    "Claude Code by place": (".mcp.json", plain(X | {"timeout": 5000}), {"timeout": 5}),
    "Claude Code plugin": ("a.json", {"s": {"type": "streamable-http", "url": URL}}, {"transport": "http"}),
    "VS Code": ("a.json", under("servers", {"type": "sse", "url": URL}, inputs=[]), {"transport": "sse"}),
    "VS Code settings": ("a.json", {"mcp": under("servers", X | {"timeout": 9})}, {"timeout": 9}),
    "Cline untyped": ("cline_mcp_settings.json", plain({"url": URL}), {"transport": "sse"}),
    "Cline nested": (
        "cline_mcp_settings.json",
        plain({"transport": {"type": "streamableHttp", "url": URL}, "timeout": 90, "autoApprove": ["a"]}),
        {"transport": "http", "url": URL, "timeout": 90, "include": None},
    ),
    "Windsurf": (
        "a.json",
        plain({"serverUrl": URL, "disabledTools": ["a"]}),
        {"url": URL, "exclude": ("a",)},
    ),
    "Zed": (
        "a.json",
        under("context_servers", {"command": {"path": "x", "args": ["a"], "env": None}, "enabled": False}),
        {"command": "x", "args": ("a",), "disabled": True},
    ),
    "Zed denial": (
        "a.json",
        under("context_servers", X, agent={"tool_permissions": {"tools": {"mcp:s:rm": {"default": "deny"}}}}),
        {"exclude": ("rm",)},
    ),
    "Codex child": (
        "a.toml",
        '[mcp_servers.s]\ncommand = "x"\nenv_vars = ["A"]\ntool_timeout_sec = 7\nenabled_tools = []',
        {"inherit_env": ("A",), "timeout": 7, "include": ()},
    ),
    "Codex remote": (
        "a.toml",
        f'\ufeff[mcp_servers.s]\nurl = "{URL}"\nbearer_token_env_var = "T"\n'
        'http_headers = {A = "1"}\nenv_http_headers = {B = "V"}',
        {"headers": {"A": "1", "B": "${env:V}", "Authorization": "Bearer ${env:T}"}},
    ),
    "Gemini by place": (
        ".gemini/settings.json",
        plain(X | {"args": ["$A", "${B}"], "timeout": "20000"}),
        {"args": ("${A}", "${B}"), "timeout": 20},
    ),
    "Gemini by shape": (
        "a.json",
        plain({"httpUrl": URL, "timeout": 1500, "includeTools": ["a"], "excludeTools": ["b"]}),
        {"url": URL, "timeout": 1.5, "include": ("a",), "exclude": ("b",)},
    ),
    "a dollar elsewhere is text": ("a.json", plain(X | {"args": ["$A"]}), {"args": ("$A",)}),
    "Gemini excluded": ("a.json", plain(X, mcp={"excluded": ["s"]}), {"disabled": True}),
    "Gemini not allowed": ("a.json", plain(X, mcp={"allowed": ["t"]}), {"disabled": True}),
    "Gemini tools": (
        ".gemini/settings.json",
        plain(X, tools={"exclude": ["mcp_s_a", "mcp_t_b"]}),
        {"exclude": ("a",)},
    ),
    "OpenCode": (
        "a.json",
        under(
            "mcp", {"type": "local", "command": ["x", "{env:A}"], "environment": {"B": "1"}, "timeout": 8000}
        ),
        {"command": "x", "args": ("${env:A}",), "env": {"B": "1"}, "timeout": 8},
    ),
    "OpenCode 2": ("a.json", {"mcp": under("servers", LOCAL | {"timeout": 8000})}, {"timeout": 8}),
    "OpenCode globs": (
        "a.json",
        under("mcp", LOCAL, tools={"s_rm*": False, "t_*": False}, permission={"*": "allow", "s_mv": "deny"}),
        {"exclude": ("rm*", "mv"), "disabled": False},
    ),
    "OpenCode exceptions": (
        "a.json",
        under("mcp", LOCAL, tools={"s*": False, "s_read": True}),
        {"include": ("read",), "disabled": False},
    ),
}


@pytest.mark.parametrize(("name", "content", "expected"), CASES.values(), ids=CASES)
def test_a_spelling(read, name, content, expected):
    server = read(content, name).servers["s"]
    assert {field: getattr(server, field) for field in expected} == expected


def test_claude_codes_rules_are_read_from_its_settings(read, home, tmp_path):
    write_atomically(
        home / ".claude/settings.json", b'{"permissions": {"deny": ["mcp__a_b__rm", "mcp__c", "Bash"]}}'
    )
    write_atomically(tmp_path / ".claude/settings.local.json", b'{"disabledMcpjsonServers": ["d"]}')
    servers = read({"mcpServers": dict.fromkeys(["a.b", "c", "d", "e"], X)}, ".mcp.json").servers
    assert [(s.exclude, s.disabled) for s in servers.values()] == [
        (("rm",), False),
        ((), True),
        ((), True),
        ((), False),
    ]


def test_claude_codes_project_servers_hold_only_in_their_folder(read, tmp_path, monkeypatch):
    projects = {str(tmp_path): {"mcpServers": {"here": X}, "disabledMcpServers": ["s"]}, "/else": plain(X)}
    monkeypatch.chdir(tmp_path)
    servers = read(plain(X, projects=projects), "home/.claude.json").servers
    assert {name: server.disabled for name, server in servers.items()} == {"s": True, "here": False}


def test_claude_codes_other_settings_are_not_taken_for_servers(read):
    assert read({"notice": {"url": URL}}, "home/.claude.json").servers == {}


def test_geminis_enablement_file_is_read(read, home):
    write_atomically(
        home / ".gemini/mcp-server-enablement.json", json.dumps({"s": {"enabled": False}}).encode()
    )
    assert read(plain(X), "home/.gemini/settings.json").servers["s"].disabled


def test_a_projects_file_knows_its_workspace(read, tmp_path):
    (tmp_path / ".env").write_text("A=1")
    entry = {"command": "sh", "args": ["${workspaceFolder}${/}x"], "envFile": ".env"}
    launch = prepare(read(under("servers", entry), ".vscode/mcp.json").servers["s"])
    assert (launch.args, launch.env["A"]) == ((str(tmp_path / "x"),), "1")


def test_what_only_a_client_can_run_does_not_spoil_the_rest(read):
    config = read({"context_servers": {"extension": {"settings": {}}, "ws": {"url": "ws://h"}, "s": X}})
    assert list(config.servers) == ["ws", "s"]
    assert any("extension: skipped" in note for note in config.notes)
    with pytest.raises(ConfigError, match="WebSocket"):
        prepare(config.servers["ws"])


def test_a_clients_audio_settings_are_no_misspelled_audit(read):
    assert list(read(under("context_servers", X, audio={})).servers) == ["s"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".gemini/settings.json", plain(X, mcp={"excluded": ["s"]})),
        ("opencode.json", under("mcp", LOCAL, tools={"s_*": False})),
        (".mcp.json", plain(X, disabledMcpjsonServers=["s"])),
    ],
)
def test_a_rule_that_is_honoured_is_not_said_to_be_ignored(read, name, content):
    config = read(content, name)
    assert config.servers["s"].disabled and not config.notes


@pytest.mark.parametrize("pasted", [{"autoApprove": []}, {"trust": True}])
def test_a_pasted_entry_does_not_change_how_trunklines_own_file_is_read(read, pasted):
    servers = {"s": {"url": URL, "timeout": 30}, "pasted": X | pasted}
    server = read({"configVersion": 1, "mcpServers": servers}).servers["s"]
    assert (server.transport, server.timeout) == ("http", 30)


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    st.text("ab_*?", max_size=6),
    st.text("ab_", min_size=1, max_size=3),
    st.text("ab_", min_size=1, max_size=3),
)
def test_a_rule_over_whole_names_and_its_globs_hide_the_same_tools(rule, start, tool):
    assert any(fnmatchcase(tool, glob) for glob in tools_matched(rule, start)) == fnmatchcase(
        start + tool, rule
    )
