"""A toolset is a part of the catalog, and never more than roles allow."""

import asyncio
import json

import pytest

from tests.support import scripted
from tests.support.clients import LEGACY, MODERN, Failure, connect
from tests.support.gateway import trunkline
from tests.team.crew import Team

pytestmark = pytest.mark.anyio

SERVERS = {"a": scripted.entry(), "b": scripted.entry()}
TOOLSETS = {
    "front": {"allow": ["a__echo", "a__count", "a__big", "a__note://items/*"], "deny": ["a__big"]},
    "found": {"allow": ["b__echo"], "discovery": "search"},
}


def at(gateway, path):
    return gateway.url.removesuffix("/mcp") + path


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_it_narrows_what_roles_allow(gateways, tmp_path, revision):
    roles = {"dev": {"allow": ["*"], "deny": ["a__count"]}}
    team = Team(tmp_path, SERVERS, roles=roles, toolsets=TOOLSETS)
    gateway, ann = gateways.http(team.path), team.join("ann")
    async with connect(at(gateway, "/toolsets/front/mcp"), revision, headers=ann) as client:
        assert await client.names() == ["a__echo"]
        assert await client.report("a__echo", x=1) == {"x": 1}
        assert await client.read("a+note://items/1")
        for hidden in ("a__count", "a__big", "b__echo"):
            with pytest.raises(Failure, match="Unknown tool"):
                await client.call(hidden)
        with pytest.raises(Failure, match="not found"):
            await client.read("a+note://first")
        assert await client.names("prompts") == []
    async with connect(at(gateway, "/toolsets/found/mcp"), revision, headers=ann) as client:
        assert "search_tools" in await client.names()
        assert "b__echo" not in await client.names()
        assert await client.report("call_tool", name="b__echo") == {}
        assert "a__echo" not in json.dumps(await client.call("search_tools", {"query": "echo"}))
        with pytest.raises(Failure, match="Unknown tool"):
            await client.call("call_tool", {"name": "a__echo"})
    async with connect(gateway, revision, headers=ann) as client:
        assert {"a__big", "b__count"} < set(await client.names())
    with pytest.raises(Failure, match="no toolset"):
        async with connect(at(gateway, "/toolsets/other/mcp"), revision, headers=ann):
            pass


async def test_an_open_session_follows_an_edit_and_stays_at_its_own_path(gateways):
    config = {"mcpServers": SERVERS, "toolsets": TOOLSETS}
    gateway = gateways.http(config)
    async with connect(at(gateway, "/toolsets/front/mcp")) as client:
        assert await client.names() == ["a__echo", "a__count"]
        gateway.config_path.write_text(json.dumps({**config, "toolsets": {"front": {"allow": ["b__echo"]}}}))
        await client.notified("notifications/tools/list_changed")
        assert await client.names() == ["b__echo"]
        client.transport.url = gateway.url
        with pytest.raises(Failure, match="session"):
            await client.names()


@pytest.mark.parametrize("front", ["stdio", "http"])
async def test_serve_toolset_serves_and_starts_nothing_else(gateways, tmp_path, front):
    record = tmp_path / "record"
    config = {"mcpServers": {**SERVERS, "b": scripted.entry(record=str(record))}, "toolsets": TOOLSETS}
    gateway = gateways.stdio(config, "--toolset", "front", *(["--http", "0"] if front == "http" else []))
    if front == "http":
        gateway.url = (await asyncio.to_thread(gateway.wait_for_log, r"Listening on (\S+)"))[1]
        async with connect(at(gateway, "/servers/a/mcp")) as client:
            assert await client.names() == ["echo", "count"]
    async with connect(gateway) as client:
        assert await client.names() == ["a__echo", "a__count"]
    assert not record.exists()


@pytest.mark.parametrize(
    ("toolset", "named"),
    [({"alow": ["*"]}, "alow"), ({"rate": "1/day"}, "rate"), ({"discovery": "all"}, "search"), ([], "front")],
)
def test_a_mistake_in_one_is_refused(gateways, toolset, named):
    done = trunkline("check", "--no-start", "--config", gateways.write({"toolsets": {"front": toolset}}))
    assert done.returncode == 2
    assert named in done.stderr


def test_an_always_list_rule_for_no_server_is_pointed_out(gateways):
    path = gateways.write(
        {"mcpServers": SERVERS, "discovery": "search", "alwaysList": ["a", "a__echo", "*_log"]}
    )
    report = trunkline("check", "--no-start", "--config", path).stdout
    assert 'alwaysList: "a" names no server' in report
    assert report.count("names no server") == 1


def test_an_unknown_name_or_a_rule_for_no_server_is_pointed_out(gateways):
    path = gateways.write({"mcpServers": SERVERS, "toolsets": {"front": {"allow": ["c__*"]}, "none": {}}})
    assert (
        "Choose from front, none" in trunkline("serve", "--toolset", "x", "--config", path, input="").stderr
    )
    report = trunkline("check", "--no-start", "--config", path).stdout
    assert 'toolsets.front: "c__*" names no server' in report
    assert "toolsets.none: allows nothing" in report
