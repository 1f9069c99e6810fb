import asyncio
import base64
import secrets
import ssl
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.robustness.raw_http import HELLO
from tests.support.polling import eventually
from tests.team.balancer import certify
from tests.team.crew import Team, bearer
from tests.team.provider import Provider
from trunkline.access import jwks
from trunkline.core.http import HTTPError
from trunkline.util import clock

pytestmark = pytest.mark.anyio


@pytest.fixture
def team(tmp_path, provider):
    return Team(tmp_path, auth={"jwt": provider.config})


@pytest.fixture
async def gate(team):
    gate = team.authenticator()
    yield gate
    await gate.close()


def header(token):
    return f"Bearer {token}".encode()


async def sign_in(gate, token, after=jwks.SPACING_SECONDS):
    clock.advance(after)
    return await gate.authenticate(header(token), "https://mcp.example.com")


async def refusal(gate, token):
    with pytest.raises(HTTPError) as denied:
        await sign_in(gate, token)
    assert token not in str(denied.value) + str(denied.value.headers)
    return denied.value


@pytest.mark.parametrize(
    ("algorithm", "make_key"),
    [
        ("RS256", lambda: rsa.generate_private_key(65537, 2048)),
        ("PS384", lambda: rsa.generate_private_key(65537, 2048)),
        ("ES384", lambda: ec.generate_private_key(ec.SECP384R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate),
    ],
)
async def test_a_token_names_its_user_and_roles(gate, provider, algorithm, make_key):
    provider.rotate(make_key(), algorithm)
    ahead = time.time() + 20
    token = provider.token("auth0|1", ["ops", 7], aud=["other", "trunkline"], iat=ahead, nbf=ahead)
    caller = await sign_in(gate, token)
    assert (caller.name, caller.admin) == ("auth0|1", True)


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"lifetime": -1}, "expired"),
        ({"lifetime": -3600}, "expired"),
        ({"exp": None}, "lacks"),
        ({"exp": "soon"}, "not valid"),
        ({"exp": float("nan")}, "not valid"),
        ({"exp": float("inf")}, "not valid"),
        ({"exp": [1]}, "not valid"),
        ({"nbf": time.time() + 86400}, "not valid yet"),
        ({"aud": "other"}, "another audience"),
        ({"aud": "trunk"}, "another audience"),
        ({"aud": None}, "lacks"),
        ({"iss": "http://127.0.0.1"}, "another issuer"),
        ({"iss": None}, "lacks"),
        ({"sub": None}, "no usable user"),
        ({"sub": ""}, "no usable user"),
        ({"sub": "a\r\nb"}, "no usable user"),
        ({"sub": "\ud800"}, "no usable user"),
    ],
)
async def test_a_token_with_a_wrong_claim_is_refused(gate, provider, claims, reason):
    denied = await refusal(gate, provider.token(**claims))
    assert denied.status == 401
    assert reason in str(denied)
    assert b'error="invalid_token"' in denied.headers[0][1]


async def test_keys_of_two_curves_may_share_an_id(gate, provider):
    provider.rotate(ec.generate_private_key(ec.SECP384R1()), "ES384", provider.key_id)
    assert (await sign_in(gate, provider.token())).name == "alice"


async def test_only_the_providers_private_key_can_sign(gate, provider):
    secret = secrets.token_bytes(32)
    provider.published.append({"kty": "oct", "kid": "oct", "k": base64.urlsafe_b64encode(secret).decode()})
    claims = jwt.decode(provider.token(), options={"verify_signature": False})
    named = {"kid": provider.key_id}
    for forged in (
        jwt.encode(claims, None, "none", named),
        jwt.encode(claims, secret, "HS256", named),
        jwt.encode(claims, secret, "HS256", {"kid": "oct"}),
        jwt.encode(claims, ec.generate_private_key(ec.SECP256R1()), "ES256", named),
        jwt.encode(claims, ec.generate_private_key(ec.SECP384R1()), "ES384", named),
        base64.urlsafe_b64encode(b"[" * 5000).decode() + ".e30.AA",
        base64.urlsafe_b64encode(b'{"alg": ["ES256"]}').decode() + ".e30.AA",
        "a.b.c",
    ):
        assert (await refusal(gate, forged)).status == 401


@pytest.mark.parametrize(
    ("name", "claims", "admin"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["ops"]}}, True),
        ("https://example.com/roles", {"https://example.com/roles": ["ops"]}, True),
        ("scope", {"scope": "openid ops"}, True),
        ("groups", {"groups": "ops"}, True),
        ("groups", {"groups": "former ops"}, False),
        ("groups", {"groups": {"ops": False}, "roles": ["ops"]}, False),
    ],
)
async def test_where_roles_are_read(gate, team, provider, name, claims, admin):
    team.change(auth={"jwt": {**provider.config, "rolesClaim": name}})
    gate.reconfigure(team.config)
    assert (await sign_in(gate, provider.token(**claims))).admin is admin


async def test_an_unverified_address_names_no_user(gate, team, provider):
    team.change(auth={"jwt": {**provider.config, "userClaim": "email"}})
    gate.reconfigure(team.config)
    assert (await sign_in(gate, provider.token(email="a@example.com"))).name == "a@example.com"
    assert "not verified" in str(await refusal(gate, provider.token(email="a@b", email_verified=False)))


async def test_a_known_token_stops_working_when_it_expires(gate, provider):
    await sign_in(gate, provider.token())
    token = provider.token(lifetime=600)
    assert gate.current(header(token))
    clock.advance(600)
    assert gate.current(header(token)) is None


async def test_a_new_signing_key_works_at_once_and_a_withdrawn_one_stops(gate, provider):
    old = provider.token()
    await sign_in(gate, old)
    provider.rotate()
    new = provider.token()
    await asyncio.gather(*(sign_in(gate, new) for _ in range(20)))
    assert provider.fetches == 2
    assert gate.current(header(old))

    del provider.published[0]
    clock.advance(jwks.REFRESH_SECONDS + 1)
    await eventually(lambda: gate.current(header(old)) is None)
    assert gate.current(header(new))


async def test_tokens_of_unknown_keys_cannot_flood_the_provider(gate, provider):
    good = provider.token()
    with clock.stopped():
        await sign_in(gate, good)
        provider.key_id = "unpublished"
        waiting = asyncio.gather(
            *(sign_in(gate, provider.token(), after=0) for _ in range(20)), return_exceptions=True
        )
        await asyncio.wait([waiting], timeout=0)
        assert (await sign_in(gate, good, after=0)).name == "alice"
        assert not waiting.done()
        clock.advance(jwks.SPACING_SECONDS)
        assert {refused.status for refused in await waiting} == {401}
    assert provider.fetches == 2


@pytest.mark.parametrize("outage", [(500, {}), (200, "<html>"), (200, {"keys": 1})])
async def test_known_keys_outlast_an_outage_of_the_provider(gate, provider, outage):
    known = provider.token()
    await sign_in(gate, provider.token())
    provider.outage = outage
    provider.rotate()
    assert (await refusal(gate, provider.token())).status == 503
    assert (await sign_in(gate, known)).name == "alice"

    provider.outage = None
    assert (await sign_in(gate, provider.token())).name == "alice"


async def test_a_reload_keeps_open_streams_unless_the_audience_changes(gate, team, provider):
    token = provider.token()
    await sign_in(gate, token)
    gate.reconfigure(team.config)
    assert gate.current(header(token))
    team.change(auth={"jwt": {**provider.config, "audience": "other"}})
    gate.reconfigure(team.config)
    assert gate.current(header(token)) is None


@pytest.mark.parametrize(
    ("audience", "accepted", "refused"),
    [
        (
            "https://g.test",
            ["/", "/mcp", "/mcp/", "/sse", "/servers/a/mcp"],
            [".evil/mcp", ":1", "/x", "/x/mcp"],
        ),
        ("https://g.test/", ["", "/", "/mcp"], ["//", "/mcp2"]),
        ("https://g.test/mcp", ["/mcp/", "/sse", "/servers/a/sse"], ["", "/", "/api"]),
    ],
)
def test_the_audience_covers_the_gateways_endpoints_and_no_more(
    gateways, team, provider, audience, accepted, refused
):
    team.change(auth={"jwt": {**provider.config, "audience": audience}})
    url = gateways.http(team.path).url
    statuses = [ping(url, provider.token(aud=[7, f"https://g.test{end}"])) for end in accepted + refused]
    assert statuses == [200] * len(accepted) + [401] * len(refused)


def test_a_numeric_user_and_keys_that_have_moved(gateways, team, provider):
    team.change(auth={"jwt": {**provider.config, "jwksUrl": f"{provider.issuer}/moved"}})
    url = gateways.http(team.path).url
    assert [ping(url, provider.token(user, jti=1)) for user in ("a", 42, True, 1.5)] == [200, 200, 401, 401]


def test_the_metadata_describes_the_url_that_was_asked_about(gateways, team, provider):
    team.change(auth={"jwt": {**provider.config, "audience": "https://g.test"}}, publicUrl="https://g.test")
    metadata = gateways.http(team.path).url.replace("/mcp", "/.well-known/oauth-protected-resource")
    for path in ("", "/mcp", "/sse", "/servers/a/mcp"):
        assert httpx.get(metadata + path).json()["resource"] == f"https://g.test{path}"


def ping(url, token):
    return httpx.post(url, json=HELLO, headers=bearer(token), timeout=60).status_code


def test_signing_keys_are_not_fetched_by_a_redirect_out_of_https(gateways, team, provider, tmp_path):
    certify(tmp_path)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    secure = Provider()
    secure.socket, secure.issuer = context.wrap_socket(secure.socket, server_side=True), provider.issuer
    team.change(auth={"jwt": {**provider.config, "jwksUrl": f"https://127.0.0.1:{secure.server_port}/moved"}})
    with secure:
        gateway = gateways.http(team.path, env={"SSL_CERT_FILE": str(tmp_path / "cert.pem")})
        assert ping(gateway.url, provider.token()) == 503
    gateway.wait_for_log("redirects from HTTPS to plain HTTP")
    assert provider.fetches == 0
