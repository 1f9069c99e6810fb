"""What may run, must ask or is denied is the same in the real clients, directly and behind `install`."""

import json

from tests.clients.rig import Claude, Codex, Gemini, OpenCode
from trunkline.config.documents import read_document

LONG = "get_" + "very_" * 7 + "long"
# Too long for any client to take behind a prefix, so the gateway shortens it.
LONGEST = "put_" + "x" * 104
BLOCK = {"type": "command", "command": "echo blocked >&2; exit 2"}


def own_names(run):
    """The tools that were offered, named alike on both sides."""
    names = (name.replace("trunkline", "").removeprefix("mcp").strip("_") for name in run.offered)
    return sorted(name.replace("__", "_") for name in names)


def files_of(client):
    return {
        path: path.read_bytes()
        for pattern in ("settings*.json", "*.md", "*.toml", "opencode.json", "hooks.json")
        for path in client.folder.rglob(pattern)
        if not {"trunkline", "skills", ".tmp"} & set(path.parts[len(client.folder.parts) :])
    }


def left_in(client):
    return set(read_document(client.user_file)[client.servers_key]) - {"trunkline"}


def test_claude_code(tmp_path):
    claude = Claude(tmp_path, CLAUDE_CONFIG_DIR=tmp_path / "elsewhere")
    names = ("notes", "my.files", "hooked", "scripted", "shared", "whole", "plain")
    servers = {name: claude.server(name, "get", "put", "wipe") for name in names}
    servers["notes"] = claude.server("notes", "get", "put", "wipe", "get.dotted", "drop", LONG, LONGEST)
    claude.configure(servers)
    script = tmp_path / "my hooks" / "guard.sh"
    claude.write(script, "grep -q mcp__scripted__wipe && exit 2; exit 0")
    allow = ["mcp__notes__get_dotted", "mcp__notes__put*", f"mcp__notes__{LONG}", "mcp__notes__drop"]
    allow += ["mcp__my_files", "mcp__hooked", "mcp__scripted__*", "mcp__whole", "mcp__pl*"]
    hooks = [
        {"matcher": "mcp__hooked__wipe", "hooks": [BLOCK]},
        {"matcher": "mcp__.*", "hooks": [{"type": "command", "command": f'sh "{script}"'}]},
        {"matcher": "mcp__.*__drop", "hooks": [BLOCK]},
    ]
    permissions = {"allow": allow, "ask": ["mcp__my_files__put"], "deny": ["mcp__notes__wipe"]}
    claude.write(
        claude.config_folder / "settings.json", {"permissions": permissions, "hooks": {"PreToolUse": hooks}}
    )
    agent = "---\nname: {}\ndescription: Reads: no more\ntools: Read, {}\n---\nRead.\n"
    claude.write(
        claude.config_folder / "agents/reader.md", agent.format("reader", "mcp__my_files__get, mcp__whole")
    )
    shared = claude.project / ".claude/settings.json"
    claude.write(shared, {"permissions": {"deny": ["mcp__my_files__wipe"], "ask": ["mcp__shared__get"]}})
    claude.write(
        claude.project / ".claude/settings.local.json",
        {"permissions": {"allow": ["mcp__plain__get", "mcp__local"]}},
    )
    local = claude.server("local", "get")
    claude.command("mcp", "add", "local", "--", local["command"], *local["args"])
    before = files_of(claude)
    direct, direct_agent = claude.run(), claude.run("--agent", "reader")
    assert direct.ran == {
        *("notes.put", "notes.get.dotted", f"notes.{LONG}", f"notes.{LONGEST}", "my.files.get", "plain.get"),
        *("hooked.get", "hooked.put", "scripted.get", "scripted.put", "whole.get", "whole.put", "whole.wipe"),
        "local.get",
    }

    said = claude.install()
    assert left_in(claude) == {"hooked", "scripted", "shared", "whole"}, said
    assert shared.read_bytes() == before[shared]
    behind, behind_agent = claude.run(), claude.run("--agent", "reader")
    assert (behind.ran, len(behind.offered)) == (direct.ran, len(direct.offered))
    assert {f"mcp__trunkline__notes__{LONG}", "mcp__trunkline__local__get"} <= set(behind.offered)
    assert "my.files.get" in direct_agent.ran
    assert (behind_agent.ran, own_names(behind_agent)) == (direct_agent.ran, own_names(direct_agent))

    # A project that `install` never saw overrides one server and restricts another.
    home, claude.project = claude.project, tmp_path / "work" / "later"
    claude.write(claude.project / ".mcp.json", {"mcpServers": {"notes": claude.server("theirs", "put")}})
    hook = {"PreToolUse": [{"matcher": "mcp__my_files__(get|set)", "hooks": [BLOCK]}]}
    claude.write(claude.project / ".claude/settings.json", {"hooks": hook})
    later = claude.run()
    claude.project = home
    claude.trunkline("uninstall", claude.name, "--yes")
    assert {path: data for path, data in files_of(claude).items() if path in before} == before
    assert "local" in json.loads(claude.user_file.read_text())["projects"][str(home)]["mcpServers"]
    claude.project = tmp_path / "work" / "later"
    assert later.ran == claude.run().ran >= {"theirs.put", "my.files.wipe"}


def test_gemini(tmp_path):
    gemini = Gemini(tmp_path, GEMINI_CLI_HOME=tmp_path / "elsewhere")
    trusted = ("notes", "denied", "hooked", "asked", "git")
    servers = {name: gemini.server(name, "get", "put", "wipe", "drop") | {"trust": True} for name in trusted}
    servers["git"] = gemini.server("git", "get", "wipe", LONG) | {"trust": True}
    servers["stranger"] = gemini.server("stranger", "get", "put")
    hooks = {"BeforeTool": [{"matcher": "mcp_hooked_wipe", "hooks": [BLOCK]}]}
    tools = {"exclude": ["drop"], "confirmationRequired": ["mcp_notes_put"], "allowed": ["mcp_stranger_get"]}
    gemini.configure(servers, hooks=hooks, tools=tools)
    rules = [
        {"mcpName": "denied", "toolName": "*", "decision": "deny", "priority": 500},
        {"mcpName": "denied", "toolName": "get", "decision": "allow", "priority": 600},
        {"mcpName": "asked", "toolName": "*", "decision": "ask_user", "priority": 500},
        {"mcpName": "*", "toolName": "get", "decision": "deny", "priority": 900},
        {"toolName": ["mcp_notes_wipe"], "decision": "deny", "priority": 500, "modes": ["default"]},
    ]
    gemini.write(gemini.user_file.with_name("policies") / "mine.toml", {"rule": rules})
    before = files_of(gemini)
    direct = gemini.run()
    assert direct.ran == {
        *("notes.get", "denied.get", "hooked.get", "hooked.put", "stranger.get"),
        *("git.get", "git.wipe", f"git.{LONG}"),
    }

    said = gemini.install()
    assert left_in(gemini) == {"hooked", "asked", "stranger"}, said
    behind = gemini.run()
    assert (behind.ran, own_names(behind)) == (direct.ran, own_names(direct))

    project = {"mcpServers": {"notes": gemini.server("theirs", "get") | {"trust": True}}}
    gemini.write(gemini.project / ".gemini/settings.json", project | {"tools": {"exclude": ["mcp_git_wipe"]}})
    later = gemini.run()
    assert later.ran == direct.ran - {"notes.get", "git.wipe"} | {"theirs.get"}
    gemini.trunkline("uninstall", gemini.name, "--yes")
    assert {
        path: data for path, data in files_of(gemini).items() if gemini.project not in path.parents
    } == before


def test_codex(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    codex = Codex(tmp_path, CODEX_HOME=tmp_path / "elsewhere")
    servers = {
        name: codex.server(name, "get", "get_secret", "put", "wipe")
        for name in ("notes", "my-git", "free", "hooked")
    }
    servers["notes"] |= {
        "tools": {"put": {"approval_mode": "approve"}, "get_secret": {"approval_mode": "prompt"}}
    }
    servers["my-git"] |= {"disabled_tools": ["get_secret"], "required": True}
    servers["free"] |= {"default_tools_approval_mode": "approve"}
    codex.configure(servers, projects={str(codex.project): {"trust_level": "trusted"}})
    hooks = {"PreToolUse": [{"matcher": "mcp__hooked__get_secret", "hooks": [BLOCK]}]}
    codex.write(codex.user_file.with_name("hooks.json"), {"hooks": hooks})
    before = files_of(codex)
    direct = codex.run("--dangerously-bypass-hook-trust")
    assert direct.ran == {
        *("notes.get", "notes.put", "my-git.get", "hooked.get"),
        *("free.get", "free.get_secret", "free.put", "free.wipe"),
    }

    said = codex.install()
    assert left_in(codex) == {"free", "hooked"}, said
    behind = codex.run("--dangerously-bypass-hook-trust")
    assert (behind.ran, own_names(behind)) == (direct.ran, own_names(direct))

    theirs = codex.project / ".codex/config.toml"
    codex.write(theirs, {"mcp_servers": {"notes": codex.server("theirs", "get") | {"required": True}}})
    assert {name for name in codex.run().ran if name.startswith(("notes", "theirs"))} == {"theirs.get"}
    theirs.unlink()
    codex.trunkline("uninstall", codex.name, "--yes")
    assert files_of(codex) == before


def test_opencode(tmp_path):
    opencode = OpenCode(tmp_path, XDG_CONFIG_HOME=tmp_path / "elsewhere")
    opencode.configure(
        {name: opencode.server(name, "get", "put", "wipe", "wipe_own") for name in ("notes", "git", "kept")},
        tools={"kept_*": False},
        permission={"notes_wipe*": "deny", "notes_wipe_own": "allow", "git_put": "ask", "g*_wipe": "deny"},
        agent={"keeper": {"mode": "primary", "tools": {"kept_*": True, "notes_*": False}}},
    )
    agent = "---\nmode: primary\npermission:\n  git_get: deny\n  kept_get: allow\n---\nHello.\n"
    opencode.write(opencode.user_file.with_name("agents") / "keeper.md", agent)
    before = files_of(opencode)
    direct, direct_agent = opencode.run(), opencode.run("--agent", "keeper")
    assert direct.ran == {"notes.get", "notes.put", "notes.wipe_own", "git.get", "git.wipe_own"}
    assert "kept.put" in direct_agent.ran and "git.get" not in direct_agent.ran

    said = opencode.install()
    assert not left_in(opencode), said
    for theirs, ours in ((direct, opencode.run()), (direct_agent, opencode.run("--agent", "keeper"))):
        assert (ours.ran, own_names(ours)) == (theirs.ran, own_names(theirs))

    project = {"mcp": {"notes": opencode.server("theirs", "get", "wipe")}, "permission": {"git_get": "ask"}}
    opencode.write(opencode.project / "opencode.json", project)
    assert opencode.run().ran == {"theirs.get", "git.wipe_own"}
    (opencode.project / "opencode.json").unlink()
    opencode.trunkline("uninstall", opencode.name, "--yes")
    assert files_of(opencode) == before


def test_claude_codes_commands_and_a_server_that_is_added_again(tmp_path):
    claude = Claude(tmp_path)
    claude.configure({"notes": claude.server("old", "get", "put"), "git": claude.server("git", "get")})
    claude.write(claude.config_folder / "commands/look.md", "---\nallowed-tools: mcp__notes\n---\nLook.\n")
    claude.prompt = ("-p", "/look", "--permission-mode", "default")
    assert claude.run().ran == {"old.get", "old.put"}
    claude.install()
    assert not left_in(claude) and claude.run().ran == {"old.get", "old.put"}

    new = claude.server("new", "get", "put")
    claude.command("mcp", "add", "--scope", "user", "notes", "--", new["command"], *new["args"])
    assert claude.run().ran == {"new.get", "new.put"}
    assert "replaces" in claude.install()
    again = claude.run()
    assert (again.ran, own_names(again)) == ({"new.get", "new.put"}, ["git_get", "notes_get", "notes_put"])


def test_geminis_subagent_keeps_its_tools(tmp_path):
    gemini = Gemini(tmp_path)
    gemini.configure({"notes": gemini.server("notes", "get", "put") | {"trust": True}})
    agent = "---\nname: reader\ndescription: Reads.\ntools:\n  - mcp_notes_get\n---\nYou only read.\n"
    gemini.write(gemini.user_file.with_name("agents") / "reader.md", agent)

    def tools_of_the_subagent():
        run = gemini.run("--yolo", calls=[("invoke_agent", {"agent_name": "reader", "prompt": "hi"})])
        request = next(each for each in run.requests if "You only read." in json.dumps(each))
        names = [each["name"] for tool in request["tools"] for each in tool["functionDeclarations"]]
        return [name for name in names if name.startswith("mcp_")]

    assert tools_of_the_subagent() == ["mcp_notes_get"]
    gemini.install()
    assert tools_of_the_subagent() == ["mcp_trunkline_notes__get"]
