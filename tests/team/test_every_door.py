"""Every endpoint and method, tried with every kind of credential on one gateway."""

import asyncio
import json
from types import SimpleNamespace

import httpx
import pytest

from tests.support.clients import CAPABILITIES, LEGACY, META, MODERN, Client, Failure, connect
from tests.support.gateway import Gateways
from tests.support.scripted import entry
from tests.support.scripted_headers import mirrored
from tests.team.crew import ROLES, Team, bearer
from tests.team.provider import Provider

pytestmark = pytest.mark.anyio

STRANGERS = ["no one", "unknown key", "revoked key", "expired token", "wrong audience", "forged token"]
# Alice may use the server `vault`, and Mallory only `lobby`. Root is an admin.
RIGHT = ["alice's key", "alice's token"]
WRONG = ["mallory's key", "mallory's token"]
ADMINS = ["root's key", "root's token"]
ENDPOINTS = ["/mcp", "/servers/vault/mcp"]
WITH_TASKS = {**CAPABILITIES, "extensions": {META + "tasks": {}}}


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    folder = tmp_path_factory.mktemp("doors")
    with Provider() as provider, Provider() as forger, Gateways(folder) as gateways:
        team = Team(
            folder,
            {"vault": entry(instructions="The vault's manual"), "lobby": entry()},
            auth={"keys": "keys.json", "jwt": provider.config},
            roles={**ROLES, "dev": {"allow": ["vault__*"]}, "guest": {"allow": ["lobby__*"]}},
        )
        credentials = {
            "unknown key": "tlk_" + "0" * 64,
            "revoked key": team.key("former", "ops"),
            "expired token": provider.token("root", ["ops"], lifetime=-1),
            "wrong audience": provider.token("root", ["ops"], aud="another-service"),
            "forged token": forger.token("root", ["ops"], iss=provider.issuer),
        }
        for user, role in (("alice", "dev"), ("mallory", "guest"), ("root", "ops")):
            credentials[f"{user}'s key"] = team.key(user, role)
            credentials[f"{user}'s token"] = provider.token(user, [role])
        team.revoke("former")
        gateway = gateways.http(team.path, env={"TRUNKLINE_HOME": str(folder / "home")})
        headers = {"no one": {}} | {who: bearer(secret) for who, secret in credentials.items()}
        yield SimpleNamespace(origin=gateway.url.removesuffix("/mcp"), headers=headers)
        everything_written = gateway.log + team.audit_path.read_text()
        assert not [who for who, secret in credentials.items() if secret[-40:] in everything_written]


def requests_for(endpoint, revision):
    """Return (method, params) for all that names something of the vault."""
    name, uri = ("vault__", "vault+") if endpoint == "/mcp" else ("", "")
    argument = {"name": "content", "value": "a"}
    template = {"type": "ref/resource", "uri": uri + "note://items/{id}"}
    yield "tools/call", {"name": name + "echo", "arguments": {}}
    yield "prompts/get", {"name": name + "greet"}
    yield "resources/read", {"uri": uri + "note://first"}
    yield "resources/read", {"uri": uri + "note://items/7"}
    yield "completion/complete", {"ref": {"type": "ref/prompt", "name": name + "greet"}, "argument": argument}
    yield "completion/complete", {"ref": template, "argument": argument}
    if revision == LEGACY:
        yield "resources/subscribe", {"uri": uri + "note://first"}


LISTS = ["tools/list", "prompts/list", "resources/list", "resources/templates/list"]
OTHER_METHODS = [
    *LISTS,
    *["initialize", "server/discover", "ping", "logging/setLevel", "resources/unsubscribe"],
    *["subscriptions/listen", "notifications/initialized", "notifications/cancelled", "no/such/method"],
    *["tasks/get", "tasks/list", "tasks/result", "tasks/update", "tasks/cancel"],
    *["skills/list", "skills/get", "resources/directory/read"],
]


async def attempt(http, verb, url, headers, message=None):
    accept = {"Accept": "application/json, text/event-stream"}
    async with http.stream(verb, url, headers={**accept, **headers}, json=message) as response:
        return response


@pytest.mark.parametrize(
    ("verb", "path", "admins_only", "status"),
    [
        ("GET", "/healthz", False, 200),
        ("GET", "/readyz", False, 200),
        ("GET", "/affinity", False, 204),
        ("GET", "/", False, 200),
        ("GET", "/page/main.js", False, 200),
        ("GET", "/.well-known/oauth-protected-resource", False, 200),
        ("GET", "/.well-known/oauth-protected-resource/mcp", False, 200),
        ("GET", "/.well-known/oauth-protected-resource/servers/absent/mcp", False, 200),
        ("GET", "/metrics", True, 200),
        ("HEAD", "/metrics", True, 200),
        ("GET", "/status.json", True, 200),
        ("GET", "/console/server?name=vault", True, 200),
        ("GET", "/console/matches?q=vault", True, 200),
        ("GET", "/console/people", True, 200),
        ("POST", "/cache/clear", True, 200),
        ("POST", "/cache/clear?server=vault", True, 200),
        ("POST", "/cache/clear?server=absent", True, 404),
        ("GET", "/cache/clear", False, 405),
        ("POST", "/metrics", False, 405),
        ("GET", "/metrics/", False, 404),
        ("GET", "/page/%2e%2e/operate.py", False, 404),
    ],
)
async def test_the_operators_paths(house, verb, path, admins_only, status):
    async with httpx.AsyncClient() as http:
        # A list waits for the servers, after which the gateway is ready.
        async with connect(house.origin + "/mcp", headers=house.headers["root's key"]) as root:
            await root.list()
        for who, headers in house.headers.items():
            response = await http.request(verb, house.origin + path, headers=headers)
            if admins_only and who not in ADMINS:
                assert response.status_code == (401 if who in STRANGERS else 403), who
            else:
                assert response.status_code == status, who
            assert who in ADMINS or "vault" not in response.text


@pytest.mark.parametrize("endpoint", [*ENDPOINTS, "/servers/absent/mcp"])
@pytest.mark.parametrize("who", STRANGERS)
async def test_a_stranger_gets_only_a_challenge(house, who, endpoint):
    url, headers = house.origin + endpoint, house.headers[who]
    home = house.origin + endpoint.replace("absent", "vault")
    async with httpx.AsyncClient() as http, connect(home, headers=house.headers["alice's key"]) as alice:
        session = {**headers, "Mcp-Session-Id": alice.transport.headers["Mcp-Session-Id"]}
        named = {"name": "vault__echo", "uri": "vault+note://first", "taskId": "1"}
        attempts = [(verb, sent, None) for verb in ("GET", "DELETE") for sent in (headers, session)]
        for method, params in [*requests_for(endpoint, LEGACY), *((m, named) for m in OTHER_METHODS)]:
            legacy, modern = (Client(None, era).message(method, params) for era in (LEGACY, MODERN))
            attempts += [("POST", session, legacy), ("POST", headers | mirrored(modern, []), modern)]
        if who == "forged token":
            # Each makes the gateway look for a new signing key, which it does only so often.
            responses = await asyncio.gather(*(attempt(http, verb, url, *rest) for verb, *rest in attempts))
        else:
            responses = [await attempt(http, verb, url, *rest) for verb, *rest in attempts]

        assert {response.status_code for response in responses} == {401}
        [challenge] = {response.headers["WWW-Authenticate"] for response in responses}
        assert (
            f'resource_metadata="{house.origin}/.well-known/oauth-protected-resource{endpoint}"' in challenge
        )
        assert ("invalid_token" in challenge) == (who != "no one")
        assert await alice.request("ping") == {}


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
@pytest.mark.parametrize("endpoint", ENDPOINTS)
@pytest.mark.parametrize("who", RIGHT)
async def test_the_right_user_may_do_everything(house, who, endpoint, revision):
    async with connect(house.origin + endpoint, revision, headers=house.headers[who]) as alice:
        for method in LISTS:
            listed = json.dumps(await alice.request(method))
            assert "lobby" not in listed
            assert '"name"' in listed
        for method, params in requests_for(endpoint, revision):
            assert not (await alice.request(method, params)).get("isError"), method


async def refusal_of(client, method, params):
    with pytest.raises(Failure) as refused:
        await client.request(method, params)
    return refused.value.status, json.dumps(refused.value.error)


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
@pytest.mark.parametrize("who", WRONG)
async def test_for_the_wrong_user_the_vault_does_not_exist(house, who, revision):
    headers = house.headers[who]
    async with connect(house.origin + "/mcp", revision, headers=headers) as mallory:
        shown = json.dumps([mallory.hello, *[await mallory.request(method) for method in LISTS]])
        assert "lobby" in shown
        assert "vault" not in shown
        by_uri = [(m, {"uri": "vault+note://first"}) for m in ("skills/get", "resources/directory/read")]
        for method, params in [*requests_for("/mcp", revision), *by_uri]:
            absent = json.loads(json.dumps(params).replace("vault", "never"))
            status, error = await refusal_of(mallory, method, params)
            assert (status, error.replace("vault", "never")) == await refusal_of(mallory, method, absent)
        if revision == MODERN:
            _, accepted = await mallory.listen(
                resourceSubscriptions=["vault+note://first", "lobby+note://first"]
            )
            assert accepted["notifications"]["resourceSubscriptions"] == ["lobby+note://first"]

    refusals = []
    for server in ("vault", "never"):
        with pytest.raises(Failure) as refused:
            async with connect(f"{house.origin}/servers/{server}/mcp", revision, headers=headers):
                pass
        refusals.append((refused.value.status, refused.value.message.replace(server, "")))
    assert refusals[0] == refusals[1]
    assert refusals[0][0] == 404


@pytest.mark.parametrize("endpoint", ENDPOINTS)
@pytest.mark.parametrize("who", [*WRONG, *ADMINS])
async def test_a_session_is_its_users_alone(house, who, endpoint):
    url = house.origin + endpoint
    async with httpx.AsyncClient() as http, connect(url, headers=house.headers["alice's key"]) as alice:
        stolen = {**alice.transport.headers, **house.headers[who]}
        messages = [alice.message(method, params) for method, params in requests_for(endpoint, LEGACY)]
        messages += [
            {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}},
            {"jsonrpc": "2.0", "id": 1, "result": {}},
        ]
        for verb, message in [("GET", None), ("DELETE", None), *(("POST", one) for one in messages)]:
            assert (await attempt(http, verb, url, stolen, message)).status_code == 404, (verb, message)

        # It belongs to the user, not to one credential: tokens are refreshed.
        alice.transport.headers |= house.headers["alice's token"]
        assert await alice.request("ping") == {}


@pytest.mark.parametrize("who", [*WRONG, *ADMINS])
async def test_sealed_state_and_tasks_are_their_users_alone(house, who):
    url = house.origin + "/mcp"
    async with (
        connect(url, MODERN, headers=house.headers["alice's key"], capabilities=WITH_TASKS) as alice,
        connect(url, MODERN, headers=house.headers[who], capabilities=WITH_TASKS) as other,
    ):
        call = {"name": "vault__ask", "arguments": {}}
        retry = call | await alice.respond_to(await alice.once("tools/call", call))
        task = {"taskId": (await alice.call("vault__job", {"tool": "wait"}))["taskId"]}

        await refusal_of(other, "tools/call", retry)
        for method in ("tasks/get", "tasks/update", "tasks/cancel"):
            await refusal_of(other, method, {**task, "inputResponses": {}})

        assert (await alice.once("tools/call", retry))["structuredContent"]["answer"]["action"] == "accept"
        assert (await alice.request("tasks/get", task))["status"] == "working"
