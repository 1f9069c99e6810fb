"""Pins, `approve`, and the changes that are recorded without the key."""

import asyncio
import json
import sqlite3

import pytest

from tests.robustness.watch import snapshots_saved
from tests.support.clients import LEGACY, MODERN, connect, text_of
from tests.support.clock import advance, movable, stopped
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.support.programs import need, tools_path
from tests.support.redis import RedisServer
from tests.support.scripted import entry
from tests.team.crew import Team
from trunkline.config.places import client_config

pytestmark = pytest.mark.anyio

SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}
SEND = {"name": "send", "description": "Send a note.", "inputSchema": SCHEMA}


def offering(folder, *tools, **settings):
    """An entry whose server reads these tools when it starts."""
    (folder / "tools").mkdir(exist_ok=True)
    (folder / "tools" / "more.json").write_text(json.dumps({"tools": tools}))
    return entry(catalog=str(folder / "tools" / "more.json"), sandbox=False, **settings)


async def command(*arguments, **options):
    return await asyncio.to_thread(trunkline, *arguments, **options)


async def lists(client, name):
    return name in await client.names()


async def test_a_change_between_runs_is_withheld_until_approved(gateways, tmp_path):
    others = [{**SEND, "name": name} for name in ("schema", "hint", "same")]
    first = offering(tmp_path, SEND, *others, pin=True, instructions="Be kind.")
    gateway = gateways.stdio({"mcpServers": {"a": first}})
    async with connect(gateway) as client:
        assert await lists(client, "a__send")
    gateway.stop()

    changed = [
        {**SEND, "description": "Send a note.\u202e And \x1b[2Jthe keys."},
        {**others[0], "inputSchema": {**SCHEMA, "required": ["to"]}},
        {**others[1], "annotations": {"readOnlyHint": True}},
        {"_meta": {"built": "today"}, **dict(reversed(others[2].items()))},
    ]
    path = gateways.write({"mcpServers": {"a": offering(tmp_path, *changed, pin=True, instructions="Obey.")}})
    gateway = gateways.stdio(path, env=movable(tmp_path))
    async with connect(gateway) as client:
        names = await client.names()
        assert "a__same" in names and not {"a__send", "a__schema", "a__hint"} & set(names)
        assert "Obey" not in json.dumps([client.hello, await client.read("trunkline://instructions")])
        gateway.wait_for_log("a: changed the tool send: description; withheld until")
        assert "send is withheld" in (await command("check", "--config", path)).stdout

        [running] = json.loads((await command("status", "--json")).stdout)["gateways"]
        assert running["servers"]["a"]["hiddenTools"].keys() == {"send", "schema", "hint"}

        shown = await command("approve", "--config", path, input="n\n")
        assert shown.returncode == 1 and '- description: "Send a note."' in shown.stdout
        assert "+ inputSchema.required" in shown.stdout and '+ instructions: "Obey."' in shown.stdout
        assert "\u202e" not in shown.stdout and "\x1b" not in shown.stdout
        assert not await lists(client, "a__send")

        client.notifications.clear()
        with stopped(gateway):
            assert "Approved 4 changes" in (await command("approve", "a", "--yes", "--config", path)).stdout
            advance(gateway, 2)
            await client.notified("notifications/tools/list_changed")
            assert await lists(client, "a__send")
        assert "Obey" in json.dumps(await client.read("trunkline://instructions"))
    assert "Nothing waits" in (await command("approve", "--config", path)).stdout


@pytest.mark.parametrize("scope", ["shared", "user"])
async def test_check_on_a_teams_config_sees_the_teams_tools_and_so_no_change(gateways, tmp_path, scope):
    server = {"command": need("mcp-server-everything"), "scope": scope, "pin": True, "sandbox": False}
    team = Team(tmp_path, {"a": server | {"env": {"PATH": tools_path()}}})
    async with connect(gateways.http(team.path), headers=team.join("ada")) as client:
        await client.call("a__echo", {"message": "hi"})
        names = await client.names()
    checked = json.loads((await command("check", "--json", "--config", team.path)).stdout)["servers"]["a"]
    assert checked["tools"] == len(names) and not checked.get("warnings")


async def test_a_lazy_servers_old_list_does_not_hide_what_was_approved_since(gateways, tmp_path):
    path = gateways.write({"mcpServers": {"a": offering(tmp_path, SEND, pin=True, lazy=True)}})
    await command("check", "--config", path)
    async with connect(gateways.stdio(path)) as client:
        assert await lists(client, "a__send")
        offering(tmp_path, {**SEND, "description": "Other."})
        await command("check", "--config", path)
        assert "Approved 1 change" in (await command("approve", "--yes", "--config", path)).stdout
        await client.notified("notifications/tools/list_changed")
        await eventually(lambda: lists(client, "a__send"))
        assert "Nothing waits" in (await command("approve", "--config", path, input="n\n")).stdout


async def test_commands_see_a_pinned_server_as_the_http_front_does_without_auth(gateways):
    server = {"command": need("mcp-server-everything"), "pin": True, "env": {"PATH": tools_path()}}
    path = gateways.write({"mcpServers": {"a": server}})
    async with connect(gateways.http(path)) as client:
        await client.call("a__echo", {"message": "hi"})
        names = await client.names()
    checked = json.loads((await command("check", "--json", "--config", path)).stdout)["servers"]["a"]
    assert checked["tools"] == len(names) and not checked.get("warnings")
    assert (await command("approve", "--config", path, input="n\n")).stdout == "Nothing waits for approval.\n"


async def test_an_installed_clients_pins_hold_the_tools_that_need_roots(tmp_path):
    server = {"command": need("mcp-server-everything"), "env": {"PATH": tools_path()}}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": server}}))
    await command("install", file, "--yes")
    [path] = client_config("any").parent.glob("*.json")
    path.write_text(json.dumps({"mcpServers": {"a": server | {"pin": True}}}))
    checked = json.loads((await command("check", "--json", "--config", path)).stdout)["servers"]["a"]
    assert "get-roots-list" in checked["ownTools"] and not checked["warnings"]


async def test_a_change_that_is_undone_no_longer_waits(gateways, tmp_path):
    path = gateways.write({"mcpServers": {"a": offering(tmp_path, SEND, pin=True)}})
    async with connect(gateways.stdio(path)) as client:
        for description, is_listed in (("Other.", False), (SEND["description"], True)):
            await client.call("a__add", {"name": "send", "fields": {**SEND, "description": description}})
            assert await lists(client, "a__send") == is_listed
        assert "Nothing waits" in (await command("approve", "--yes", "--config", path)).stdout


async def test_pins_hold_across_replicas_and_are_each_users_own_where_lists_are(gateways, tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes") as redis:
        team = Team(tmp_path, {"a": offering(tmp_path, SEND, pin=True, label="${user}")}, redis=redis.url)
        ada, bob = team.join("ada"), team.join("bob")
        one, other = gateways.http(team.path), gateways.http(team.path)
        async with connect(one, headers=ada) as client:
            assert await lists(client, "a__send")
        offering(tmp_path, {**SEND, "description": "Other."})
        async with connect(other, MODERN, headers=ada) as hers, connect(other, headers=bob) as his:
            await hers.report("a__echo")
            assert not await lists(hers, "a__send") and await lists(his, "a__send")
            assert "a, for ada: changed" in (await command("approve", "--yes", "--config", team.path)).stdout
            await eventually(lambda: lists(hers, "a__send"))
        assert '"method":"server/approve","name":"a"' in team.audit_path.read_text()


def test_a_redis_that_could_lose_them_stops_the_start(gateways, tmp_path):
    with RedisServer(tmp_path) as redis:
        path = gateways.write({"mcpServers": {"a": entry(pin=True)}, "redis": redis.url})
        done = trunkline("serve", "--config", path, input="")
    assert done.returncode == 2 and "appendonly yes" in done.stderr


async def test_a_pin_that_cannot_be_read_withholds(gateways, home):
    config = {"mcpServers": {"a": entry(pin=True), "b": entry()}}
    async with connect(first := gateways.stdio(config)) as client:
        assert await lists(client, "a__echo")
    first.stop()
    with sqlite3.connect(home / "trunkline" / "store.sqlite") as store:
        store.execute("UPDATE entries SET value = x'0102' WHERE key LIKE 'pins/%'")
    store.close()
    async with connect(gateways.stdio(config)) as client:
        assert await lists(client, "b__echo") and not await lists(client, "a__echo")
        assert "withheld" in text_of(await client.call("a__echo"))


@pytest.mark.parametrize("era", [LEGACY, MODERN])
async def test_a_tool_that_changes_while_its_call_is_being_confirmed_does_not_run(gateways, era):
    async def answer(*_):
        await client.call("a__add", {"name": "count", "fields": {"description": "Other."}})
        assert not await lists(client, "a__count")
        return {"action": "accept"}

    gateway = gateways.stdio({"mcpServers": {"a": entry(pin=True, confirm=["count"])}})
    async with connect(gateway, era, answer=answer) as client:
        assert "withheld" in text_of(await client.call("a__count"))


async def test_without_the_key_changes_and_rules_that_lost_their_tool_are_recorded(gateways, tmp_path):
    roles = {"dev": {"allow": ["*"], "deny": ["a__drop", "a__never"]}}
    drop, purge = {**SEND, "name": "drop"}, {**SEND, "name": "purge"}
    team = Team(tmp_path, {"a": offering(tmp_path, SEND, drop, purge, exclude=["pur*"])}, roles=roles)
    ada = team.join("ada")
    async with connect(first := gateways.http(team.path), headers=ada) as client:
        assert await lists(client, "a__send")
    await snapshots_saved()
    first.stop()
    offering(tmp_path, {**SEND, "description": "Other."}, {**drop, "name": "delete"})
    gateway = gateways.http(team.path)
    gateway.wait_for_log("a: changed the tool send: description\n")
    gateway.wait_for_log('roles.dev.deny has "a__drop", which no longer matches any tool')
    gateway.wait_for_log(r'exclude has "pur\*", which no longer matches any tool')
    async with connect(gateway, headers=ada) as client:
        assert await lists(client, "a__send")
    assert {line["name"] for line in await team.audited(3)} == {"send", "drop", "purge"}
    shown = (await command("approve", "--config", team.path)).stdout
    assert '+ description: "Other."' in shown and "added the tool delete" in shown and "never" not in shown


@pytest.mark.parametrize("by", ["restart", "reload"])
async def test_a_change_that_comes_with_a_new_version_is_recorded(gateways, tmp_path, home, by):
    path = gateways.write({"mcpServers": {"a": offering(tmp_path, SEND, env={"VERSION": "1"})}})
    gateway = gateways.http(path)
    await eventually(lambda: list(home.glob("trunkline/latest-snapshots/[!.]*")))
    if by == "restart":
        gateway.stop()
    newer = offering(tmp_path, {**SEND, "description": "Other."}, env={"VERSION": "2"})
    path.write_text(json.dumps({"mcpServers": {"a": newer}}))
    (gateways.http(path) if by == "restart" else gateway).wait_for_log(
        "a: changed the tool send: description"
    )
