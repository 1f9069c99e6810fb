"""Every user gets an instance, with their current secrets, for as long as they have access."""

import asyncio

import pytest

import trunkline
from tests.fidelity.rig import catalog, tool_named
from tests.robustness.watch import config, ended, is_running, logged, pid_of, starts
from tests.support.clients import Failure, connect
from tests.support.clock import skip
from tests.support.polling import eventually
from tests.support.scripted import LEGACY, MODERN, entry, listening
from tests.team.crew import Team
from trunkline.util import clock

pytestmark = pytest.mark.anyio
WITH_TOKEN = {"env": {"TOKEN": "${header:X-Token}"}}


async def test_more_users_of_a_remote_server_than_a_small_team_has_are_all_served(gateways, tmp_path):
    with listening("json", MODERN) as url:
        team = Team(tmp_path, {"a": {"url": url}})
        users = [team.join(f"user{number}") for number in range(135)]
        gateway = gateways.http(team.path)
        for number, headers in enumerate(users):
            async with connect(gateway, MODERN, headers=headers) as client:
                assert await client.report("a__echo", x=number) == {"x": number}


@pytest.mark.parametrize("idle", [{}, {"idle": 600}])
async def test_a_child_gives_way_only_if_its_entry_has_idle(gateways, tmp_path, idle):
    team = Team(tmp_path, {"a": entry(env={"NAME": "${user}"}, **idle)}, limits={"instances": 2})
    ada, bob, eve = map(team.join, ("ada", "bob", "eve"))
    gateway, pids = gateways.http(team.path), []
    for headers in (ada, bob):
        async with connect(gateway, headers=headers) as client:
            pids.append(await pid_of(client, "a"))
    async with connect(gateway, headers=eve) as client:
        assert "a__echo" in await client.names()
        if idle:
            await pid_of(client, "a")
            await ended(pids.pop(0))
        else:
            with pytest.raises(Failure, match=r"limits\.instances"):
                await client.call("a__echo")
            await logged(gateway, r"Refused 'eve'.*limits\.instances")
    assert all(map(is_running, pids))


async def test_a_user_who_is_refused_an_instance_is_shown_their_own_list(gateways, tmp_path):
    record = tmp_path / "record"
    server = entry(catalog=str(tmp_path / "NAME.json"), record=str(record))
    server["args"][-1] = server["args"][-1].replace("NAME", "${user}")
    team, users = Team(tmp_path, {"a": server}, limits={"instances": 1}), ("ada", "bob", "eve", "kim")
    headers = {user: team.join(user) for user in users}
    gateway = gateways.http(team.path)

    async def own_tools(user):
        catalog(tmp_path, user, tools=[tool_named(f"of_{user}")])
        async with connect(gateway, headers=headers[user]) as client:
            names = [name for name in await client.names() if "__of_" in name]
            if user != "ada":
                with pytest.raises(Failure, match=r"limits\.instances"):
                    await client.call(f"a__of_{user}")
            return names

    assert await own_tools("ada") == ["a__of_ada"]
    for _ in range(2):
        assert await asyncio.gather(*map(own_tools, users[1:])) == [[f"a__of_{user}"] for user in users[1:]]
    first, *others = starts(record)
    await ended(*others)
    assert (is_running(first), len(others)) == (True, 3)


async def test_revoking_a_user_ends_their_suspended_call_at_a_shared_server(gateways, tmp_path):
    with listening("http", LEGACY, record=str(record := tmp_path / "record")) as url:
        team = Team(tmp_path, {"a": {"url": url, "scope": "shared"}})
        ada, _ = team.join("ada"), team.join("bob")
        async with connect(gateways.http(team.path), MODERN, headers=ada) as client:
            asked = await client.once("tools/call", {"name": "a__ask", "arguments": {}})
            assert asked["resultType"] == "input_required"
            assert "notifications/cancelled" not in record.read_text().rpartition("tools/call")[2]
            team.revoke("ada")
            await eventually(
                lambda: "notifications/cancelled" in record.read_text().rpartition("tools/call")[2]
            )


async def test_revoking_a_user_ends_their_instances_and_nobody_elses(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(**WITH_TOKEN)})
    ada, bob = team.join("ada"), team.join("bob")
    gateway, pids = gateways.http(team.path), []
    for headers, token in ((ada, "one"), (ada, "two"), (bob, "one")):
        async with connect(gateway, MODERN, headers={**headers, "X-Token": token}) as client:
            pids.append(await pid_of(client, "a"))
    team.revoke("ada")
    await ended(*pids[:2])
    assert is_running(pids[2])


async def test_a_renewed_token_ends_the_old_instance_but_a_second_device_keeps_its_own(tmp_path):
    team = Team(tmp_path, {"a": entry(**WITH_TOKEN)})
    async with trunkline.Gateway.from_file(team.path) as gateway:

        async def pid_with(token):
            async with gateway.connect(user="ada", roles=["dev"], headers={"X-Token": token}) as session:
                return (await session.call_tool("a__inspect", {}))["structuredContent"]["pid"]

        with clock.stopped():
            old, laptop, phone = [await pid_with(token) for token in ("old", "laptop", "phone")]
        clock.advance(2)
        assert await pid_with("laptop") == laptop
        clock.advance(11)
        await ended(old)
        for _ in range(3):
            assert [await pid_with("laptop"), await pid_with("phone")] == [laptop, phone]
            await skip(11)


async def test_many_renewals_leave_few_instances_and_refuse_nobody(gateways, tmp_path):
    with listening("json", MODERN) as url:
        team = Team(
            tmp_path,
            {"a": {"url": url, "headers": {"X-Token": "${header:X-Token}"}}},
            limits={"instances": 30},
        )
        ada, gateway = team.join("ada"), gateways.http(team.path)
        for number in range(40):
            async with connect(gateway, MODERN, headers={**ada, "X-Token": str(number)}) as client:
                assert (await client.report("a__inspect"))["headers"]["x-token"] == str(number)


@pytest.mark.parametrize("kind", ["header", "env", "envFile"])
async def test_a_renewed_secret_file_is_picked_up(gateways, tmp_path, kind):
    def write(value):
        (tmp_path / "token").write_text(f"TOKEN={value}\n" if kind == "envFile" and value else value)

    async def token_seen():
        seen = await client.report("a__inspect", env=["TOKEN"])
        return seen["headers"]["x-token"] if kind == "header" else seen["env"]["TOKEN"]

    write("first")
    with listening("http", LEGACY) as url:
        servers = {
            "header": {"url": url, "headers": {"X-Token": "${file:token}"}},
            "env": entry(env={"TOKEN": "${file:token}"}),
            "envFile": entry(envFile="token"),
        }
        async with connect(gateways.stdio(config(a=servers[kind]))) as client:
            await client.subscribe("a+note://first")
            assert await token_seen() == "first"
            # As it is for a moment while it is being written.
            write("")
            assert await token_seen() == "first"
            write("second")
            assert await token_seen() == "second"
            await client.report("a__until", watched="note://first")
            await client.report("a__touch", uri="note://first")
            assert await client.notified("notifications/resources/updated")
