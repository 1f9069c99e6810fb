"""Browser sessions, people's own keys, what other features get from sign-in, and floods."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing, suppress

import httpx
import pytest

from tests.signin.company import ROLES, Company, error_of
from tests.support.clock import stopped
from tests.support.programs import free_port
from tests.support.signing_in import App, Browser, granted, query_of
from tests.team.crew import bearer
from trunkline import Gateway
from trunkline.access.signin.errors import UserRefused
from trunkline.core.http import HTTPError
from trunkline.front.handler import RequestHandler
from trunkline.front.http.front import HttpFront
from trunkline.front.http.web.authorize import Offer
from trunkline.front.http.web.throttle import SenderRate, sender_of
from trunkline.util import clock

pytestmark = pytest.mark.anyio


async def signed_in_as(browser):
    return (await browser.get("/signin")).text.partition("signed in as <b>")[2].partition("<")[0] or None


async def test_a_browser_signs_in_with_a_key_and_ends_with_it_or_by_signing_out(gateways):
    company = Company(gateways, None, auth={"keys": "keys.json"})
    key, browser = company.key("kim"), company.browser()
    page = await browser.get("/signin?next=/healthz")
    assert (await browser.submit(page, key="tlk_wrong")).status_code == 403
    assert (await browser.submit(page, key=key, csrf=None)).status_code == 403
    for away in ("//other.example.test", "@other.example.test", "/\r\nx: y"):
        assert (await browser.submit(page, key=key, next=away)).headers["location"] == f"{company.url}/signin"
    assert (await browser.submit(page, key=key)).headers["location"] == f"{company.url}/healthz"
    assert await signed_in_as(browser) == "kim" and key not in str(browser.cookies)

    copy = dict(browser.cookies)
    assert (await browser.send("POST", "/signout")).status_code == 403
    await browser.submit(await browser.get("/signin"))
    browser.cookies = copy
    assert await signed_in_as(browser) is None

    await browser.submit(page, key=key)
    assert (await browser.send("POST", "/users/revoke?user=kim", company.join("root", "ops"))).json()[
        "keys"
    ] == 1
    assert await signed_in_as(browser) is None
    assert (await browser.get("/authorize")).status_code == 404


async def test_a_browser_signs_in_at_the_provider_and_ends_with_its_word(company, provider):
    browser = company.browser()
    token = (await company.app().sign_in())["access_token"]
    assert (await browser.submit(await browser.get("/signin"), key=token)).status_code == 403

    assert (
        await browser.follow(await browser.get("/signin?with=provider&next=/healthz"))
    ).url.path == "/healthz"
    assert await signed_in_as(browser) == "alice"

    del provider.people["alice"]
    company.advance(601)
    assert await signed_in_as(browser) is None


@pytest.mark.parametrize("resource", ["/mcp", ""])
async def test_an_admins_client_gets_their_tools_and_nothing_of_the_console(company, provider, resource):
    provider.people["alice"]["roles"] = ["ops"]
    app = company.app()
    tokens, key = await app.sign_in(resource=company.url + resource), company.join("root", "ops")
    assert await company.who(tokens.headers) == "alice"

    for method, path in (
        *(("GET", path) for path in ("/status.json", "/metrics", "/console/activity", "/console/people")),
        *(("POST", path) for path in ("/cache/clear", "/users/revoke?user=bob")),
    ):
        refused = await app.http.send(method, path, tokens.headers)
        assert (refused.status_code, "good for MCP only" in refused.text) == (401, True), path
        assert (await app.http.send(method, path, key)).status_code == 200, path
    assert (await app.browser.get("/status.json")).status_code == 200


async def test_someone_without_a_role_is_told_so_and_the_log_names_the_remedy(company, provider):
    browser = company.browser()
    provider.people["alice"]["roles"] = ["strangers"]
    page = await browser.follow(await browser.get("/signin?with=provider&next=/signin"))
    assert "Your roles: none" in page.text
    company.gateway.wait_for_log("alice may use nothing.*strangers.*rolesClaim")


@asynccontextmanager
async def embedded(provider):
    """The HTTP front in this process, where a test can do what the gateway's other features do."""
    port = free_port()
    async with Gateway({"mcpServers": {}, "auth": {"signIn": provider.settings}, "roles": ROLES}) as gateway:
        front = HttpFront(RequestHandler(gateway), "127.0.0.1", port)
        await front.start()
        try:
            yield gateway, front, App(f"http://127.0.0.1:{port}")
        finally:
            await front.stop(0)


async def test_a_persons_own_key_follows_their_roles_and_ends_when_the_provider_refuses_them(provider):
    async with embedded(provider) as (_, front, app):

        async def status(key):
            return (await app.http.get("/status.json", headers=bearer(key))).status_code

        keys = front.authenticator.sign_in.own_keys
        with pytest.raises(UserRefused):
            await keys.add("alice", "too early")
        await app.sign_in()
        (_, lasting), (_, brief), (entry, spare) = [
            await keys.add("alice", "ci", life) for life in (None, 60, None)
        ]
        assert [await status(each) for each in (lasting, brief, spare)] == [403] * 3
        assert not await keys.revoke("bob", entry.id) and await keys.revoke("alice", entry.id)
        assert await status(spare) == 401

        provider.people["alice"] = {"roles": ["ops"]}
        provider.outage = 503, {}
        clock.advance(601)
        assert await status(lasting) == 503
        provider.outage = None
        assert [await status(each) for each in (lasting, brief)] == [200, 401]
        assert len(await keys.list("alice")) == 1

        person = provider.people.pop("alice")
        clock.advance(601)
        assert await status(lasting) == 401
        provider.people["alice"] = person
        await app.sign_in()
        assert await status(lasting) == 401 and await keys.list("alice") == ()


async def test_other_features_offer_connections_and_get_fresh_provider_tokens(provider):
    async with embedded(provider) as (gateway, front, app):

        async def offers(principal):
            return [Offer(f"<Tickets> of {principal.name}", "/connect/tickets")]

        tokens_of, browser = gateway.runtime.provider_tokens, Browser(app.base_url)
        front.web_routes().offer_sources.append(offers)
        assert await tokens_of("alice") is None

        page = await browser.allow(await app.url())
        assert "&lt;Tickets&gt; of alice" in page.text and f"{app.base_url}/connect/tickets" in page.text
        granted(await app.redeem(query_of(await browser.submit(page))["code"]))
        assert (await browser.submit(page)).status_code == 400

        first = await tokens_of("alice")
        assert first.access_token in provider.access_tokens and provider.refreshes == 0
        clock.advance(3590)
        [second] = set(await asyncio.gather(*(tokens_of("alice") for _ in range(5))))
        assert second.id_token != first.id_token and provider.refreshes == 1

        del provider.people["alice"]
        clock.advance(3600)
        assert await tokens_of("alice") is None


async def test_a_flood_is_refused_stores_nothing_fills_no_audit_file_and_stops_no_refresh(company, home):
    def rows():
        with closing(sqlite3.connect(home / "trunkline" / "store.sqlite")) as file:
            return file.execute("SELECT count(*) FROM entries").fetchone()[0]

    app, browser = company.app(), company.browser()
    tokens, before = await app.sign_in(), rows()
    await browser.submit(await browser.get(await app.url()), decision="allow")
    with stopped(company.gateway), httpx.Client(base_url=company.url) as http:
        for path, body, usual in (
            ("/register", '{"redirect_uris": ["app:x"]}', 201),
            ("/token", "code=x", 400),
        ):
            assert {http.post(path, content=body).status_code for _ in range(400)} == {usual, 429}
        assert http.post("/register", content=b" " * 40_000).status_code == 413
        assert (
            http.post("/register", content="[" * 9000, headers={"X-Forwarded-For": "203.0.113.9"}).status_code
            == 400
        )

    assert rows() == before
    tokens = granted(await app.refresh(tokens))
    assert error_of(await app.refresh(tokens, client_id="another")) == (400, "invalid_grant")
    await company.recorded(user="alice", outcome="refused")
    assert 60 <= len(company.trail()) < 200 and len(company.gateway.log.splitlines()) < 200


@pytest.mark.parametrize(
    ("peer", "forwarded", "counted"),
    [
        ("8.8.8.8", b"1.1.1.1", "8.8.8.8"),
        ("10.0.0.2", b"1.1.1.1, 8.8.8.8", "8.8.8.8"),
        ("127.0.0.1", b"nonsense", "127.0.0.1"),
        ("::ffff:8.8.8.8", b"1.1.1.1", "8.8.8.8"),
        ("10.0.0.2", b"8.8.8.8:50123", "8.8.8.8"),
        ("10.0.0.2", b"[2606:4700::1]:50123", "2606:4700::/48"),
        ("2606:4700:0:7::1:2", b"", "2606:4700::/48"),
    ],
)
def test_a_stranger_cannot_choose_the_address_that_is_counted(peer, forwarded, counted):
    assert sender_of(peer, {b"x-forwarded-for": forwarded}).client == counted


def admitted(rate, peer, named):
    """Return how many requests get in, of one for each address that a peer names."""
    count = 0
    for address in named:
        with suppress(HTTPError):
            rate.admit(sender_of(peer, {b"x-forwarded-for": address.encode()}), "/token")
            count += 1
    return count


def test_a_peer_that_makes_up_addresses_is_bounded_and_uses_up_no_other_peers_rate():
    rate, began = SenderRate(), clock.now()
    admitted(rate, "10.0.0.66", ["8.8.8.8", "10.0.0.7"] * 300)
    count = admitted(rate, "10.0.0.66", (f"9.0.{n // 256}.{n % 256}" for n in range(12_000)))

    assert count <= 2000 + 100 * (clock.now() - began)
    assert admitted(rate, "10.0.0.2", ["8.8.8.8"] * 200) == admitted(rate, "10.0.0.7", [""] * 200) == 200


def test_a_flood_from_one_address_behind_a_proxy_keeps_no_other_out():
    rate = SenderRate()
    assert admitted(rate, "10.0.0.2", ["8.8.8.8"] * 5000) < 5000
    assert admitted(rate, "10.0.0.2", ["8.8.4.4"] * 200) == 200


def test_nothing_of_sign_in_is_loaded_when_it_is_off(tmp_path):
    script = """
import asyncio, sys
from trunkline import Gateway
from trunkline.front.handler import RequestHandler
from trunkline.front.http.front import HttpFront

async def main():
    async with Gateway({"mcpServers": {}, "auth": {"keys": "keys.json"}}) as gateway:
        await (front := HttpFront(RequestHandler(gateway), "127.0.0.1", 0)).start()
        await front.stop(0)

asyncio.run(main())
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    heavy = (
        "trunkline.access.signin",
        "trunkline.front.http.web.routes",
        "trunkline.core.store.s",
        "jwt",
        "httpx",
    )
    assert [name for name in loaded if name.startswith(heavy)] == []
