"""Signing in, and the screens "People" and "You"."""

import json
import re

import httpx
import pytest
from playwright.async_api import expect

from tests.accounts.office import Office
from tests.console.screens import MARKUP, check_views, go_to, home, press, row, sign_in, tab_to
from tests.signin.company import Company
from tests.support.oauth_server import OAuthServer
from tests.support.polling import eventually
from tests.support.providers import OpenId
from tests.support.scripted import entry
from tests.team.crew import Team, bearer

pytestmark = pytest.mark.anyio


def works(gateway, key):
    return httpx.post(gateway.url, json={}, headers=bearer(key)).status_code != 401


async def take_key(page):
    dialog = page.get_by_role("dialog")
    await press(page, dialog.get_by_role("button", name="Copy"))
    await expect(dialog.get_by_role("button", name="Copied")).to_be_visible()
    await page.keyboard.press("Escape")
    return await page.evaluate("navigator.clipboard.readText()")


async def test_an_admin_makes_and_revokes_keys_by_keyboard(gateways, tmp_path, page):
    team = Team(tmp_path, {"vault": entry(lazy=True)})
    gateway, other, dialog = gateways.http(team.path), team.key(MARKUP), page.get_by_role("dialog")
    await page.goto(home(gateway))
    await page.get_by_label("key or token").fill("tlk_wrong")
    await page.keyboard.press("Enter")
    await expect(page.locator("#refusal")).to_contain_text("unknown")
    assert "vault" not in await page.content()
    await check_views(page, "sign-in")
    await sign_in(page, gateway, f" {(root := team.key('root', 'ops'))} ")
    await press(page, page.get_by_role("link", name="People"))
    await expect(row(page, MARKUP)).to_contain_text("1 key")

    await press(page, page.get_by_role("button", name="Make a key"))
    await page.keyboard.type("carol\n")
    await expect(dialog.get_by_role("alert")).to_have_text("Choose at least one role.")
    await tab_to(page, dialog.get_by_label("dev"))
    await page.keyboard.press("Space")
    await check_views(page, "people-new-key")
    await tab_to(page, dialog.get_by_label("What it is for"))
    await page.keyboard.type("laptop\n")
    key = await take_key(page)
    assert works(gateway, key)
    await press(page, row(page, "carol").locator("summary"))
    await expect(row(page, "carol").get_by_role("listitem")).to_contain_text(re.compile("laptop.*dev.*ends"))
    assert key not in await page.content() and root not in await page.content()
    await check_views(page, "people")

    await press(page, page.get_by_role("button", name="Revoke the key laptop"))
    await press(page, dialog.get_by_role("button", name="Revoke"))
    await expect(row(page, "carol")).to_have_count(0)
    assert not works(gateway, key) and works(gateway, other)
    await press(page, row(page, MARKUP).locator("summary"))
    await press(page, page.get_by_role("button", name="Revoke all access"))
    await press(page, dialog.get_by_role("button", name="Revoke"))
    await expect(row(page, MARKUP)).to_have_count(0)
    assert not works(gateway, other)
    await eventually(lambda: "user/revoke" in team.audit_path.read_text())
    done = [line for line in await team.audited(1) if (line["user"], line["outcome"]) == ("root", "ok")]
    assert [line["method"] for line in done] == ["signIn", "key/add", "key/revoke", "user/revoke"]
    assert done[1]["name"] == done[2]["name"]

    team.revoke("root")
    await go_to(page, "Servers")
    await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert "vault" not in await page.content()


async def test_a_user_signs_in_at_the_provider_and_sees_only_what_is_theirs(gateways, page):
    with OpenId() as provider:
        company = Company(gateways, provider, auth={"keys": "keys.json"})
        gateway, root = company.gateway, company.key("olga", "ops")
        await page.goto(home(gateway))
        provider.outage = 503, {}
        await page.get_by_role("link", name="company account").click()
        await expect(page.locator("main")).to_contain_text("cannot use its identity provider")
        provider.outage = None
        await page.goto(home(gateway))
        await page.get_by_role("link", name="company account").click()

        await expect(page.get_by_role("heading", name="alice")).to_be_visible()
        await expect(page.get_by_role("navigation").get_by_role("link")).to_have_text(
            ["Activity", "Try a tool", "You"]
        )
        await expect(page.get_by_role("region", name="Your tools")).to_contain_text("a__echo")
        await page.get_by_text("VS Code", exact=True).click()
        await page.get_by_role("button", name="Copy").last.click()
        copied = json.loads(await page.evaluate("navigator.clipboard.readText()"))
        assert copied == {"servers": {"trunkline": {"type": "http", "url": gateway.url}}}

        for name in ("script", "other"):
            await press(page, page.get_by_role("button", name="Make a key"))
            await page.keyboard.type(f"{name}\n")
            key = await take_key(page)
        assert await company.who(bearer(key)) == "alice"
        await check_views(page, "you")
        await page.get_by_role("button", name="Revoke the key script").click()
        await page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
        await expect(page.get_by_role("region", name="Your keys").get_by_role("listitem")).to_have_count(1)
        assert "olga" not in await page.content()

        await page.get_by_role("button", name="Sign out").click()
        await expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
        await sign_in(page, gateway, root, "#people")
        await expect(row(page, "alice")).to_contain_text("Company account, 1 key")
        await row(page, "alice").locator("summary").click()
        await page.get_by_role("button", name="Revoke the key other").click()
        await page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
        await eventually(lambda: not works(gateway, key))
        await go_to(page, "You")
        await expect(page.get_by_role("region", name="Your keys")).to_contain_text("This browser")


async def test_a_user_connects_an_account_and_sees_nobody_elses(gateways, page):
    with OAuthServer() as crm:
        office = Office(gateways, {"crm": {"url": crm.url, "oauth": {}}})
        await (await office.member("bob")).visit()
        await sign_in(page, office.gateway, office.key("ada"))
        accounts = page.get_by_role("region", name="Connected accounts")
        await expect(accounts.locator(".pill")).to_have_text("Not connected")
        await press(page, accounts.get_by_role("link", name="Connect crm"))
        await page.get_by_role("button", name="Connect crm").click()
        await expect(page.get_by_role("heading")).to_have_text("crm is connected")
        await page.goto(home(office.gateway))
        await expect(accounts.locator(".pill")).to_have_text("Connected")
        await check_views(page, "you-accounts")
        await page.get_by_role("link", name="crm__whoami").click()
        await page.get_by_role("button", name="Run").click()
        await expect(page.get_by_role("region", name="Result").locator(".pill")).to_have_text("OK")


async def test_a_provider_that_is_down_is_named_as_the_reason(gateways, tmp_path, page):
    with OpenId() as provider:
        jwt = {"issuer": provider.issuer, "jwksUrl": f"{provider.issuer}/jwks", "audience": "gateway"}
        provider.outage = 503, {}
        await page.goto(home(gateways.http(Team(tmp_path, auth={"jwt": jwt}).path)))
        await page.get_by_label("key or token").fill(provider.sign({"sub": "ada", "aud": "gateway"}))
        await page.keyboard.press("Enter")
        await expect(page.locator("#refusal")).to_contain_text(
            "identity provider's signing keys cannot be fetched"
        )


async def test_a_snippet_asks_for_the_key_in_the_users_own_shell(gateways, tmp_path, page):
    team = Team(tmp_path)
    await sign_in(page, gateways.http(team.path), team.key("ada"))
    await expect(page.locator("#snippets")).to_contain_text("TRUNKLINE_KEY=YOUR_KEY trunkline install")
    await expect(page.get_by_role("button", name="Make a key")).to_have_count(0)
    await page.add_init_script('Object.defineProperty(navigator, "userAgent", {value: "(Windows NT 10.0)"})')
    await page.reload()
    await expect(page.locator("#snippets")).to_contain_text('set "TRUNKLINE_KEY=YOUR_KEY" && trunkline')
