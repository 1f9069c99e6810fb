"""docs/team.md, followed with the real Claude Code and published servers."""

import pytest

from tests.clients.rig import Claude
from tests.docs.runner import Guide
from tests.support.clients import connect, text_of
from tests.support.polling import eventually
from tests.support.programs import free_port, need
from tests.support.signing_in import Browser

pytestmark = pytest.mark.anyio

# Nothing is downloaded, and nobody is there to type.
STAND_INS = {
    '"npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", ': '"mcp-server-filesystem", "args": [',
    '"npx", "args": ["-y", "@modelcontextprotocol/server-memory"]': '"mcp-server-memory"',
    "install claude-code": "install claude-code --yes",
}


async def test_the_team_guide(tmp_path):
    need("mcp-server-filesystem"), need("mcp-server-memory"), need("claude")
    port, home = free_port(), tmp_path / "reader"
    url, env = f"http://127.0.0.1:{port}", Claude.variables | {"HOME": str(home)}
    with Guide("team.md", tmp_path, env=env, replace=STAND_INS | {"8000": str(port)}) as guide:

        def client_of(person):
            return connect(f"{url}/mcp", headers={"Authorization": f"Bearer {key_of(person)}"})

        def key_of(person):
            return guide.run(f"echo ${person}").strip()

        for heading in ("Write a config", "Make keys and serve", "Connect a client"):
            guide.follow(heading)

        async with client_of("ALICE") as alice, client_of("ADMIN") as olga:
            note = {"name": "her note", "entityType": "note", "observations": []}
            await alice.call("memory__create_entities", {"entities": [note]})
            assert "her note" in (home / "team/notes/alice/memory.jsonl").read_text()
            assert "her note" not in text_of(await olga.call("memory__read_graph"))

            async def is_blanked():
                return "***" in text_of(await alice.call("files__read_text_file", {"path": "howto.txt"}))

            guide.follow("Add a role and guards")
            await eventually(is_blanked)
            guide.follow("Try them")
            await alice.call("files__write_file", {"path": "new.txt", "content": "hers"})
            [question] = alice.questions
            assert "new.txt" in question["params"]["message"]
            assert (home / "team/share/new.txt").read_text() == "hers"

        guide.follow("See who did what")
        browser = Browser(url)
        await browser.follow(await browser.submit(await browser.get("/signin"), key=key_of("ADMIN")))
        assert "memory" in (await browser.get("/status.json")).text

        guide.follow("Take access away")
        bobs = {"Authorization": f"Bearer {key_of('BOB')}"}

        async def is_refused():
            return (await browser.send("POST", "/mcp", bobs, json={})).status_code == 401

        await eventually(is_refused)
