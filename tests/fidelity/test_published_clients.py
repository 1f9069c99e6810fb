"""The official clients work against both fronts."""

import json
import os
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult

from tests.fidelity.rig import ERAS, FRONTS, run_node
from tests.support.clients import ANSWERS
from tests.support.gateway import TRUNKLINE
from tests.support.programs import TOOLS, need
from tests.support.scripted import entry
from tests.support.scripted_tools import TOOLS as SCRIPTED

CONFIG = {"mcpServers": {era: entry(revision, label=era, roots=True) for era, revision in ERAS.items()}}
NAMES = [f"{era}__{name}" for era in ERAS for name in SCRIPTED]


@pytest.fixture(params=FRONTS)
def target(request, gateways):
    """A gateway's URL, or the command that starts one."""
    if request.param == "http":
        return [gateways.http(CONFIG).url]
    return [*TRUNKLINE, "serve", "--config", str(gateways.write(CONFIG))]


@pytest.mark.parametrize("mode", ["v1", "legacy", "auto"])
def test_the_typescript_sdk(target, mode):
    drive_typescript(target, mode)


@pytest.mark.parametrize("mode", ["v1", "legacy"])
def test_the_typescript_sdk_over_http_and_sse(gateways, mode):
    drive_typescript([gateways.http(CONFIG).url.replace("/mcp", "/sse")], mode)


def drive_typescript(target, mode):
    need("mcp-inspector")  # The SDKs are installed with it, and have no command to look for.

    seen = run_node(need("node"), Path(__file__).with_name("sdk_client.mjs"), TOOLS, mode, *target)

    assert seen["isModern"] == (mode == "auto")
    assert sorted(seen["tools"]) == sorted(NAMES)
    for server in ERAS:
        uri = f"{server}+note://first"
        assert seen[server] == {
            "region": "Zürich",
            "error": {"code": 7, "data": [1]},
            "answers": {kind: ANSWERS[kind] for kind in ("form", "sampling", "roots")},
            "read": [{"uri": uri, "text": f"{server} read note://first"}],
            "prompt": 1,
            "completion": ["greet", "f"],
            "progress": [1, 2, 3],
            "updated": uri,
            "added": True,
        }


@pytest.mark.anyio
@pytest.mark.parametrize("era", ERAS)
async def test_the_python_sdk(target, era):
    async def elicit(*_):
        return ElicitResult(**ANSWERS["form"])

    command, *args = target
    gateway = StdioServerParameters(command=command, args=args, env=dict(os.environ)) if args else command
    async with Client(
        gateway, mode="auto" if era == "modern" else "legacy", elicitation_callback=elicit
    ) as client:
        assert client.protocol_version == ERAS[era]
        assert sorted(tool.name for tool in (await client.list_tools()).tools) == sorted(NAMES)
        for server in ERAS:
            asked = await client.call_tool(f"{server}__ask")
            seen = await client.call_tool(f"{server}__inspect", {"region": "Zürich"})
            [content] = (await client.read_resource(f"{server}+note://first")).contents

            assert asked.structured_content == {"answer": ANSWERS["form"]}
            assert seen.structured_content["params"]["arguments"] == {"region": "Zürich"}
            assert content.text == f"{server} read note://first"


@pytest.mark.parametrize("era", ERAS)
def test_the_inspectors_command_line(target, tmp_path, era):
    if len(target) == 1:
        server = {"type": "http", "url": target[0]}
    else:
        server = {
            "command": target[0],
            "args": target[1:],
            "env": {"TRUNKLINE_HOME": os.environ["TRUNKLINE_HOME"]},
        }
    config = tmp_path / "inspector.json"
    config.write_text(json.dumps({"mcpServers": {"gateway": {**server, "protocolEra": era}}}))

    def inspect(method, *arguments):
        return run_node(
            need("mcp-inspector"),
            "--cli",
            "--config",
            config,
            "--server",
            "gateway",
            "--method",
            method,
            *arguments,
        )

    listed = inspect("tools/list")
    called = inspect("tools/call", "--tool-name", "legacy__echo", "--tool-arg", "x=é")
    read = inspect("resources/read", "--uri", "legacy+note://first")

    assert {"legacy__echo", "modern__echo"} <= {tool["name"] for tool in listed["tools"]}
    assert called["structuredContent"] == {"x": "é"}
    assert read["contents"] == [{"uri": "legacy+note://first", "text": "legacy read note://first"}]
    assert ("ttlMs" in read) == (era == "modern")
