"""Search and code mode do not get around what a real client has been told about one tool."""

import json

from tests.clients.rig import Claude, Codex


def turn_on(client, discovery):
    (config,) = (
        path for path in client.folder.rglob(f"{client.name}.json") if "mcpServers" in path.read_text()
    )
    config.write_text(json.dumps(json.loads(config.read_text()) | {"discovery": discovery}))


def through(runner, tool):
    if runner == "run_code":
        return "mcp__trunkline__run_code", {"code": f"await call_tool({tool!r})"}
    return f"mcp__trunkline__{runner}", {"name": tool}


def test_claude_code_keeps_its_rule_for_a_tool(tmp_path):
    claude = Claude(tmp_path)
    claude.configure({"notes": claude.server("notes", "get", "put", "drop", "wipe", "get_secret")})
    settings = claude.config_folder / "settings.json"
    claude.write(settings, {"permissions": {"deny": ["mcp__notes__wipe"], "ask": ["mcp__notes__get_secret"]}})
    claude.install()
    turn_on(claude, "code")
    runners = ("call_tool", "call_read_tool", "run_code")
    rules = json.loads(settings.read_text())
    rules["permissions"]["allow"] = [f"mcp__trunkline__{runner}" for runner in runners]
    claude.write(settings, rules)

    calls = [through(runner, tool) for runner in runners for tool in ("notes__wipe", "notes__get_secret")]
    calls += map(through, runners, ("notes__put", "notes__get", "notes__drop"))
    run = claude.run(calls=[*calls, ("mcp__trunkline__notes__get_secret", {})])
    assert run.ran == {"notes.put", "notes.get", "notes.drop"}
    assert "permissions to use mcp__trunkline__notes__get_secret" in json.dumps(run.requests[-1])
    assert not {"mcp__trunkline__notes__get", "mcp__trunkline__notes__wipe"} & set(run.offered)
    for said in (claude.trunkline("check", "--config", claude.name), claude.install()):
        assert "get around the client's own rule for" in said
        assert "get_secret" in said


def test_codex_reads_through_call_read_tool_and_asks_about_call_tool(tmp_path):
    codex = Codex(tmp_path)
    codex.configure({"notes": codex.server("notes", "get", "put")})
    direct = codex.run()
    codex.install()
    turn_on(codex, "search")
    calls = [through(runner, "notes__put") for runner in ("call_tool", "call_read_tool")]
    assert (
        codex.run(calls=[*calls, through("call_read_tool", "notes__get")]).ran == direct.ran == {"notes.get"}
    )
