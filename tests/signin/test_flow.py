"""From the 401 to a call, and each check on the way."""

import asyncio
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.signin.company import error_of
from tests.support.providers import CLIENT_ID
from tests.support.signing_in import REDIRECT, granted, query_of
from tests.team.crew import bearer

pytestmark = pytest.mark.anyio


async def test_a_client_signs_in_from_the_url_alone(shared):
    app = shared.app()
    refusal = await app.http.send("POST", "/mcp", json={})
    resource = (await app.http.get(refusal.headers["www-authenticate"].split('"')[3])).json()
    assert (resource["resource"], resource["authorization_servers"]) == (f"{shared.url}/mcp", [shared.url])
    server = (await app.http.get("/.well-known/oauth-authorization-server")).json()
    assert (server["issuer"], server["token_endpoint"]) == (shared.url, f"{shared.url}/token")

    answer = await app.authorize()
    tokens = granted(await app.redeem(answer["code"]))

    assert (answer["state"], answer["iss"]) == ("the state", shared.url)
    assert 590 <= tokens["expires_in"] <= 600
    assert await shared.who(tokens.headers) == "alice"
    await shared.recorded(user="alice", method="signIn", name=f"Test app at {REDIRECT}", outcome="ok")


async def test_consent_is_asked_each_time_before_the_provider(shared):
    app = shared.app()
    await app.sign_in()
    logins = len(shared.provider.logins)

    page = await app.browser.get(await app.url())
    answer = query_of(await app.browser.submit(page, decision="deny"))

    assert (answer["error"], answer["state"], answer["iss"]) == ("access_denied", "the state", shared.url)
    assert len(shared.provider.logins) == logins


async def test_the_consent_page_shows_the_request_as_text_and_cannot_be_framed(shared):
    app, uri = shared.app(), "https://app.example.test/back?a=1&b='2'"
    await app.register(client_name="<script>x</script>\u202e{name}", redirect_uris=[uri])

    page = await shared.browser().get(await app.url(redirect_uri=uri, scope='"><img src=x>'))

    for text in ("&lt;script&gt;x&lt;/script&gt;{name}", "&quot;&gt;&lt;img src=x&gt;", "a=1&amp;b=&#x27;2"):
        assert text in page.text
    assert "<script" not in page.text and "<img" not in page.text
    policy = page.headers["content-security-policy"]
    assert "frame-ancestors 'none'" in policy and "form-action" not in policy
    assert (page.headers["x-frame-options"], page.headers["referrer-policy"]) == ("DENY", "no-referrer")


async def test_another_site_cannot_give_consent(shared):
    url, stranger, victim = await shared.app().url(), shared.browser(), shared.browser()
    theirs, own = await stranger.get(url), await victim.get(url)

    attempts = [
        await victim.submit(theirs, decision="allow"),
        await victim.submit(own, decision="allow", csrf=None),
        await victim.submit(own, {"Sec-Fetch-Site": "same-site"}, decision="allow"),
        await victim.submit(own, {"Origin": "https://other.example.test"}, decision="allow"),
        await shared.browser().submit(own, decision="allow"),
    ]

    assert [each.status_code for each in attempts] == [403] * 5
    assert (await victim.submit(own, decision="allow")).is_redirect


async def test_the_callback_works_once_and_only_in_the_browser_that_consented(shared):
    url, stranger, victim = await shared.app().url(), shared.browser(), shared.browser()
    to_provider = await stranger.submit(await stranger.get(url), decision="allow")
    cookie = to_provider.headers["set-cookie"]
    assert cookie.startswith("__Host-") and {"Secure", "HttpOnly", "Path=/"} <= set(cookie.split("; "))

    assert (await victim.step(await victim.step(to_provider))).status_code == 400

    before = dict(stranger.cookies)
    assert "code" in query_of(await stranger.step(await stranger.step(to_provider)))
    stranger.cookies = before
    assert "code" not in query_of(await stranger.step(await stranger.step(to_provider)))


async def test_several_clients_sign_in_at_once_in_one_browser_and_abandoned_ones_do_not_pile_up(shared):
    browser, url = shared.browser(), await shared.app().url()
    begun = [await browser.submit(await browser.get(url), decision="allow") for _ in range(25)]

    assert sum(map(len, browser.cookies.values())) < 6000
    for each in begun[-4:]:
        assert "code" in query_of(await browser.step(await browser.step(each)))


@pytest.mark.parametrize(
    ("registered", "used", "fits"),
    [
        ("https://app.example.test/cb", "https://app.example.test/cb", True),
        (
            "cursor://anysphere.cursor-mcp/oauth/callback",
            "cursor://anysphere.cursor-mcp/oauth/callback",
            True,
        ),
        ("http://localhost/callback", "http://localhost:53682/callback", True),
        ("http://127.0.0.1:33418", "http://127.0.0.1:50000", True),
        ("http://[::1]/cb", "http://[::1]:7/cb", True),
        ("https://app.example.test/cb", "https://app.example.test:8443/cb", False),
        ("https://app.example.test/cb", "https://app.example.test/cb/more", False),
        ("https://app.example.test/cb", "https://app.example.test/cb?next=x", False),
        ("http://localhost/callback", "http://localhost:1/other", False),
        ("http://localhost/callback", "http://localhost:1@other.example.test/callback", False),
        ("http://localhost/callback", "http://localhost.example.test/callback", False),
    ],
)
async def test_a_redirect_uri_matches_exactly_but_for_a_loopback_port(shared, registered, used, fits):
    app = shared.app()
    await app.register(redirect_uris=[registered])
    if fits:
        back = await shared.browser().allow(await app.url(redirect_uri=used))
        assert back.headers["location"].startswith(f"{used}?code=")
    else:
        assert (await shared.browser().get(await app.url(redirect_uri=used))).status_code == 400


@pytest.mark.parametrize(
    "uri",
    [
        "javascript:alert(1)",
        "JavaScript://x/%0aalert(1)",
        "data:text/html,x",
        "http://app.example.test/cb",
        "https://app.example.test/a/../cb",
        "https://app.example.test/a/%2e%2E/cb",
        "https://app.example.test/cb#part",
        "https://trusted.example.test@app.example.test/",
        "https://app.example.test\\@localhost/",
        "https://app.example.test/\r\nSet-Cookie: x",
        "/relative",
    ],
)
async def test_an_unsafe_redirect_uri_cannot_be_registered(shared, uri):
    assert error_of(await shared.app().register(redirect_uris=[uri])) == (400, "invalid_redirect_uri")


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://other.example.test/mcp"}, "invalid_target"),
        ({"resource": "https://mcp.example.test/metrics"}, "invalid_target"),
    ],
)
async def test_a_bad_request_goes_back_only_to_a_client_on_this_computer(shared, changes, error):
    app, elsewhere = shared.app(), "https://app.example.test/cb"
    await app.register(redirect_uris=[REDIRECT, elsewhere])

    assert query_of(await shared.browser().get(await app.url(**changes)))["error"] == error
    assert (await shared.browser().get(await app.url(redirect_uri=elsewhere, **changes))).status_code == 400


async def test_a_code_is_for_one_client_verifier_and_redirect_uri_and_for_one_use(shared):
    app, other = shared.app(), shared.app()
    await other.register()
    code = (await app.authorize())["code"]
    for wrong in (
        {"code_verifier": "x" * 43},
        {"client_id": other.client_id},
        {"redirect_uri": REDIRECT + "2"},
    ):
        assert error_of(await app.redeem(code, **wrong)) == (400, "invalid_grant")
    tokens = granted(await app.redeem(code))
    assert await shared.status(tokens.headers) == 200

    assert error_of(await app.redeem(code)) == (400, "invalid_grant")
    assert await shared.status(tokens.headers) == 401


async def test_one_of_many_who_bring_a_code_together_gets_tokens(shared):
    app = shared.app()
    code = (await app.authorize())["code"]
    answers = await asyncio.gather(*(app.redeem(code) for _ in range(8)))
    assert sorted(each.status_code for each in answers) == [200] + [400] * 7


async def test_a_token_is_good_only_at_the_resource_that_was_asked_for(shared):
    app, one = shared.app(), "/servers/a/mcp"
    narrow = await app.sign_in(resource=f"HTTPS://MCP.example.test:443{one}/")
    whole = await app.sign_in(resource=None)
    renewed = granted(await app.refresh(narrow))
    narrowed = granted(await app.refresh(whole, resource=shared.url + one))

    for tokens, at_mcp in ((narrow, 401), (renewed, 401), (narrowed, 401), (whole, 200)):
        seen = [await shared.status(tokens.headers, path) for path in ("/mcp", one, "/mcp")]
        assert seen == [at_mcp, 200, at_mcp]
    assert error_of(await app.refresh(renewed, resource=f"{shared.url}/mcp")) == (400, "invalid_target")
    assert "trunkline-affinity" in (await app.http.get("/affinity", headers=narrow.headers)).headers


async def test_nothing_but_an_access_token_opens_the_endpoint(shared):
    app = shared.app()
    code = (await app.authorize())["code"]
    tokens = granted(await app.redeem(code))
    providers = [*shared.provider.access_tokens][-1], shared.provider.sign({"aud": CLIENT_ID, "sub": "alice"})
    own = tokens["refresh_token"], code, app.client_id, app.browser.cookies["__Host-trunkline-session"]

    for other in (*providers, *own, *("tla_" + each[4:] for each in own), tokens["access_token"][:-2]):
        assert await shared.status(bearer(other)) == 401
    assert not any(each in str(tokens) for each in (*shared.provider.refresh_tokens, providers[0]))


async def test_an_answer_that_is_not_the_providers_own_for_this_sign_in_is_refused(company, provider):
    app = company.app()
    for changes in (
        {"nonce": "another"},
        {"aud": "another-app"},
        {"aud": [CLIENT_ID, "another-app"], "azp": "another-app"},
        {"iss": "https://other.example.test"},
        {"exp": time.time() - 5},
        {"sub": "two\nlines"},
    ):
        provider.token_changes = changes
        assert (await app.authorize()).get("error") == "access_denied", changes
    provider.token_changes = {}
    for issuer in ("https://other.example.test", None):
        provider.answer_changes = {"iss": issuer}
        assert (await app.authorize()).get("error") == "access_denied"
    provider.answer_changes, provider.key = {}, ec.generate_private_key(ec.SECP256R1())
    assert (await app.authorize()).get("error") == "access_denied"
    await company.recorded(method="signIn", outcome="refused")


async def test_an_error_is_passed_on_only_if_it_is_the_providers_own(company, provider):
    app = company.app()
    for issuer in (provider.issuer, "https://other.example.test", None):
        provider.answer_changes = {"error": "server_error", "code": None, "iss": issuer}
        description = (await app.authorize())["error_description"]
        assert ("server_error" in description) == (issuer == provider.issuer)


async def test_a_revocation_needs_a_token_though_not_a_known_one(shared):
    app = shared.app()
    assert error_of(await app.http.send("POST", "/revoke", json={"token": "x"})) == (400, "invalid_request")
    assert (await app.http.send("POST", "/revoke", data={"token": "x"})).status_code == 200
