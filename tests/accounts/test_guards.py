"""An account is connected only by its own user, and ends with them."""

import pytest

from tests.accounts.office import Office, link_in
from tests.support.oauth_server import OAuthServer
from tests.support.polling import eventually
from trunkline.config.places import state_dir

pytestmark = pytest.mark.anyio


async def test_a_forwarded_link_or_approval_connects_nobody(office, crm):
    alice, bob = await office.member("alice"), await office.member("bob")
    link = link_in(await alice.call())

    stranger = await office.browser().get(link)
    assert "/signin?" in stranger.headers["location"]
    colleague = await bob.browser.get(link)
    assert colleague.status_code == 403
    assert "/connect/" not in colleague.text
    await office.recorded(user="bob", method="account/connect", outcome="refused")

    # She passes on the address of the authorization server instead, and he approves there.
    to_server = await alice.browser.submit(await alice.browser.get(link))
    callback = await bob.browser.step(to_server)
    assert (await bob.browser.step(callback)).status_code == 400
    assert (await office.browser().step(callback)).status_code == 403

    assert not crm.access_tokens
    assert link_in(await alice.call()) != link_in(await bob.call())


async def test_a_callback_works_once_in_its_own_browser_on_its_own_path(office, crm):
    alice = await office.member("alice")
    first_browser, callback = alice.browser, await alice.approve()
    alice.browser = office.browser("alice")
    await alice.sign_in()
    assert (await alice.browser.step(callback)).status_code == 400
    moved = (await alice.approve()).headers["location"].replace("/oauth/", "/oauth/0")
    assert (await alice.browser.get(moved)).status_code == 400
    assert not crm.access_tokens

    assert "is connected" in (await first_browser.follow(callback)).text
    await alice.call("crm__disconnect")

    assert (await first_browser.step(callback)).status_code == 400
    async with alice.client() as client:
        assert await client.names() == ["crm__connect"]


async def test_the_pages_refuse_other_sites(office, crm):
    alice = await office.member("alice")
    await alice.visit()
    page = await alice.browser.get("/connect/crm")
    assert page.headers["x-frame-options"] == "DENY"
    assert page.headers["referrer-policy"] == "no-referrer"

    for action in ("connect", "disconnect"):
        assert (await alice.browser.submit(page, action=action, csrf=None)).status_code == 403

    assert await alice.call() == "alice"


async def test_roles_apply_to_connecting_and_to_each_call(office):
    reader, outsider = await office.member("rita", "reader"), await office.member("otto", "other")
    assert (await outsider.browser.get("/connect/crm")).status_code == 404
    async with outsider.client() as client:
        assert await client.names() == []
    async with reader.client() as client:
        assert await client.names() == ["crm__connect"]
        await reader.visit()
        assert await client.names() == ["crm__whoami", "crm__disconnect"]
        with pytest.raises(Exception, match="Unknown tool"):
            await client.call("crm__write")


async def test_tokens_are_for_that_server_and_are_never_stored_or_logged_plainly(office, crm):
    alice = await office.member("alice")
    await alice.visit()
    assert await alice.call() == "alice"
    assert {request["resource"] for request in (*crm.logins, *crm.token_requests)} == {crm.url}

    office.gateway.stop()
    written = b"".join(path.read_bytes() for path in state_dir().rglob("*") if path.is_file())
    written += office.gateway.log.encode() + office.audit_path.read_bytes()
    assert b"account/crm/" in written
    assert not any(token.encode() in written for token in (*crm.access_tokens, *crm.refresh_tokens))


@pytest.mark.parametrize("is_running", [True, False])
async def test_revoking_a_user_deletes_their_connections_and_revokes_the_tokens(office, crm, is_running):
    alice, bob = await office.member("alice"), await office.member("bob")
    await bob.visit()
    bobs = set(crm.refresh_tokens)
    await alice.visit()
    if not is_running:
        office.gateway.stop()

    revoked = office.command("key", "revoke", "alice")

    assert revoked.returncode == 0 and "did not revoke" not in revoked.stderr
    assert set(crm.refresh_tokens) == bobs

    await office.recorded(user="alice", method="revoked") if is_running else office.restart()
    again = await office.member("alice")
    assert "Connect your crm account" in await again.call()
    assert await bob.call() == "bob"


async def test_a_service_that_is_down_is_named_and_holds_up_no_revocation(gateways, crm):
    with OAuthServer() as wiki:
        servers = {"crm": {"url": crm.url, "oauth": {}}, "wiki": {"url": wiki.url, "oauth": {}}}
        office = Office(gateways, servers)
        for name in ("alice", "bob"):
            member = await office.member(name)
            await member.visit()
            await member.visit("/connect/wiki")

    assert "of alice for wiki are deleted here" in office.command("key", "revoke", "alice").stderr
    admin = office.join("root", "ops")
    assert (await office.browser().send("POST", "/users/revoke?user=bob", admin)).status_code == 200
    office.gateway.wait_for_log("of bob for wiki are deleted here")
    assert not crm.refresh_tokens
    assert "Connect your wiki account" in await (await office.member("bob")).call("wiki__whoami")


async def test_an_outage_of_the_store_loses_no_account(gateways, crm, redis):
    office = Office(gateways, {"crm": {"url": crm.url, "oauth": {}}}, redis=redis.url)
    alice, bob = await office.member("alice"), await office.member("bob")
    await alice.visit()
    assert await alice.call() == "alice"

    redis.stop()
    assert await alice.call() == "alice"
    assert "does not answer" in await bob.call()
    crm.access_tokens.clear()
    assert "try again later" in await alice.call()
    redis.start()

    async def works():
        return await alice.call() == "alice"

    await eventually(works)
    assert crm.reuses == 0


async def test_a_public_server_cannot_point_into_the_gateways_network(crm):
    from mcp.client.oauth import OAuthError

    from trunkline.upstream.oauth.sdk.http import new_http_client

    by_name = f"http://localhost:{crm.server_port}/.well-known/oauth-authorization-server"
    # The public address is only classified. Nothing is sent to it.
    async with new_http_client(["https://1.1.1.1/mcp"]) as http:
        with pytest.raises(OAuthError, match="private network"):
            await http.get(by_name)
    async with new_http_client([crm.url]) as http:
        assert (await http.get(by_name)).is_success


async def test_a_users_token_is_blanked_and_their_own_first_list_is_what_a_pin_approves(gateways, crm):
    office = Office(gateways, {"crm": {"url": crm.url, "oauth": {}, "pin": True}})
    for name in ("alice", "bob"):
        member = await office.member(name)
        async with member.client() as client:
            assert await client.names() == ["crm__connect"]
            await member.visit()
            assert {"crm__whoami", f"crm__only_for_{name}", "crm__disconnect"} <= set(await client.names())
            echoed = await client.call("crm__whoami", {"quote": [*crm.access_tokens][-1]})
            assert echoed["content"][0]["text"] == f"{name} ***"
