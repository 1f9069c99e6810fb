"""The files in config/, and the schema."""

import shutil

import jsonschema
import pytest

from tests.config import schema
from tests.support.clients import connect
from tests.support.gateway import trunkline
from tests.support.programs import ROOT, need, tools_path
from trunkline.config.documents import read_document
from trunkline.config.load import load_config

pytestmark = pytest.mark.anyio
EXAMPLES = ROOT / "config"


def test_the_schema_is_current():
    assert schema.PATH.read_text("utf-8") == schema.generate(), "run: python -m tests.config.schema"


def test_the_schema_refuses_a_wrong_value():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"mcpServers": {"s": {"scope": "all"}}}, read_document(schema.PATH))


@pytest.mark.parametrize("path", sorted(EXAMPLES.iterdir()), ids=lambda path: path.name)
def test_an_example_fits_the_schema_and_has_no_unknown_key(path):
    jsonschema.validate(read_document(path), read_document(schema.PATH))
    assert load_config(str(path)).notes == ()


async def test_bundled(gateways, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "note.txt").write_text("remember")
    async with connect(gateways.stdio(EXAMPLES / "bundled.json")) as client:
        assert "remember" in str(await client.report("workspace__read_file", path="note.txt"))


async def test_http_children(gateways):
    async with connect(gateways.stdio(EXAMPLES / "http-children.json")) as client:
        assert "5 + 3 = 8" in str(await client.report("hello__add_numbers", a=5, b=3))


async def test_published(gateways):
    need("mcp-server-time"), need("mcp-server-memory")
    async with connect(gateways.stdio(EXAMPLES / "published.jsonc", env={"PATH": tools_path()})) as client:
        assert "datetime" in str(await client.report("time__now", timezone="UTC"))
        assert await client.report("memory__read_graph") == {"entities": [], "relations": []}
        assert not [name for name in await client.names() if "delete" in name]


async def test_search(gateways):
    async with connect(gateways.stdio(EXAMPLES / "search.json")) as client:
        assert await client.names() == ["search_tools", "call_tool", "call_read_tool"]
        assert "Echo: hi" in str(
            await client.report("call_tool", name="hello__echo", arguments={"message": "hi"})
        )


async def test_team_through_the_bridge(gateways, tmp_path):
    config = shutil.copy(EXAMPLES / "team.jsonc", tmp_path)
    key = trunkline("key", "add", "alice", "--role", "dev", "--config", config).stdout.strip()
    env = {"TEAM_URL": gateways.http(config).url, "TRUNKLINE_KEY": key}
    async with connect(gateways.stdio(EXAMPLES / "bridge.json", env=env)) as client:
        assert await client.report("counter__increment") == "1"
        assert not {"counter__decrement", "hello__hello"} & set(await client.names())
