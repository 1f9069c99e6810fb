"""A user connects their own account, uses it, and disconnects it."""

import hashlib
import json

import pytest

from tests.accounts.office import Office, link_in
from tests.support.clients import CAPABILITIES, LEGACY, MODERN, Failure, connect, text_of
from tests.support.gateway import trunkline
from tests.support.oauth_server import OAuthServer
from tests.support.signing_in import granted, query_of
from tests.team.crew import bearer

pytestmark = pytest.mark.anyio


def tools_of(user):
    return ["crm__whoami", "crm__write", f"crm__only_for_{user}", "crm__disconnect"]


async def test_from_the_link_to_the_tools_and_back(office, crm):
    alice, bob = await office.member("alice"), await office.member("bob")
    async with alice.client() as client, bob.client() as colleague:
        assert await client.names() == ["crm__connect"]
        asked = await client.call("crm__connect")
        assert asked["isError"]

        await alice.visit(link_in(text_of(asked)))

        await client.notified("notifications/tools/list_changed")
        assert await client.names() == tools_of("alice")
        assert await client.report("crm__whoami") == "alice"
        assert "is connected" in await client.report("crm__connect")
        # Nothing of hers is lent to a colleague, and nobody calls the server without a token.
        assert await colleague.names() == ["crm__connect"]
        assert "/connect/crm" in text_of(await colleague.call("crm__whoami"))
        assert crm.calls == 1
        assert not colleague.notifications

        assert "is disconnected" in await client.report("crm__disconnect")

        assert await client.names() == ["crm__connect"]
        assert "/connect/crm" in text_of(await client.call("crm__whoami"))
    assert not crm.refresh_tokens
    assert not any(each.key in header for each in (alice, bob) for header in crm.presented)
    await office.recorded(user="alice", method="account/connect", server="crm", outcome="ok")
    await office.recorded(user="alice", method="account/disconnect", server="crm", outcome="ok")


async def test_each_kind_of_client_gets_the_link_in_its_own_way(office):
    alice, bob, carol = [await office.member(name) for name in ("alice", "bob", "carol")]
    async with alice.client(LEGACY, capabilities=CAPABILITIES) as client:
        with pytest.raises(Failure) as refusal:
            await client.call("crm__whoami")
        assert refusal.value.error["code"] == -32042
        [visit] = refusal.value.error["data"]["elicitations"]
        await alice.visit(visit["url"])
        notice = await client.notified("notifications/elicitation/complete")
        assert notice["elicitationId"] == visit["elicitationId"]
        assert await client.report("crm__whoami") == "alice"

    for member, tool, answer in ((bob, "crm__whoami", "bob"), (carol, "crm__connect", "is connected")):

        def open_link(method, params, member=member):
            # As people do, it agrees first and takes its time in the browser.
            client.spawn(member.visit(params["url"]))
            return {"action": "accept"}

        async with member.client(MODERN, capabilities=CAPABILITIES, answer=open_link) as client:
            assert answer in await client.report(tool)
            assert len(client.questions) == 1


async def test_a_call_that_needs_more_scope_asks_for_it(office, crm):
    alice = await office.member("alice")
    await alice.visit()

    asked = await alice.call("crm__write")

    assert "needs more access" in asked
    assert "write" not in asked and crm.issuer not in asked
    status = json.loads(trunkline("status", "--json").stdout)
    assert status["gateways"][0]["servers"]["crm"]["state"] == "ready"
    assert await alice.call() == "alice"
    await alice.visit(link_in(asked))
    assert [login["scope"] for login in crm.logins] == ["read", "read write"]
    assert await alice.call("crm__write") == "alice"


async def test_tokens_refresh_and_an_ended_account_keeps_its_list(office, crm):
    alice = await office.member("alice")
    await alice.visit()
    async with alice.client() as client:
        assert await client.report("crm__whoami") == "alice"
        crm.access_tokens.clear()
        assert await client.report("crm__whoami") == "alice"

        crm.access_tokens.clear()
        crm.refresh_tokens.clear()
        crm.presented.clear()

        assert "has ended" in text_of(await client.call("crm__whoami"))
        assert await client.names() == tools_of("alice")
    office.restart()
    async with alice.client() as client:
        assert await client.names() == tools_of("alice")
        asked = text_of(await client.call("crm__whoami"))
        assert "401" not in asked
        assert "" not in crm.presented
        await alice.visit(link_in(asked))
        assert await client.report("crm__whoami") == "alice"


async def test_another_account_gets_nothing_cached_for_the_first(gateways, crm):
    office = Office(gateways, {"crm": {"url": crm.url, "oauth": {}, "cache": {"whoami": 600}}})
    alice, bob = await office.member("alice"), await office.member("bob")
    await alice.visit()
    await bob.visit()
    assert [await each.call() for each in (alice, bob, alice, bob)] == ["alice", "bob"] * 2
    assert crm.calls == 2

    alice.browser.cookies["person"] = "alice-at-work"
    await alice.visit()

    assert await alice.call() == "alice-at-work"
    page = await alice.browser.follow(
        await alice.browser.submit(await alice.browser.get("/connect/crm"), action="disconnect")
    )
    assert "not connected" in page.text
    assert "/connect/crm" in await alice.call()
    assert await bob.call() == "bob"


async def test_a_servers_own_tools_keep_their_names(office, crm):
    crm.tools = ["connect", "disconnect"]
    alice = await office.member("alice")
    await alice.visit()
    assert await alice.call("crm__connect") == await alice.call("crm__disconnect") == "alice"
    assert "is disconnected" in await alice.call("crm__disconnect_from_gateway")


async def test_a_client_that_must_be_registered_is_told_its_redirect_uri(gateways):
    with OAuthServer(registration=False) as crm:
        crm.client_secrets["ours"] = "the client's secret"
        oauth = {"clientId": "ours", "clientSecret": "the client's secret"}
        office = Office(
            gateways, {"bare": {"url": crm.url, "oauth": {}}, "crm": {"url": crm.url, "oauth": oauth}}
        )
        alice = await office.member("alice")
        page = await alice.browser.submit(await alice.browser.get("/connect/bare"))
        crm.clients["ours"] = [page.text.split("the redirect URI ")[1].split(",")[0]]

        await alice.visit()

        assert await alice.call() == "alice"


async def test_accounts_are_offered_while_signing_in(gateways, crm, provider):
    office = Office(gateways, {"crm": {"url": crm.url, "oauth": {}}}, provider)
    app, browser = office.app(), office.browser("alice")
    offers = await browser.allow(await app.url())
    assert f"{office.url}/connect/crm" in offers.text

    await browser.follow(await browser.submit(await browser.get("/connect/crm")))

    tokens = granted(await app.redeem(query_of(await browser.submit(offers))["code"]))
    async with connect(office.gateway, headers=tokens.headers) as client:
        assert await client.report("crm__whoami") == "alice"
    assert crm.presented <= {"", *(f"Bearer {token}" for token in crm.access_tokens)}


async def test_a_pin_starts_from_the_servers_own_list(gateways, crm):
    office = Office(gateways, {"crm": {"url": crm.url, "oauth": {}, "pin": True, "exclude": ["*connect"]}})
    alice = await office.member("alice")
    async with alice.client() as client:
        assert await client.names() == ["crm__connect"]
        await alice.visit()
        assert await client.names() == tools_of("alice")
        assert await client.report("crm__whoami") == "alice"


async def test_search_and_a_servers_own_endpoint_lead_to_the_link(gateways, crm):
    office = Office(gateways, {"crm": {"url": crm.url, "oauth": {}}}, discovery="search")
    alice = await office.member("alice")
    async with connect(f"{office.url}/servers/crm/mcp", headers=bearer(alice.key), capabilities={}) as alone:
        assert await alone.names() == ["connect"]
        assert link_in(text_of(await alone.call("whoami")))
    async with alice.client() as client:
        assert "crm__connect" in text_of(await client.call("search_tools", {"query": "crm"}))
        await alice.visit(link_in(text_of(await client.call("call_tool", {"name": "crm__connect"}))))
        assert await client.report("call_tool", name="crm__whoami") == "alice"


async def test_an_account_outlasts_a_sign_in_that_has_run_out(gateways, crm, provider):
    office = Office(gateways, {"crm": {"url": crm.url, "oauth": {}}}, provider)
    app, browser = office.app(), office.browser("alice")
    offers = await browser.allow(await app.url())
    await browser.follow(await browser.submit(await browser.get("/connect/crm")))
    tokens = granted(await app.redeem(query_of(await browser.submit(offers))["code"]))

    provider.refresh_tokens.clear()
    office.advance(600)
    assert (await app.refresh(tokens)).status_code == 400
    await office.recorded(user="alice", method="revoked")

    async with connect(office.gateway, headers=office.join("alice")) as client:
        assert await client.report("crm__whoami") == "alice"


async def test_a_rotated_client_secret_needs_no_restart(gateways, crm, tmp_path):
    def rotate(secret):
        crm.client_secrets["ours"] = secret
        (tmp_path / "secret.txt").write_text(secret)

    rotate("the first")
    oauth = {"clientId": "ours", "clientSecret": "${file:secret.txt}"}
    office = Office(gateways, {"crm": {"url": crm.url, "oauth": oauth}})
    crm.clients["ours"] = [
        f"{office.url}/oauth/{hashlib.sha256(crm.issuer.encode()).hexdigest()[:32]}/callback"
    ]
    alice = await office.member("alice")
    await alice.visit()
    assert await alice.call() == "alice"

    rotate("the second one")
    crm.access_tokens.clear()

    assert await alice.call() == "alice"
