"""What a model is told: the servers, their failures and their own instructions."""

import sys

import pytest

from tests.support.clients import LEGACY, MODERN, connect, text_of
from tests.support.gateway import trunkline
from tests.support.scripted import entry
from trunkline import Gateway

pytestmark = pytest.mark.anyio

URI = "trunkline://instructions"
MANUALS = {"short": "Be brief.", "wiki": "Wiki rule. " * 300, "crm": "CRM rule. " * 250}


def warm(gateways, servers):
    path = gateways.write({"mcpServers": servers})
    trunkline("check", "--config", path)
    return path


@pytest.mark.parametrize(
    ("name", "budget", "inline", "revision"),
    [
        ("some-editor", 10_000, {"short", "wiki", "crm"}, LEGACY),
        ("claude-code", 4096, {"short", "crm"}, MODERN),
        ("codex-mcp-client", 200, {"short"}, LEGACY),
    ],
)
async def test_what_does_not_fit_a_clients_budget_is_in_a_resource(gateways, name, budget, inline, revision):
    path = warm(gateways, {each: entry(instructions=text, lazy=True) for each, text in MANUALS.items()})
    async with connect(gateways.stdio(path), revision, name=name) as client:
        told, (resource,) = client.hello["instructions"], await client.read(URI)
        listed = [each["uri"] for each in await client.list("resources")]
    first_line = told.splitlines()[0]
    assert first_line.startswith("Servers: short, wiki, crm.")
    assert len(told) <= budget
    assert {each for each, text in MANUALS.items() if text in told} == inline
    assert (URI in first_line) == (URI in listed) == (len(inline) < 3)
    assert all(resource["text"].count(text) == 1 for text in MANUALS.values())


async def test_the_resource_holds_only_what_a_role_reaches(tmp_path):
    config = {
        "mcpServers": {each: entry(instructions=text, scope="shared") for each, text in MANUALS.items()},
        "auth": {"keys": str(tmp_path / "keys.json")},
        "roles": {"reader": {"allow": ["wiki__*"]}},
    }
    async with Gateway(config) as gateway, gateway.connect(user="ada", roles=["reader"]) as session:
        await session.call_tool("wiki__echo", {})
        text = str(await session.read_resource(URI))
    assert "Wiki rule." in text
    assert "crm" not in text.lower()


async def test_a_failing_server_is_named_with_its_cause_until_it_works(gateways, tmp_path):
    mended, working = tmp_path / "mended", entry()
    script = (
        "import os, runpy, sys; os.path.exists(sys.argv[1]) or sys.exit('bad key ' + os.environ['KEY']);"
        "sys.argv = sys.argv[2:]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    args = ["-S", "-c", script, str(mended), *working["args"][1:]]
    fragile = {"command": sys.executable, "args": args, "env": {"KEY": "swordfish"}, "lazy": True}
    path = warm(gateways, {"good": working, "fragile": fragile})
    cause = "its process exited with code 1; it last wrote: bad key ***."
    async with connect(gateways.stdio(path)) as client:
        assert (
            client.hello["instructions"]
            == f'Servers: good, fragile. The server "fragile" is failing: {cause}'
        )
        assert text_of(await client.call("fragile__echo")) == f'The server "fragile" failed: {cause}'
        assert all(name.startswith("good__") for name in await client.names())
    mended.touch()
    async with connect(gateways.stdio(path)) as client:
        await client.report("fragile__echo")
        assert (await client.read(URI))[0]["text"] == "Servers: good, fragile."
