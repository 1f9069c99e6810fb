"""A description's `securitySchemes`: what `check` and a refusal advise, and that the advice works."""

import json
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, HTTPException, Security, security

from tests.openapi.service import serving
from tests.openapi.test_rest_calls import answer, refusal, session_for
from tests.support.gateway import trunkline
from trunkline import Gateway
from trunkline.providers.openapi.operations import Service
from trunkline.providers.openapi.security import settings_for

pytestmark = pytest.mark.anyio

KEY = "k-7c1f0a9e55d24b"
SCHEMES = {
    "header": security.APIKeyHeader(name="X-Key", scheme_name="header"),
    "query": security.APIKeyQuery(name="appid", scheme_name="query"),
    "cookie": security.APIKeyCookie(name="sid", scheme_name="cookie"),
    "bearer": security.HTTPBearer(),
    "login": security.OAuth2AuthorizationCodeBearer("/authorize", "token"),
}


@pytest.fixture(scope="module")
def url():
    app = FastAPI(generate_unique_id_function=lambda route: route.name)
    for name, scheme in SCHEMES.items():
        needs = [Security(scheme, scopes=["read"] if name == "login" else [])]
        app.get(f"/{name}", name=name, dependencies=needs)(lambda: "in")

    @app.get("/both")
    def both(appid: str, _: Annotated[str, Depends(SCHEMES["header"])], city: str = ""):
        return {"next": f"/both?appid={appid}"}

    @app.get("/undeclared")
    def undeclared():
        raise HTTPException(403, "Who are you?")

    with serving(app):
        yield app.state.url


async def test_a_refusal_names_the_setting_that_the_operation_asks_for(url):
    login = {"authorizationUrl": f"{url}/authorize", "tokenUrl": f"{url}/token", "scopes": ["read"]}
    async with session_for({"openapi": f"{url}/openapi.json"}) as session:
        for tool, setting in {
            "header": '"headers": {"X-Key": "${KEY}"}',
            "query": '?appid=${KEY} at the end of "baseUrl"',
            "cookie": '"headers": {"Cookie": "sid=${KEY}"}',
            "bearer": '"headers": {"Authorization": "Bearer ${TOKEN}"}',
            "login": f'"oauth": {json.dumps({"clientId": "${CLIENT_ID}", **login})}',
        }.items():
            assert (await refusal(session, tool)).endswith(f"asks for credentials; add {setting}.")
        assert 'Who are you?"}; its description asks' in await refusal(session, "undeclared")


async def test_with_those_settings_calls_work_and_no_tool_takes_a_credential(url):
    headers = {"x-key": KEY, "Cookie": f"sid={KEY}", "Authorization": f"Bearer {KEY}"}
    entry = {
        "openapi": f"{url}/openapi.json",
        "baseUrl": f"{url}?appid=8d03b6e1f47a92c5d1e0",
        "headers": headers,
    }
    async with session_for(entry | {"redact": True}) as session:
        for tool in SCHEMES:
            assert await answer(session, tool) == "in"
        assert await answer(session, "both") == {"next": "/both?appid=***"}
        taken = {name for tool in await session.list_tools() for name in tool["inputSchema"]["properties"]}
        assert taken == {"city"}
        assert "credentials" not in await refusal(session, "undeclared")


async def test_a_callers_own_key_is_left_alone_and_the_operators_is_not(url):
    own = "e4b7a1c90d3f62585b1a"
    query = {"mine": "${header:X-Own}", "ours": "8d03b6e1f47a92c5d1e0"}
    entry = {"openapi": f"{url}/openapi.json", "headers": {"X-Key": KEY}, "redact": True}
    servers = {name: entry | {"baseUrl": f"{url}?appid={value}"} for name, value in query.items()}
    async with (
        Gateway({"mcpServers": servers}) as gateway,
        gateway.connect(headers={"x-own": own}) as session,
    ):
        assert await answer(session, "mine__both") == {"next": f"/both?appid={own}"}
        assert await answer(session, "ours__both") == {"next": "/both?appid=***"}


def test_check_says_what_the_entry_lacks(url, gateways):
    headers = {"Cookie": f"sid={KEY}", "Authorization": f"Bearer {KEY}"}
    config = gateways.write({"mcpServers": {"api": {"openapi": f"{url}/openapi.json", "headers": headers}}})
    done = trunkline("check", "--config", config)
    assert done.returncode == 0
    assert (
        "3 of its 7 operations ask for credentials that its entry does not give. Add"
        ' "headers": {"X-Key": "${KEY}"}, or ?appid=${KEY} at the end of "baseUrl"\n'
    ) in done.stdout


def advice(schemes, required, supplied=()):
    document = {"openapi": "3.1.0", "components": {"securitySchemes": schemes}, "security": required}
    document["paths"] = {"/": {"get": {}}, "/open": {"get": {"security": []}}}
    service = Service("file:///api.json", json.dumps(document).encode(), bytes, supplied)
    assert not service.operations["get_open"].lacks
    return settings_for(service.operations["get"].lacks or (), "https://api.example/v1/")


def test_one_choice_is_enough_but_all_of_it_is_needed():
    schemes = {name: {"type": "apiKey", "in": "header", "name": name} for name in "ABC"}
    required = [{"A": [], "B": []}, {"C": []}]
    assert advice(schemes, required, {("header", "a")}) == (
        '"headers": {"B": "${KEY}"}, or "headers": {"C": "${KEY}"}'
    )
    assert advice(schemes, required, {("header", "c")}) == ""
    assert advice(schemes, [*required, {}]) == ""


@pytest.mark.parametrize(
    ("scheme", "part"),
    [
        ({"type": "http", "scheme": "BASIC"}, '"Basic ${'),
        ({"type": "oauth2", "flows": {"password": {"tokenUrl": "t"}}}, '"Bearer ${'),
        (
            {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/t"}}},
            '"grant": "client-credentials", "tokenUrl": "https://api.example/t"',
        ),
        (
            {"type": "openIdConnect", "openIdConnectUrl": "https://id.example/a/.well-known/x"},
            '"issuer": "https://id.example/a"',
        ),
    ],
)
def test_each_kind_of_scheme_has_a_setting(scheme, part):
    assert part in advice({"s": scheme}, [{"s": []}])


@pytest.mark.parametrize("junk", [None, 7, "x", [7], {"$ref": "#/nowhere"}, {"type": "apiKey", "name": 7}])
def test_malformed_security_costs_no_operation(junk):
    assert advice({"s": junk}, [{"s": junk}]) == advice(junk, junk) == ""
