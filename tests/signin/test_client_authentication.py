"""Clients that show a secret or a key at the token endpoint."""

import json
import time
from contextlib import suppress

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp, RegisteredClient, ServerSettings, jwt_bearer

from tests.signin.company import error_of
from tests.support.signing_in import granted
from tests.team.crew import bearer
from trunkline.access.identity import InvalidCredential
from trunkline.access.jwks import signing_keys_in
from trunkline.access.tokens import verified_claims

pytestmark = pytest.mark.anyio

NOT_THE_CLIENT = (400, "invalid_client")
ENTERPRISE = "urn:ietf:params:oauth:grant-type:jwt-bearer"


class ClientKey:
    def __init__(self, algorithm="ES256"):
        self.algorithm = algorithm
        is_rsa = algorithm == "RS256"
        self.key = (
            rsa.generate_private_key(65537, 2048) if is_rsa else ec.generate_private_key(ec.SECP256R1())
        )
        self.public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True)

    def proof(self, app, **changes):
        claims = {"iss": app.client_id, "sub": app.client_id, "aud": app.base_url, "exp": time.time() + 300}
        return {
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": jwt.encode(claims | changes, self.key, self.algorithm),
        }


def published(company, publisher, **extras):
    app = company.app()
    app.client_id = f"{publisher.url}/client"
    publisher.extras["/client"] = {"token_endpoint_auth_method": "private_key_jwt"} | extras
    return app


def enterprise_grant(provider, app):
    claims = {"sub": "erin", "roles": ["dev"], "client_id": app.client_id, "aud": app.base_url}
    return {"grant_type": ENTERPRISE, "assertion": provider.sign(claims, typ="oauth-id-jag+jwt")}


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
async def test_a_client_that_registers_for_a_secret_needs_it_for_every_grant(shared, method):
    app = shared.app()
    others = (await app.register(token_endpoint_auth_method=method)).json()["client_secret"]
    registration = (await app.register(token_endpoint_auth_method=method)).json()
    assert (registration["token_endpoint_auth_method"], registration["client_secret_expires_at"]) == (
        method,
        0,
    )
    secret, code = registration["client_secret"], (await app.authorize())["code"]

    for wrong in ({}, {"client_secret": others}, {"client_secret": "é"}):
        assert error_of(await app.redeem(code, **wrong)) == NOT_THE_CLIENT
    tokens = granted(await app.redeem(code, client_secret=secret))

    refresh = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
    for form in (refresh, enterprise_grant(shared.provider, app)):
        assert error_of(await app.token(**form)) == NOT_THE_CLIENT
        refused = await app.http.send("POST", "/token", data=form, auth=(app.client_id, others))
        assert refused.status_code == 401 and refused.headers["www-authenticate"].startswith("Basic")
        granted(await app.http.send("POST", "/token", data=form, auth=(app.client_id, secret)))


async def test_a_client_that_only_the_provider_knows_may_have_a_uri_as_its_id(shared):
    app = shared.app()
    app.client_id = "api://6f1c-agent"
    granted(await app.token(**enterprise_grant(shared.provider, app)))


async def test_a_client_whose_document_names_a_key_needs_it_for_every_grant(
    open_company, provider, publisher
):
    key = ClientKey()
    app = published(open_company, publisher, jwks={"keys": [key.public]})
    code = (await app.authorize())["code"]

    for wrong in (
        {},
        {"client_assertion": "no JWT"},
        ClientKey().proof(app),
        key.proof(app, iss="another"),
        key.proof(app, sub="another"),
        key.proof(app, aud=[]),
        key.proof(app, aud=[app.base_url, "https://other.example.test"]),
        key.proof(app, exp=time.time() - 1),
    ):
        assert error_of(await app.redeem(code, **wrong)) == NOT_THE_CLIENT
    tokens = granted(await app.redeem(code, **key.proof(app, aud=f"{app.base_url}/token")))
    assert await open_company.who(tokens.headers) == "alice"

    refresh = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
    for form in (refresh, enterprise_grant(provider, app)):
        assert error_of(await app.token(**form)) == NOT_THE_CLIENT
        # The assertion names the client by itself.
        granted(await app.http.send("POST", "/token", data=form | key.proof(app)))


async def test_the_python_sdk_gets_in_by_an_enterprise_grant_and_its_key(open_company, provider, publisher):
    key, url = ClientKey(), open_company.gateway.url
    app = published(open_company, publisher, jwks={"keys": [key.public]})

    async def sign(audience):
        return key.proof(app, aud=audience)["client_assertion"]

    async def vouch(context):
        return enterprise_grant(provider, app)["assertion"]

    client = RegisteredClient(issuer=app.base_url, client_id=app.client_id, assertion_provider=sign)
    settings = {url: ServerSettings(client=client, grant=jwt_bearer(vouch), scopes=[])}
    auth = OAuthApp("test", store=InMemoryOAuthStore(), server_settings=settings).auth(url, user_id="erin")
    assert await open_company.who(bearer(await auth.get_access_token())) == "erin"


async def test_a_clients_keys_may_rotate_and_their_outage_signs_nobody_out(open_company, publisher):
    old, new = ClientKey("RS256"), ClientKey()
    app = published(open_company, publisher, jwks_uri=f"{publisher.url}/keys")
    publisher.extras["/keys"] = {"keys": [old.public]}
    assert error_of(await app.redeem("made up", **old.proof(app))) == (400, "invalid_grant")
    assert not publisher.requests
    tokens = granted(await app.redeem((await app.authorize())["code"], **old.proof(app)))

    publisher.extras["/keys"] = None
    open_company.advance(11)
    assert error_of(await app.refresh(tokens, **new.proof(app))) == (503, "temporarily_unavailable")
    publisher.extras["/keys"] = {"keys": [new.public]}
    tokens = granted(await app.refresh(tokens, **new.proof(app)))
    assert error_of(await app.refresh(tokens, **old.proof(app))) == NOT_THE_CLIENT


async def test_a_client_that_may_do_without_its_key_stays_with_its_choice(open_company, publisher):
    key, both = ClientKey(), ["none", "private_key_jwt"]
    app = published(
        open_company, publisher, jwks={"keys": [key.public]}, token_endpoint_auth_methods_supported=both
    )
    granted(await app.refresh(await app.sign_in()))

    tokens = granted(await app.redeem((await app.authorize())["code"], **key.proof(app)))
    assert error_of(await app.refresh(tokens)) == NOT_THE_CLIENT


async def test_a_document_whose_method_cannot_work_is_refused_until_it_is_mended(open_company, publisher):
    for method, status in (("client_secret_basic", 400), ("private_key_jwt", 400), ("none", 200)):
        app = published(open_company, publisher, token_endpoint_auth_method=method)
        assert (await open_company.browser().get(await app.url())).status_code == status


_KEY = ClientKey()
_TOKEN = jwt.encode({"iss": "client", "aud": "gateway", "exp": 1}, _KEY.key, "ES256").encode()
_ODD = st.sampled_from([None, 1, "", "AQAB", "oct", "RSA", "OKP", "none", "HS256", "é", [], {}, [[]]])
_MEMBERS = st.sampled_from(["kty", "crv", "x", "y", "d", "k", "n", "e", "alg", "use", "kid"])


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(st.dictionaries(_MEMBERS, _ODD, max_size=3).map(_KEY.public.__or__) | _ODD, max_size=2) | _ODD
)
def test_no_set_of_keys_is_more_than_refused(keys):
    found = []
    with suppress(ValueError):
        found = signing_keys_in(json.dumps({"keys": keys}).encode())
    with pytest.raises(InvalidCredential):
        verified_claims(_TOKEN, found, ["client"])
