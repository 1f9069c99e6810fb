"""The client's rules under the tools' new names: at `install`, while serving, and on the way back."""

import json
import re
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.clients import named_tools
from tests.install.stand_in import (
    behind,
    edit,
    install,
    launched,
    load,
    save,
    scripted,
    servers_in,
    uninstall,
)
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from trunkline.config.clients import frontmatter
from trunkline.config.clients.rules import Naming, Rule, ServerRules, ToolNames
from trunkline.config.load import load_config
from trunkline.config.places import state_dir
from trunkline.install import jsonc, markdown
from trunkline.install.rule_translation import translate_rules

pytestmark = pytest.mark.anyio

X = {"command": "x"}
LOCAL = {"type": "local", "command": ["x"]}
EXIT = [{"type": "command", "command": "exit 2"}]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
    return path


def hook(matcher, command="exit 2", event="PreToolUse"):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command}]}]}}


def test_each_rule_gets_its_twin_and_later_ones_go_back(home):
    rules = {"allow": ["Bash", "mcp__a", "mcp__b__get*"], "ask": ["mcp__a__rm(path:/*)", "mcp__*__put"]}
    file = write(home / ".claude/settings.json", {"permissions": rules})
    path = save("claude-code", {"a": X, "b": X})
    assert not install(path).stays and not install(path).writes
    assert load(file)["permissions"] == {
        "allow": ["Bash", "mcp__a", "mcp__trunkline__a__*", "mcp__b__get*", "mcp__trunkline__b__get*"],
        "ask": ["mcp__a__rm(path:/*)", "mcp__trunkline__a__rm(path:/*)", "mcp__*__put"],
    }
    edit(file, lambda d: d["permissions"].update(deny=["mcp__trunkline__b__rm"]))
    uninstall(path)
    assert load(file)["permissions"] == rules | {"deny": ["mcp__trunkline__b__rm", "mcp__b__rm"]}


def test_an_added_rule_that_the_user_has_made_their_own_goes_back(home):
    rules = {"allow": ["mcp__a", "mcp__b__rm"], "ask": ["mcp__a__put"]}
    file = write(home / ".claude/settings.json", {"permissions": rules})
    install(path := save("claude-code", {"a": X, "b": X}))
    # One twin is moved to another list, and the original of another is tidied away.
    edit(file, lambda d: d["permissions"]["allow"].remove("mcp__trunkline__b__rm"))
    edit(file, lambda d: d["permissions"].update(deny=["mcp__trunkline__b__rm"]))
    edit(file, lambda d: d["permissions"]["ask"].remove("mcp__a__put"))
    uninstall(path)
    assert load(file)["permissions"] == {
        "allow": rules["allow"],
        "ask": ["mcp__trunkline__a__put", "mcp__a__put"],
        "deny": ["mcp__trunkline__b__rm", "mcp__b__rm"],
    }


@pytest.mark.parametrize("later", [{}, {"model": "opus"}])
def test_the_twin_of_a_mended_name_goes_at_uninstall(home, later):
    settings = {"permissions": {"allow": ["mcp__a__get_dotted"]}}
    file = write(home / ".claude/settings.json", settings)
    options = json.dumps({"label": "a", "tools": ["get.dotted"]})
    server = {"command": sys.executable, "args": [named_tools.__file__, options]}
    path = save("claude-code", {"a": server})
    assert trunkline("install", "claude-code", "--yes").returncode == 0
    assert any(re.search("_[0-9a-f]{8}$", rule) for rule in load(file)["permissions"]["allow"])
    if later:
        edit(file, lambda d: d.update(later))
    uninstall(path)
    assert load(file) == settings | later


def test_on_the_way_back_no_rule_is_widened_and_none_lapses_in_silence():
    path = save("opencode", {"git": LOCAL, "git_work": LOCAL, "b": LOCAL})
    edit(path, lambda d: d.update(permission={"b_rm": "allow"}))
    install(path)
    edit(path, lambda d: d["permission"].update({"trunkline_git__*": "allow", "trunkline_b__rm": "deny"}))
    plan = uninstall(path)
    assert "git_*" not in load(path)["permission"]
    assert any('denies "trunkline_b__rm"' in warning for warning in plan.warnings)


@pytest.mark.parametrize(
    ("file", "content", "stays"),
    [
        ("settings.json", hook("Bash|Edit"), ""),
        ("settings.json", hook("*"), ""),
        ("settings.json", hook("mcp__.*__rm"), ""),
        ("settings.json", hook("mcp__notes"), ""),
        ("settings.json", hook("^(?!Read|Glob)"), ""),
        ("settings.json", hook("Bash|mcp__notes__rm"), "notes"),
        ("settings.json", hook("mcp__(notes|git)__(rm|mv)_all"), "git notes"),
        ("settings.json", hook(r"^mcp__\w+?__rm$"), ""),
        ("settings.json", hook("^mcp__[a-z]+__rm$"), "git notes other"),
        ("settings.json", hook("mcp__notes__(?<what>rm)"), "notes"),
        ("settings.json", hook("mcp__no.*", event="PostToolUse"), "notes"),
        ("settings.json", hook("", "jq .tool_name | grep mcp__git__"), "git"),
        ("settings.json", hook("", "grep -E 'mcp__(git|x)__'"), "git"),
        ("settings.json", hook("Bash", "grep mcp__git__"), ""),
        ("settings.json", hook("mcp__.*", "python -c 'input().split(\"__\")'"), "git notes other"),
        ("settings.json", {"hooks": {"Stop": [{"hooks": [{"type": "mcp_tool", "server": "git"}]}]}}, "git"),
        ("settings.json", {"allowedMcpServers": [{"serverName": "git"}]}, "git notes other"),
        ("settings.json", {"permissions": {"allow": ["mcp__trunkline"]}}, "git notes other"),
        ("settings.json", '{"permissions": {"deny": ["mcp__git__rm"', "git"),
        ("agents/a.md", "---\nmcpServers:\n  - git\n---\n", "git"),
        ("agents/deep/a.md", "---\ndisallowedTools: mcp__git\n---\n", "git"),
        ("skills/s/SKILL.md", f"---\nhooks: {json.dumps(hook('mcp__git__.*')['hooks'])}\n---\n", "git"),
        ("skills/s/SKILL.md", "---\nallowed-tools: Read mcp__git\n---\n", ""),
    ],
)
def test_what_cannot_be_translated_holds_its_server_back(home, file, content, stays):
    write(home / ".claude" / file, content)
    plan = install(save("claude-code", dict.fromkeys(("notes", "git", "other"), X)))
    assert sorted(plan.stays) == stays.split()
    assert all(Path(file).name in reason for reason in plan.stays.values())


def test_a_wildcard_is_not_written_where_it_would_take_in_another_server(home):
    write(home / ".claude/settings.json", {"permissions": {"allow": ["mcp__a__get*"]}})
    assert list(install(save("claude-code", {"a": X, "a__get": X})).stays) == ["a"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_commands_list_is_edited_and_its_text_is_not(home, newline):
    text = "\ufeff---\nabout: a: b\nallowed-tools:\n  - Bash(ls *)\n  - mcp__a__get\nmodel: x\n---\nHi\n"
    file = write(home / ".claude/commands/c.md", "")
    file.write_bytes(text.replace("\n", newline).encode())
    path = save("claude-code", {"a": X})
    install(path)
    assert frontmatter.value_of(file.read_text(), "allowed-tools")[1:] == [
        "mcp__a__get",
        "mcp__trunkline__a__get",
    ]
    file.write_bytes(file.read_bytes() + b"More")
    uninstall(path)
    assert file.read_bytes() == text.replace("\n", newline).encode() + b"More"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (" Read, mcp__a__get # Why.", " Read, mcp__a__get, NEW # Why."),
        (" Bash(git add:*) mcp__a__get Read", " Bash(git add:*) mcp__a__get NEW Read"),
        (' "mcp__a__get"', ' "mcp__a__get, NEW"'),
        (" ['mcp__a__get', Read]", " ['mcp__a__get', 'NEW', Read]"),
        (" >-\n  mcp__a__get,\n  Read", " >-\n  mcp__a__get, NEW,\n  Read"),
        (" Bash(a: b), mcp__a__get", " Bash(a: b), mcp__a__get, NEW"),
        ("\n  # é\n  - mcp__a__get  # Why.\n  - Read", "\n  # é\n  - mcp__a__get  # Why.\n  - NEW\n  - Read"),
    ],
)
def test_a_list_in_frontmatter_keeps_its_style_and_comments(home, before, after):
    text = "---\nallowed-tools:%s\nmodel: x\n---\n"
    file, path = write(home / ".claude/skills/s/SKILL.md", text % before), save("claude-code", {"a": X})
    install(path)
    assert file.read_text() == text % after.replace("NEW", "mcp__trunkline__a__get")
    file.write_text(file.read_text() + "More")
    uninstall(path)
    assert file.read_text() == text % before + "More"


def test_an_opencode_agents_permission_is_repeated_with_its_value(home):
    old = '  "a_*":\n    "*": ask # Why.\n'
    file = write(home / ".config/opencode/agents/r.md", text := f"---\npermission:\n{old}  bash: deny\n---\n")
    install(path := save("opencode", {"a": LOCAL}))
    assert file.read_text() == text.replace(old, old + '  "trunkline_a__*":\n    "*": ask\n')
    file.write_text(file.read_text() + "More")
    uninstall(path)
    assert file.read_text() == text + "More"


def test_subagents_in_a_linked_folder_are_read(home, tmp_path):
    file = write(tmp_path / "dotfiles/r.md", "---\ndisallowedTools: mcp__a__rm\n---\n")
    (home / ".claude/agents").mkdir(parents=True)
    (home / ".claude/agents/mine").symlink_to(file.parent)
    (file.parent / "loop").symlink_to(home / ".claude/agents")
    install(save("claude-code", {"a": X}))
    assert "mcp__a__rm, mcp__trunkline__a__rm\n" in file.read_text()


def test_a_projects_server_that_was_not_approved_is_not_approved_with_the_others(project):
    write(project / ".claude/settings.local.json", {"enabledMcpjsonServers": ["a"]})
    plan = install(save("claude-code", {"a": X, "pulled": X}, project / ".mcp.json"))
    assert list(plan.moves) == ["a"] and "without your approval" in plan.stays["pulled"]


def test_a_broken_file_is_the_reason_for_the_servers_that_it_names(home):
    write(home / ".claude/settings.json", '{"permissions": {"deny": ["mcp__a__rm"] "ask": []}}')
    plan = install(save("claude-code", {"a": X, "b": X}))
    assert list(plan.moves) == ["b"] and plan.stays["a"].endswith("names it, and cannot be read")


@pytest.mark.parametrize("is_installed_again", [False, True])
def test_a_project_that_was_moved_keeps_its_record(tmp_path, is_installed_again):
    rules = write(tmp_path / "old/app/.claude/settings.local.json", {"permissions": {"allow": ["mcp__a"]}})
    path = save("claude-code", {"a": X}, tmp_path / "old/app/.mcp.json")
    before = [file.read_bytes() for file in (rules, path)]
    config = install(path).config
    moved = (tmp_path / "old").rename(tmp_path / "new") / "app"
    if is_installed_again:
        assert install(moved / ".mcp.json").config == config
    uninstall(moved / ".mcp.json")
    assert [(moved / name).read_bytes() for name in (".claude/settings.local.json", ".mcp.json")] == before
    assert not config.exists() and not list((state_dir() / "installs").iterdir())


def test_a_denial_for_every_server_is_not_taken_for_a_typo(home):
    write(home / ".claude/settings.json", {"permissions": {"deny": ["mcp__*__echo"]}})
    install(save("claude-code", {"a": scripted("claude-code")}))
    output = trunkline("check", "--config", "claude-code").stdout
    assert "a (stdio): ready" in output and "Did you mean" not in output


def test_a_local_server_of_another_project_is_started_once_in_that_project(tmp_path):
    (other := tmp_path / "other").mkdir()
    server = scripted("claude-code")
    local = {"command": "sh", "args": ["-c", 'touch ran; exec "$@"', "-", server["command"], *server["args"]]}
    projects = {str(other): {"mcpServers": {"a": local}}, str(tmp_path / "gone"): {"mcpServers": {"b": X}}}
    save("claude-code", {}, projects=projects)
    output = trunkline("install", "claude-code", "--yes").stdout
    assert "ok      a:" in output and "failed" not in output and (other / "ran").exists()


def test_approvals_in_a_servers_entry_go_to_the_gateways():
    path = save("cline", {"a": X | {"autoApprove": ["get"]}, "b.c": X | {"autoApprove": ["put"]}})
    install(path)
    assert servers_in("cline", path)["trunkline"]["autoApprove"] == ["a__get", "b_c__put"]


@pytest.mark.parametrize(
    ("client", "file", "content", "stays"),
    [
        ("vscode", ".github/agents/r.agent.md", "---\ntools: ['search', 'a/*']\n---\n", ["a"]),
        ("cursor", ".cursor/hooks.json", {"hooks": {"beforeMCPExecution": [{"command": "x"}]}}, ["a", "b"]),
        ("cursor", ".cursor/permissions.json", {"mcpAllowlist": ["b:get"]}, ["b"]),
        ("windsurf", ".windsurf/hooks.json", {"hooks": {"pre_mcp_tool_use": [{"command": "x"}]}}, ["a", "b"]),
    ],
)
def test_an_editors_project_holds_a_server_back(project, client, file, content, stays):
    write(project / file, content)
    assert list(install(save(client, {"a": X, "b": X})).stays) == stays


def test_zeds_question_is_asked_under_the_new_name():
    path = save("zed", {"a": X}, agent={"tool_permissions": {"tools": {"mcp:a:t": {"default": "confirm"}}}})
    install(path)
    assert load(path)["agent"]["tool_permissions"]["tools"]["mcp:trunkline:a__t"] == {"default": "confirm"}


def test_a_server_that_is_added_behind_a_trusted_entry_is_not_trusted():
    path = save("gemini", {"a": X | {"trust": True}})
    plan = install(path)
    edit(plan.config, lambda d: d["mcpServers"].update(b=X))
    assert not behind(plan)["a"].disabled and "never granted" in behind(plan)["b"].disabled_reason
    edit(path, lambda d: d["mcpServers"]["trunkline"].pop("trust"))
    install(path)
    assert not behind(plan)["b"].disabled and "trust" not in servers_in("gemini", path)["trunkline"]


def test_a_question_in_codex_does_not_lapse_when_a_tool_is_renamed():
    plan = install(save("codex", {"a": X | {"tools": {"rm": {"approval_mode": "prompt"}}}}))
    assert not behind(plan)["a"].client_rules.lapsed("rm")
    edit(plan.config, lambda d: d["mcpServers"]["a"].update(rename={"rm": "tidy"}))
    assert behind(plan)["a"].client_rules.lapsed("rm")


async def test_a_running_gateway_follows_what_a_project_gains(project):
    path = save("claude-code", {"a": scripted("claude-code"), "b": scripted("claude-code")})
    plan = install(path)
    async with launched("claude-code", path) as connection:

        async def listed(wanted):
            return {"a__echo", "a__inspect", "b__echo"} & set(await connection.names()) == wanted

        assert await listed({"a__echo", "a__inspect", "b__echo"})
        write(project / ".mcp.json", {"mcpServers": {"b": {"command": "touch", "args": ["started"]}}})
        write(project / ".claude/settings.json", {"permissions": {"ask": ["mcp__a__echo"]}})
        await eventually(lambda: listed({"a__inspect", "b__echo"}))
        assert "asks about" in behind(plan)["a"].hidden_tools["mcp__a__echo"]
        approval = {"enabledMcpjsonServers": ["b"], "permissions": {"ask": ["mcp__trunkline__a__echo"]}}
        write(project / ".claude/settings.local.json", approval)
        await eventually(lambda: listed({"a__echo", "a__inspect"}))
    assert not (project / "started").exists()
    assert (
        '.mcp.json has a "b" of its own' in trunkline("check", "--no-start", "--config", "claude-code").stdout
    )


def test_the_tools_with_a_rule_of_their_own_are_known(home):
    rules = {"ask": ["mcp__a__rm", "mcp__*"], "deny": ["mcp__trunkline__a__mv"]}
    write(home / ".claude/settings.json", {"permissions": rules} | hook("mcp__.*__put"))
    rules = behind(install(save("claude-code", {"a": X})))["a"].client_rules
    assert [tool for tool in ("get", "rm", "mv", "put") if rules.has_own_rule(tool)] == ["rm", "mv", "put"]


def test_local_servers_are_served_in_their_own_project_alone(tmp_path, project, monkeypatch):
    other = tmp_path / "other"
    (other / "deep").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", other], check=True)
    projects = {
        str(project): {"mcpServers": {"db": X, "mine": X}},
        str(other): {"mcpServers": {"db": {"command": "y"}}},
    }
    path = save("claude-code", {"mine": X}, projects=projects)
    assert "Claude Code: 4 servers" in trunkline("install").stdout
    plan = install(path)
    assert list(plan.stays) == ["mine", f"mine ({project})"]
    for folder, served in ((project, [("db", "x")]), (other / "deep", [("db", "y")]), (tmp_path, [])):
        monkeypatch.chdir(folder)
        assert [(s.prefix, s.command) for s in behind(plan).values() if not s.disabled] == served
    edit(path, lambda d: d.update(theme="light"))
    uninstall(path)
    assert load(path)["projects"] == projects


def test_a_server_that_is_added_again_keeps_what_was_set_for_it():
    path = save("cursor", {"a": X | {"env": {"TOKEN": "old", "GONE": "1"}}})
    edit(install(path).config, lambda d: d["mcpServers"]["a"].update(cache={"*": 5}, exclude=["rm"]))
    edit(path, lambda d: d["mcpServers"].update(a=X | {"env": {"TOKEN": "new"}}))
    (a,) = behind(install(path)).values()
    assert (a.env, a.cache, a.exclude) == ({"TOKEN": "new"}, {"*": 5}, ("rm",))


def test_a_server_that_is_added_again_gets_its_new_secret_and_another_host_not_the_old():
    def remote(host, secret=None):
        oauth = {"oauth": {"clientId": "id", "clientSecret": secret}} if secret else {}
        return {"url": f"https://{host}.example/mcp", **oauth}

    install(path := save("cursor", {"a": remote("a", "old"), "b": remote("b", "old")}))
    edit(path, lambda d: d["mcpServers"].update(a=remote("a", "new"), b=remote("other")))
    a, b = behind(install(path)).values()
    assert (a.oauth.client_secret, b.oauth) == ("new", None)


def test_servers_are_lazy_unless_that_is_worse():
    silent = json.dumps({"label": "c", "tools": []})
    nothing = {"command": sys.executable, "args": [named_tools.__file__, silent]}
    path = save("codex", {"a": scripted("codex"), "b": scripted("codex") | {"required": True}, "c": nothing})
    assert trunkline("install", "codex", "--yes").returncode == 0
    assert [server.lazy for server in load_config("codex").servers.values()] == [True, False, False]
    assert servers_in("codex", path)["trunkline"]["required"] is True


def test_the_reason_for_a_disabled_server_is_shown():
    path = save("opencode", {"a": LOCAL}, tools={"a_*": False}, agent={"x": {"tools": {"a_*": True}}})
    assert 'opencode.json denies "a_*"' in trunkline("check", "--config", path).stdout


def test_opencodes_config_is_not_read_as_opencodes_own_file():
    assert behind(install(save("opencode", {"a": LOCAL | {"timeout": 8000}})))["a"].timeout == 8


def test_a_record_of_the_first_release_opens_and_uninstalls(home):
    path = save("claude-code", {"trunkline": {"command": "python", "args": ["serve"]}})
    moved = {"a": {"name": "a", "original": X, "source": '{"command": "x"}', "translated": X}}
    record = {"version": 1, "name": "claude-code", "file": str(path), "client": "claude-code"}
    record |= {"in_project": False, "entry": "trunkline", "url": None, "moved": moved}
    write(
        state_dir() / "installs/claude-code.json", record | {"before": "e30=", "after": "", "allowed": False}
    )
    write(state_dir() / "clients/claude-code.json", {"configVersion": 1, "mcpServers": {"a": X}})
    write(home / ".claude/settings.json", hook("mcp__a__rm"))
    assert list(load_config("claude-code").servers["a"].hidden_tools) == ["mcp__a__rm"]
    uninstall(path)
    assert servers_in("claude-code", path) == {"a": X}


def test_an_entry_is_found_after_the_clients_files_have_moved(tmp_path):
    install(path := save("claude-code", {"a": X}))
    trunkline("uninstall", "claude-code", "--yes", env={"CLAUDE_CONFIG_DIR": str(tmp_path / "elsewhere")})
    assert servers_in("claude-code", path) == {"a": X}


def test_a_damaged_record_neither_stops_the_gateway_nor_drops_a_rule(home):
    plan = install(save("claude-code", {"a": X}))
    write(state_dir() / "installs/claude-code.json", "{")
    write(home / ".claude/settings.json", hook("mcp__a__rm"))
    assert behind(plan)["a"].client_rules.lapsed("rm")


def test_a_projects_server_that_overrides_the_users_stays(project):
    install(save("gemini", {"a": X}))
    plan = install(save("gemini", {"a": X, "b": X}, project / ".gemini/settings.json"))
    assert list(plan.stays) == ["a"] and load_config("gemini").servers["a"].disabled


GLOBS = st.text("ab_*", min_size=1, max_size=5)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.dictionaries(GLOBS, st.sampled_from(["allow", "ask", "deny"]), max_size=4),
    st.lists(st.text("ab_", min_size=1, max_size=4), min_size=1, max_size=6),
)
def test_no_tool_is_ever_treated_more_leniently(written, tools):
    """The client is played as OpenCode is: the last glob that matches wins, and the default is to ask."""

    def rules_of(pairs):
        common = {"file": __file__, "keys": (), "wildcards": True}
        return [Rule(verdict=v, text=g, glob=g, rank=n, **common) for n, (g, v) in enumerate(pairs)]

    def verdict(pairs, name):
        return next((v for glob, v in reversed(pairs) if fnmatchcase(name, glob)), "ask")

    old, new = ToolNames(Naming(), "a"), ToolNames(Naming(), "t", "a", limit=50)
    before = list(written.items())
    translation = translate_rules(rules_of(before), old, new)
    if translation.changed:
        return
    after = [
        (name, v)
        for glob, v in before
        for name in (glob, *(twin.name for twin in translation.twins if twin.original.text == glob))
    ]
    gateway = ServerRules(old, new, tuple(rules_of(after)))
    order = ["allow", "ask", "deny"].index
    for tool in tools:
        now = "deny" if gateway.lapsed(tool) else verdict(after, f"t_a__{tool}")
        assert order(now) >= order(verdict(before, f"a_{tool}"))


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.text('a"]/,', max_size=3), min_size=1, unique=True), st.sampled_from([None, 2]), st.data())
def test_an_item_goes_into_a_list_and_out_again(items, indent, data):
    text = json.dumps({"k": items}, indent=indent)
    anchor = data.draw(st.sampled_from(items))
    added = jsonc.add_after(text, ["k"], anchor, "new")
    assert json.loads(added)["k"] == [
        each for item in items for each in ([item, "new"] if item == anchor else [item])
    ]
    assert jsonc.remove_item(added, ["k"], "new") == text


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(
    st.lists(st.sampled_from(["---\n", "tools:", " ", "\n", "- ", "[", "a", "*", "&", "!!", '"', ": ", "#"]))
)
def test_no_frontmatter_makes_the_reader_fail(parts):
    names = frontmatter.names_in(frontmatter.value_of("---\ntools:" + "".join(parts) + "\n---\n", "tools"))
    assert all(isinstance(name, str) for name in names)


def test_an_entry_that_the_user_has_renamed_is_still_the_gateway(home):
    file = write(home / ".claude/settings.json", {"permissions": {"ask": ["mcp__a__rm"]}})
    before, path = file.read_bytes(), save("claude-code", {"a": X})
    plan = install(path)
    edit(path, lambda d: d["mcpServers"].update(all=d["mcpServers"].pop("trunkline")))
    assert behind(plan)["a"].client_rules.lapsed("rm")
    assert not install(path).moves and "mcp__all__a__rm" in file.read_text()
    assert not behind(plan)["a"].client_rules.lapsed("rm")
    uninstall(path)
    assert (servers_in("claude-code", path), file.read_bytes()) == ({"a": X}, before)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from([*" \n[]{}a,*&?'\"#|", "\n  ", "\n- ", ": ", "mcp__a", "mcp__a", "\r\n"])))
def test_an_addition_to_any_frontmatter_can_be_undone(parts):
    text = "---\ntools: " + "".join(parts) + "\n---\n"
    added = markdown.add_after(text, "tools", "mcp__a", "mcp__new")
    if markdown.has_item(added, "tools", "mcp__new"):
        assert markdown.remove_item(added, "tools", "mcp__new") == text


def test_a_replaced_server_does_not_come_back_under_a_name_that_its_rules_miss(home):
    write(home / ".claude/settings.json", {"permissions": {"deny": ["mcp__a__rm"]}})
    install(path := save("claude-code", {"a": X, "b": X}))
    again = {"a": X | {"args": ["new"]}, "b": X | {"args": ["new"]}}
    edit(path, lambda d: d["mcpServers"].update(again))
    assert 'denies "mcp__a__rm"' in uninstall(path).stays["a"]
    assert servers_in("claude-code", path) == again | {"b-2": X}
