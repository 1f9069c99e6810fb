"""Descriptions at a URL, and services behind OAuth: who is sent which credentials, and outages."""

import asyncio
import base64
import json
from collections import Counter

import pytest

from tests.accounts.office import Office
from tests.openapi.test_rest_calls import answer, session_for
from tests.signin.conftest import provider  # noqa: F401
from tests.support.clients import connect
from tests.support.gateway import trunkline
from tests.support.oauth_server import OAuthServer

pytestmark = pytest.mark.anyio


class Shop(OAuthServer):
    """Serves `documents`, and under /api a service that takes this authorization server's tokens."""

    def __init__(self):
        super().__init__()
        self.url = f"{self.issuer}/api"
        paths = {f"/{name}": {"get": {"operationId": name}} for name in ("whoami", "open")}
        self.description = {"openapi": "3.1.0", "servers": [{"url": self.url}], "paths": paths}
        self.documents = {"/openapi.json": self.description}
        self.address = f"{self.issuer}/openapi.json"
        # What the documents are answered with: always, and without credentials.
        self.outage = self.refusal = None
        self.fetches, self.keys = Counter(), set()

    def answer(self, path, fields, headers):
        self.keys.add(key := headers.get("X-Key"))
        person = self.access_tokens.get(headers.get("Authorization", "").removeprefix("Bearer "), [None])[0]
        if path in self.documents:
            self.fetches[path] += 1
            status = self.outage or (not (person or key) and self.refusal) or 200
            return status, self.documents[path] if status == 200 else {}
        if path.startswith("/api/"):
            return (200, person) if person or path == "/api/open" else (401, {})
        # Unlike an MCP server, it does not say who its authorization server is.
        return (404, {}) if "protected-resource" in path else super().answer(path, fields, headers)


@pytest.fixture
def shop():
    with Shop() as server:
        yield server


def checked(gateways, entry):
    return trunkline("check", "--config", gateways.write({"mcpServers": {"api": entry}}))


def test_a_description_on_another_host_is_not_sent_the_services_key(gateways, shop):
    shop.refusal, entry = 403, {"openapi": shop.address, "headers": {"X-Key": "k"}}
    assert "set `baseUrl`" in checked(gateways, entry).stdout
    shop.refusal = 401
    assert "another host" in checked(gateways, entry | {"baseUrl": "http://127.0.0.1:9"}).stdout
    assert shop.keys == {None}
    assert checked(gateways, entry).returncode == 0
    shop.description["servers"] = [{"url": "http://127.0.0.1:9"}]
    assert "another host" in checked(gateways, entry).stdout


def test_a_wrong_address_is_told_what_to_be(gateways, service):
    servers = {
        "page": {"openapi": f"{service.url}/docs"},
        "root": {"openapi": f"{service.url}/nothing"},
        "bare": {"openapi": f"{service.url}/openapi.json", "baseUrl": "example.com"},
        "plain": {"openapi": f"{service.url}/openapi.json".replace("http:", "https:")},
    }
    checking = trunkline("check", "--json", "--config", gateways.write({"mcpServers": servers}))
    errors = {name: facts["error"] for name, facts in json.loads(checking.stdout)["servers"].items()}
    assert "it is a web page; name the JSON or YAML" in errors["page"]
    assert "give the address of the description itself" in errors["root"]
    assert errors["bare"].startswith("baseUrl: is not a web address")
    assert "does not speak TLS there" in errors["plain"]


@pytest.mark.parametrize(
    ("password", "sent"), [("p@127.0.0.1:9/w#r?d [x]",) * 2, ("a%2Fb-c-d-e", "a/b-c-d-e")]
)
def test_a_password_from_a_variable_is_never_taken_for_the_host(gateways, service, password, sent):
    entry = {"openapi": f"{service.url}/openapi.json", "baseUrl": service.url.replace("//", "//ann:${WORD}@")}
    path = gateways.write({"mcpServers": {"api": entry}})
    assert trunkline("call", "api__logo", "--config", path, env={"WORD": password}).returncode == 0
    assert (
        service.requests[-1][2]["authorization"]
        == "Basic " + base64.b64encode(f"ann:{sent}".encode()).decode()
    )


async def test_calls_go_on_while_the_descriptions_host_is_down(shop):
    shop.documents["/open.json"] = shop.description["paths"]["/open"]
    shop.description["paths"]["/open"] = {"$ref": "open.json"}
    for shop.outage in (None, 503):
        async with session_for({"openapi": shop.address}) as session:
            assert await answer(session, "open") is None
    assert shop.fetches == {"/openapi.json": 2, "/open.json": 2}


async def test_a_missing_part_is_asked_for_once(shop):
    shop.description["paths"] |= {f"/{n}": {"$ref": f"gone.json#/{n}"} for n in range(50)}
    asked, usual = [], shop.answer
    shop.answer = lambda path, *rest: asked.append(path) or usual(path, *rest)
    async with session_for({"openapi": shop.address}) as session:
        assert len(await session.list_tools()) == 2
    assert asked.count("/gone.json") == 1


@pytest.mark.parametrize("refusal", [None, 401])
@pytest.mark.parametrize("grant", ["client-credentials", "jwt-bearer", "token-exchange", "on-behalf-of"])
async def test_a_grant_without_a_browser(shop, refusal, grant):
    shop.refusal, shop.client_secrets, shop.other_grant = refusal, {"robot": "s"}, lambda form: "robot"
    oauth = {"grant": grant, "clientId": "robot", "clientSecret": "s", "assertion": "a.b.c"}
    oauth |= {"issuer": shop.issuer} if refusal else {"tokenUrl": f"{shop.issuer}/token"}
    async with session_for({"openapi": shop.address, "oauth": oauth}) as session:
        assert await answer(session, "whoami") == "robot"
        shop.access_tokens.clear()
        assert await answer(session, "whoami") == "robot"


async def test_a_service_that_wants_a_login_says_how(gateways, shop):
    config = gateways.write({"mcpServers": {"api": {"openapi": shop.address, "oauth": {}}}})
    done = await asyncio.to_thread(trunkline, "call", "api__whoami", "--config", config)
    assert "trunkline login api" in done.stdout + done.stderr


@pytest.mark.parametrize("refusal", [None, 401])
async def test_each_user_connects_their_own_account(gateways, shop, refusal):
    shop.refusal = refusal
    office = Office(
        gateways, {"crm": {"openapi": shop.address, "baseUrl": shop.url, "oauth": {"issuer": shop.issuer}}}
    )
    members = [await office.member(name) for name in ("ann", "bob")]
    assert "/connect/crm" in await members[0].call()
    for member in members:
        await member.visit()
    assert [json.loads(await member.call()) for member in members] == ["ann", "bob"]


async def test_each_user_is_themselves_by_an_exchange(gateways, shop, provider):  # noqa: F811
    shop.client_secrets = {"gateway": "s"}
    shop.other_grant = lambda form: provider.access_tokens[form["subject_token"]][0]
    provider.people["bob"] = {"roles": ["dev"]}
    oauth = {"grant": "token-exchange", "clientId": "gateway", "clientSecret": "s"}
    office = Office(gateways, {"crm": {"openapi": shop.address, "oauth": oauth}}, provider)
    for user in ("alice", "bob"):
        async with connect(office.gateway, headers=(await office.app().sign_in(user)).headers) as client:
            assert json.loads(await client.report("crm__whoami")) == user


async def test_an_account_at_a_service_that_publishes_no_metadata(gateways, shop):
    def answer(path, fields, headers, usual=shop.answer):
        if path == "/authorize":
            shop.clients["gateway"] = [fields["redirect_uri"]]
        return (404, {}) if ".well-known" in path else usual(path, fields, headers)

    shop.answer, shop.client_secrets = answer, {"gateway": "s"}
    oauth = {"clientId": "gateway", "clientSecret": "s"}
    oauth |= {"tokenUrl": f"{shop.issuer}/token", "authorizationUrl": f"{shop.issuer}/authorize"}
    ann = await Office(gateways, {"crm": {"openapi": shop.address, "oauth": oauth}}).member("ann")
    await ann.visit()
    assert json.loads(await ann.call()) == "ann"
