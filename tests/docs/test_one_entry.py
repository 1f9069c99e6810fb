"""docs/one-entry.md, followed with the real Claude Code and published servers."""

import json

import pytest

from tests.clients.rig import Claude, Codex
from tests.desktop.test_secrets import keychain  # noqa: F401
from tests.docs.runner import Guide
from tests.support.clients import connect, text_of
from tests.support.programs import need

pytestmark = pytest.mark.anyio

# Nothing is downloaded, and nobody is there to type.
STAND_INS = {
    "uvx mcp-server": "mcp-server",
    "github-mcp-server": "mcp-server-everything",
    "trunkline install claude-code ": "trunkline install claude-code --yes ",
    "install codex": "install codex --yes",
    "uninstall claude-code": "uninstall claude-code --yes",
    "secret set github    #": "secret set github <<< first-token #",
    "secret set github\n": "secret set github <<< second-token\n",
}


async def test_the_one_entry_guide(tmp_path, home, gateways, keychain):  # noqa: F811
    need("mcp-server-time"), need("mcp-server-everything"), need("git")
    claude, codex = Claude(tmp_path, TRUNKLINE_HOME=home / "trunkline"), Codex(tmp_path)
    git = [need("mcp-server-git"), "--repository", str(tmp_path / "moved")]
    claude.configure({"memory": claude.entry([need("mcp-server-memory")]), "git": claude.entry(git)})
    rules = {"deny": ["mcp__memory__delete_entities"]}
    claude.write(claude.config_folder / "settings.json", {"permissions": rules})
    codex.configure({"notes": codex.server("notes", "get")})
    codex_file, config = codex.user_file.read_bytes(), home / "trunkline" / "clients" / "claude-code.json"

    with Guide("one-entry.md", tmp_path, env=keychain, replace=STAND_INS) as guide:
        guide.run("git init")
        for heading in ("Move your servers", "Add a server", "Give it a token"):
            guide.follow(heading)

        window = gateways.stdio(config)
        async with connect(window) as client:

            async def token():
                variables = json.loads(text_of(await client.call("github__get-env")))
                return variables["GITHUB_PERSONAL_ACCESS_TOKEN"]

            assert await token() == "first-token"
            guide.follow("Change the token")
            assert await token() == "second-token"
        window.stop()

        guide.follow("Find why a server fails")
        tool = "mcp__trunkline__time__get_current_time"
        run = claude.run("--allowedTools", tool, calls=[(tool, {"timezone": "UTC"})])
        assert {"mcp__trunkline__git__git_status", "mcp__trunkline__memory__read_graph"} <= set(run.offered)
        assert "mcp__trunkline__memory__delete_entities" not in run.offered
        guide.follow("See what the model called")

        guide.follow("Give a second client the same list")
        assert any("time__get_current_time" in name for name in codex.run(calls=[]).offered)
        assert "notes__get" in guide.run("trunkline list --config codex")
        guide.follow("Run a large server once")
        assert json.loads(config.read_text())["mcpServers"]["memory"]["singleton"] is True
        guide.follow("Go back")
        assert "cannot read ${secret:…}" in guide.output

    assert codex.user_file.read_bytes() == codex_file
    assert {"memory", "git", "time"} <= json.loads(claude.user_file.read_text())["mcpServers"].keys()
