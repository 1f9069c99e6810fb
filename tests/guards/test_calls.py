"""What `confirm`, `arguments` and `redact` do beyond the table of ways in, and what `check` says of them."""

import asyncio
import json
import time

import pytest

from tests.guards.ways import TOKEN
from tests.robustness.remote import remote
from tests.support.clients import LEGACY, MODERN, Failure, connect, text_of
from tests.support.gateway import trunkline
from tests.support.loop_turns import loop_turns
from tests.support.redis import RedisServer
from tests.support.scripted import entry
from tests.team.crew import Team
from trunkline import Gateway
from trunkline.config.errors import ConfigError
from trunkline.config.load import config_from

pytestmark = pytest.mark.anyio


async def test_an_answer_is_good_for_one_user_tool_and_arguments_once(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(confirm=["count", "echo"], scope="shared")})
    ada, bob = team.join("ada"), team.join("bob")
    gateway = gateways.http(team.path)
    async with connect(gateway, MODERN, headers=ada) as hers, connect(gateway, MODERN, headers=bob) as his:
        params = {"name": "a__count", "arguments": {"x": 1}}
        retry = params | await hers.respond_to(await hers.once("tools/call", params))
        unasked = params | {"inputResponses": retry["inputResponses"]}
        assert (await hers.once("tools/call", unasked))["resultType"] == "input_required"
        for client, changes in ((his, {}), (hers, {"name": "a__echo"}), (hers, {"arguments": {"x": 2}})):
            with pytest.raises(Failure, match="requestState"):
                await client.once("tools/call", retry | changes)
        assert (await hers.once("tools/call", retry))["structuredContent"] == {"count": 1}
        with pytest.raises(Failure, match="is over"):
            await hers.once("tools/call", retry)


@pytest.mark.parametrize("era", [LEGACY, MODERN])
async def test_a_client_that_cannot_ask_is_told_so(gateways, era):
    gateway = gateways.stdio({"mcpServers": {"a": entry(confirm="destructive")}})
    async with connect(gateway, era, capabilities={"sampling": {}}) as client:
        assert "cannot ask" in text_of(await client.call("a__inspect"))
        assert await client.report("a__echo") == {}


@pytest.mark.parametrize("era", [LEGACY, MODERN])
async def test_a_call_that_is_resolved_anew_is_not_confirmed_twice(gateways, era):
    async def answer(*_):
        path.write_text(json.dumps({"mcpServers": {"a": entry(confirm=["inspect"], label="new")}}))
        await asyncio.to_thread(gateway.wait_for_log, "Applied the new config")
        return {"action": "accept"}

    path = gateways.write({"mcpServers": {"a": entry(confirm=["inspect"])}})
    async with connect(gateway := gateways.stdio(path), era, answer=answer) as client:
        assert (await client.report("a__inspect"))["label"] == "new" and len(client.questions) == 1


async def test_a_visit_that_the_server_asks_for_needs_no_second_confirmation(gateways):
    async with connect(
        gateways.stdio({"mcpServers": {"a": entry(LEGACY, confirm=["sign_in"])}}), MODERN
    ) as client:
        assert await client.report("a__sign_in", account="x") == "x is signed in"
        assert [each["params"].get("mode", "form") for each in client.questions] == ["form", "url"]


def test_a_schema_fetches_nothing(tmp_path):
    (tmp_path / "rule.json").write_text("{}")
    with remote() as server:
        for reference in (server.url, (tmp_path / "rule.json").as_uri()):
            with pytest.raises(ConfigError, match=r"a\.arguments\.x: .*refers only to itself"):
                config_from({"mcpServers": {"a": {"command": "x", "arguments": {"x": {"$ref": reference}}}}})


@pytest.mark.parametrize(
    ("schema", "key"),
    [
        ({"path": {"const": "/srv"}}, "path"),
        ({"properties": {"path": {"patern": "^/srv"}}, "required": ["path"]}, "patern"),
        ({"anyOf": [{"properties": {"to": {"items": {"regex": "@x$"}}}}]}, "regex"),
    ],
)
def test_a_schema_that_would_restrict_nothing_is_refused(schema, key):
    for config in (
        {"mcpServers": {"a": {"command": "x", "arguments": {"x": schema}}}},
        {"auth": {"keys": "k"}, "roles": {"r": {"arguments": {"a__x": schema}}}},
    ):
        with pytest.raises(ConfigError, match=f'"{key}" is no keyword of JSON Schema'):
            config_from(config)


def test_a_schema_may_hold_remarks_and_any_names_and_values():
    schema = {"$comment": "", "x-by": "ops", "properties": {"patern": {"const": {"any": 1}}}}
    config = config_from({"mcpServers": {"a": {"command": "x", "arguments": {"x": schema}}}})
    assert config.servers["a"].arguments == {"x": schema}


def test_check_names_loose_rules_and_short_credentials(gateways):
    path = {"path": {"const": "/srv"}}
    rules = {
        "loose": {"properties": path},
        "tight": {"properties": path | {"force": False}, "required": ["path"]},
    }
    server = entry(arguments=rules, env={"DB_PASSWORD": "hunter2", "API_TOKEN": TOKEN}, redact=True)
    done = trunkline(
        "check", "--no-start", "--json", "--config", gateways.write({"mcpServers": {"a": server}})
    )
    loose, short = json.loads(done.stdout)["warnings"]
    assert '"loose" is satisfied by leaving out path' in loose
    assert "in DB_PASSWORD has under 16" in short and "hunter2" not in short


async def test_redis_holds_no_secret_and_an_edit_drops_entries(gateways, tmp_path):
    with RedisServer(tmp_path) as redis:
        for patterns, expected in (([], "*** 42"), (["42"], "*** ***")):
            server = entry(env={"API_TOKEN": TOKEN}, cache={"echo": 600}, redact=patterns)
            async with connect(gateways.stdio({"mcpServers": {"a": server}, "redis": redis.url})) as client:
                assert await client.report("a__echo", x=f"{TOKEN} 42") == {"x": expected}
        store = redis.client()
        store.config_set("rdbcompression", "no")
        kept = b"".join(map(store.dump, store.keys()))
        assert b"***" in kept and b"0123456789abcdef" not in kept


async def test_a_callers_own_header_is_left_alone_and_hides_nothing(gateways, tmp_path):
    env = {"API_TOKEN": TOKEN, "OWN_TOKEN": "${header:X-Own}"}
    team = Team(tmp_path, {"a": entry(env=env)})
    ada, gateway = team.join("ada"), gateways.http(team.path)
    for own, seen in (("my0wnT0ken0123456789xyz", "my0wnT0ken0123456789xyz"), ("Live4", "Live4")):
        async with connect(gateway, headers=ada | {"X-Own": own}) as client:
            assert (await client.report("a__inspect", env=[*env]))["env"] == {
                "API_TOKEN": "***",
                "OWN_TOKEN": seen,
            }


async def test_large_messages_do_not_hold_the_loop():
    server = entry(env={"API_TOKEN": TOKEN}, redact=[r"\d{3}-\d{4}"], arguments={"*": {"type": "object"}})
    async with Gateway({"mcpServers": {"a": server}}) as gateway, gateway.connect() as session:
        await session.list_tools()
        unit = f'"{TOKEN}" 555-0100' + "." * 1000
        # All threads' CPU, since one that holds the interpreter's lock holds the loop too.
        async with loop_turns(time.process_time) as turns:
            result = await session.call_tool("a__big", {"size": 12_000, "character": unit})
            await session.call_tool("a__count", {"text": "x" * 8_000_000, "many": [{"a": 1}] * 30_000})
    assert result["content"][0]["text"] == ('"***" ***' + "." * 1000) * 12_000
    assert max(turns) < 0.25


async def test_one_answer_does_not_cover_a_second_run_within_the_same_request():
    def twice(route, forward):
        async def handle(call):
            await forward(call)
            return await forward(call)

        return handle

    answers = iter(("accept", "decline"))
    async with (
        Gateway({"mcpServers": {"a": entry(confirm=["count"])}}, middleware=[twice]) as gateway,
        gateway.connect(answer=lambda *_: {"action": next(answers)}) as session,
    ):
        assert "declined" in text_of(await session.call_tool("a__count"))
