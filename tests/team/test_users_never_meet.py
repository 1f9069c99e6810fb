import asyncio
import json
from contextlib import AsyncExitStack

import httpx
import pytest

from tests.robustness.watch import until_listed
from tests.support.clients import LEGACY, MODERN, Failure, connect, text_of
from tests.support.scripted import entry, listening
from tests.team.crew import Team, bearer

pytestmark = pytest.mark.anyio

USERS = [f"user-{number:02}" for number in range(50)]


def answering_as(user):
    def answer(method, params):
        assert params["message"] == f"For {user}"
        return {"action": "accept", "content": {"name": user}}

    return answer


def question_for(user):
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    return {"method": "elicitation/create", "params": {"message": f"For {user}", "requestedSchema": schema}}


async def test_fifty_users_call_and_answer_at_once_and_nothing_crosses(gateways, tmp_path, provider):
    record = tmp_path / "seen.jsonl"
    with listening("http", LEGACY, record=str(record)) as remote:
        servers = {
            "old": entry(LEGACY, env={"WHO": "${user}"}, cache={"inspect": 600}, record=str(record)),
            "new": entry(MODERN, scope="shared", record=str(record)),
            "web": {"url": remote, "headers": {"X-Token": "${header:X-Web-Token}"}},
        }
        team = Team(tmp_path, servers, auth={"keys": "keys.json", "jwt": provider.config})
        secrets = {
            user: team.key(user) if i % 4 < 2 else provider.token(user) for i, user in enumerate(USERS)
        }
        gateway = gateways.http(team.path)
        everyone_is_asked = {server: asyncio.Barrier(len(USERS)) for server in servers}

        async def work(user, client):
            usual = client.answer
            await client.set_log_level("error")
            for server, barrier in everyone_is_asked.items():

                async def answer_with_the_rest(method, params, barrier=barrier):
                    await barrier.wait()
                    return usual(method, params)

                client.answer = answer_with_the_rest
                result = await client.call(
                    f"{server}__ask", {"rounds": [{"q": question_for(user)}]}, timeout=120
                )
                assert result["structuredContent"]["answers"][0]["q"]["content"] == {"name": user}
                await client.call(f"{server}__progress", {"steps": 2}, meta={"progressToken": "same"})

            # A log line on stdio names no call, so only a user's own instances can be told apart.
            for server in ("old", "web"):
                await client.call(f"{server}__log", {"data": user, "levels": ["error"]})
            assert [note["data"] for note in client.received("notifications/message")] == [user] * 2
            assert [note["progress"] for note in client.received("notifications/progress")] == [1, 2] * 3
            assert len(client.questions) == 3
            # Any other call may be a write, which empties the server's cache.
            await everyone_is_asked["old"].wait()
            own, again = [await client.call("old__inspect", {"env": ["WHO"]}) for _ in range(2)]
            assert own["structuredContent"]["env"] == again["structuredContent"]["env"] == {"WHO": user}
            assert "trunkline/cacheAgeMs" in again["_meta"]
            web = await client.report("web__inspect")
            assert web["headers"]["x-token"] == f"token-of-{user}"
            assert secrets[user] not in json.dumps(web)
            return own["structuredContent"]["pid"], web["headers"]["mcp-session-id"]

        async with AsyncExitStack() as stack:
            clients = {
                user: await stack.enter_async_context(
                    connect(
                        gateway,
                        (LEGACY, MODERN)[i % 2],
                        headers={**bearer(secrets[user]), "X-Web-Token": f"token-of-{user}"},
                        answer=answering_as(user),
                    )
                )
                for i, user in enumerate(USERS)
            }
            instances = await asyncio.gather(*(work(user, client) for user, client in clients.items()))

    assert [len(set(column)) for column in zip(*instances, strict=True)] == [50, 50]
    seen = record.read_text() + gateway.log + team.audit_path.read_text()
    assert "For user-49" in seen
    assert not [user for user, secret in secrets.items() if secret[-40:] in seen]


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_list_starts_no_process_and_shows_no_other_users_changes(gateways, tmp_path, revision):
    record = tmp_path / "seen.jsonl"
    team = Team(tmp_path, {"a": entry(record=str(record))})
    gateway = gateways.http(team.path)

    def processes():
        return {json.loads(line)["pid"] for line in record.read_text().splitlines()}

    async with connect(gateway, revision, headers=team.join("ada")) as ada:
        await ada.watch_lists()
        await ada.call("a__add", {"name": "adas_own"})
        await until_listed(ada, "a__adas_own")
        before = processes()
        for user in ("bob", "eve"):
            async with connect(gateway, revision, headers=team.join(user)) as other:
                names = await other.names()
                assert "a__echo" in names
                assert "a__adas_own" not in names
        assert processes() == before


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_resource_update_reaches_only_the_user_whose_instance_sent_it(gateways, tmp_path, revision):
    team = Team(tmp_path, {"a": entry()})
    gateway = gateways.http(team.path)
    async with (
        connect(gateway, revision, headers=team.join("ada")) as ada,
        connect(gateway, revision, headers=team.join("bob")) as bob,
    ):
        for client in (ada, bob):
            await client.subscribe("a+note://first")
            await client.call("a__until", {"watched": "note://first"})
        for client, part in ((ada, "/ada"), (bob, "/bob")):
            await client.call("a__touch", {"uri": "note://first", "part": part})
            await client.notified("notifications/resources/updated", lambda p, part=part: part in p["uri"])
        assert [note["uri"] for note in bob.received("notifications/resources/updated")] == [
            "a+note://first/bob"
        ]


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_users_own_credential_reaches_their_instance_and_nothing_else(gateways, tmp_path, revision):
    team = Team(tmp_path, {"a": entry(env={"MINE": "${header:X-Mine}"}), "b": entry()})
    gateway = gateways.http(team.path)
    ada, secrets = team.join("ada"), ["first-of-ada-0123", "second-of-ada-4567"]

    for secret in secrets:
        async with connect(gateway, revision, headers={**ada, "X-Mine": secret}) as client:
            assert "a__inspect" in await client.names()
            assert (await client.report("a__inspect", env=["MINE"]))["env"] == {"MINE": secret}
            await client.call("a__crash", {"stderr": f"I was given {secret}"})
    async with connect(gateway, revision, headers=team.join("bob")) as bob:
        assert "no x-mine header" in text_of(await bob.call("a__inspect"))
        assert await bob.report("b__echo", x=1) == {"x": 1}

    status = httpx.get(gateway.url.replace("/mcp", "/status.json"), headers=team.join("root", "ops")).text
    assert "I was given" in status
    await team.audited(6)
    assert not [secret for secret in secrets if secret in status + gateway.log + team.audit_path.read_text()]


async def test_a_users_name_stays_plain_data(gateways, tmp_path, provider):
    (tmp_path / "users" / "ada").mkdir(parents=True)
    servers = {
        "named": entry(env={"WHO": "${user}"}),
        "housed": entry(cwd=str(tmp_path / "users" / "${user}")),
    }
    team = Team(tmp_path, servers, auth={"jwt": provider.config})
    gateway = gateways.http(team.path, env={"PRIVATE": "the operator's"})

    name = "${PRIVATE} $(id) ${user}"
    async with connect(gateway, headers=bearer(provider.token(name))) as client:
        assert (await client.report("named__inspect", env=["WHO"]))["env"] == {"WHO": name}
    async with connect(gateway, headers=bearer(provider.token("ada"))) as client:
        assert (await client.report("housed__inspect"))["cwd"].endswith("ada")
    for name in ("..", "../users/ada", "ada/."):
        async with connect(gateway, headers=bearer(provider.token(name))) as client:
            try:
                refusal = text_of(await client.call("housed__inspect"))
            except Failure as failure:
                refusal = failure.message
            assert "the user's name cannot be used" in refusal
