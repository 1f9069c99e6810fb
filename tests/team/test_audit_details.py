"""What an audit line says besides the call itself, and the lines for what is no call."""

import json
import os
import re

import httpx
import pytest

from tests.robustness.remote import remote
from tests.support.clients import Failure, connect
from tests.support.gateway import trunkline
from tests.support.polling import eventually
from tests.support.scripted import LEGACY, MODERN, entry
from tests.team.crew import Team, bearer
from trunkline.access.keys import id_of

pytestmark = pytest.mark.anyio


@pytest.fixture
def server():
    with remote() as server:
        yield server


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_line_says_why_who_and_from_where_and_the_log_shares_its_id(
    gateways, tmp_path, server, revision
):
    secret, own = "the-servers-secret", "the-callers-token"
    sent = {"Authorization": "Bearer ${TOKEN}", "X-Mine": "${header:X-Mine}"}
    team = Team(tmp_path, {"a": entry(), "b": {"url": server.url, "headers": sent}})
    server.faults.append(lambda handler: handler.fail(f"bad {secret} {own} 4111111111"))
    gateway, key = gateways.http(team.path, env={"TOKEN": secret}), team.key("ada")
    headers = {**bearer(key), "X-Forwarded-For": "10.0.0.1, 2001:db8::7", "X-Mine": own}
    async with connect(gateway, revision, headers=headers) as client:
        await client.call("a__echo")
        await client.call(
            "a__reply", {"result": {"content": [{"type": "text", "text": "mine"}], "isError": True}}
        )
        with pytest.raises(Failure):
            await client.call("b__work", {"card": [4111111111]})
        await client.call("a__crash")
    lines = ok, tool_error, error, failed = await team.audited(4)

    assert {(line["credential"], line["address"]) for line in lines} == {(id_of(key.encode()), "2001:db8::7")}
    assert all(line["client"] for line in lines)
    assert len({line["callId"] for line in lines}) == 4
    assert "cause" not in ok
    assert "mine" not in json.dumps(tool_error) and tool_error["cause"]
    assert error["cause"] == "bad *** *** ***"
    assert "exited with code 1" in failed["cause"]
    gateway.wait_for_log(f"{failed['callId']}.*exited with code 1")
    assert secret not in gateway.log and own not in gateway.log


async def test_a_question_is_told_from_a_call_that_ran(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(confirm=["echo"])})
    async with connect(gateways.http(team.path), MODERN, headers=team.join("ada")) as client:
        await client.call("a__echo")
    asked, ran = await team.audited(2)
    assert "has not finished" in asked["cause"] and "cause" not in ran


async def test_a_guards_refusal_is_recorded_without_the_arguments(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(arguments={"echo": {"properties": {"path": {"const": "/srv"}}}})})
    async with connect(gateways.http(team.path), headers=team.join("ada")) as client:
        assert (await client.call("a__echo", {"path": 'my "diary"\n' * 500}))["isError"]
    [line] = await team.audited(1)
    assert "/srv" in line["cause"] and "diary" not in line["cause"]


async def test_refused_credentials_and_admin_actions_get_lines_and_a_flood_gets_few(gateways, tmp_path):
    team = Team(tmp_path, {"a": entry(lazy=True)})
    root, ada, old = team.key("root", "ops"), team.key("ada"), team.key("bob")
    team.revoke("bob")
    async with httpx.AsyncClient(base_url=gateways.http(team.path).url.removesuffix("/mcp")) as http:
        await http.post("/mcp", json={})
        await http.post("/mcp", json={}, headers=bearer(old))
        await http.get("/metrics", headers=bearer(ada))
        await http.post("/cache/clear?server=a", headers=bearer(root))
        lines = await team.audited(3)
        assert [(line["user"], line["method"], line["name"], line["outcome"]) for line in lines] == [
            ("", "authenticate", "/mcp", "refused"),
            ("ada", "authenticate", "/metrics", "refused"),
            ("root", "cache/clear", "a", "ok"),
        ]
        assert [line["credential"] for line in lines] == [id_of(key.encode()) for key in (old, ada, root)]
        assert "revoked" in lines[0]["cause"] and lines[0]["address"] == "127.0.0.1"

        for _ in range(200):
            await http.post("/mcp", json={}, headers=bearer("tlk_wrong"))

    def refusals():
        lines = team.audit_path.read_text().splitlines()[3:]
        return [int(found[1]) if (found := re.search(r"(\d+) more were not", line)) else 1 for line in lines]

    await eventually(lambda: sum(refusals()) == 200)
    assert len(refusals()) < 100


def test_the_key_commands_leave_the_lines_that_the_console_does(tmp_path):
    team = Team(tmp_path)
    first, _ = (trunkline("key", "add", "ada", "--role", "dev", "--config", team.path) for _ in range(2))
    id = id_of(first.stdout.strip().encode())
    for words in (["ada", "--id", id], ["nobody"], ["ada"]):
        trunkline("key", "revoke", *words, "--config", team.path)
    added, _, *revoked = map(json.loads, team.audit_path.read_text().splitlines())
    assert [(line["method"], line["name"], line["credential"]) for line in (added, *revoked)] == [
        ("key/add", f"ada/{id}", "cli"),
        ("key/revoke", f"ada/{id}", "cli"),
        ("user/revoke", "ada", "cli"),
    ]


@pytest.mark.parametrize("path", ["/dev/stdout", "absent/audit.jsonl", "pipe"])
def test_a_trail_that_a_command_cannot_share_neither_stops_it_nor_spoils_its_output(tmp_path, path):
    os.mkfifo(tmp_path / "pipe")
    team = Team(tmp_path, audit=path)
    done = trunkline("key", "add", "ada", "--role", "dev", "--config", team.path)
    assert done.returncode == 0 and re.fullmatch(r"tlk_\w+\n", done.stdout)
    assert "has no audit line" in done.stderr


@pytest.mark.parametrize("padding", [0, 20_000])
async def test_an_http_failure_is_recorded_without_the_arguments_that_it_quotes(
    gateways, tmp_path, server, padding
):
    team = Team(tmp_path, {"b": {"url": server.url}})
    server.faults.append(lambda handler: handler.answer(500, b"No such card: 4111111111."))
    async with connect(gateways.http(team.path), headers=team.join("ada")) as client:
        told = await client.call("b__work", {"card": 4111111111, "padding": "x" * padding})
    [line] = await team.audited(1)
    assert "4111111111" in str(told)
    assert "HTTP 500" in line["cause"] and "4111111111" not in line["cause"]


async def test_a_key_has_a_name_an_id_and_an_end(gateways, tmp_path):
    team = Team(tmp_path)
    url = gateways.http(team.path).url

    def key(*words):
        return trunkline("key", *words, "--config", team.path)

    def works(secret):
        return httpx.post(url, json={}, headers=bearer(secret)).status_code != 401

    laptop, other = (
        key("add", "ada", "--role", "dev", "--name", "laptop", "--expires", "90d"),
        team.key("ada"),
    )
    secret, id = laptop.stdout.strip(), re.search(r"id is (\w+)", laptop.stderr)[1]
    assert re.search(rf"ada +dev .* {id} +laptop +expires 20", key("list").stdout)
    assert works(secret)
    assert "has no key" in key("revoke", "bob", "--id", id).stderr
    assert "has no key" in key("revoke", "ada", "--id", "").stderr
    assert key("revoke", "ada", "--id", id).returncode == 0
    await eventually(lambda: not works(secret))
    assert works(other)
    for expiry in ("soon", "0d", "2001-01-01", "999999999y"):
        assert key("add", "ada", "--role", "dev", "--expires", expiry).returncode == 2
    assert len(json.loads(team.keys_path.read_text())["keys"]) == 1
