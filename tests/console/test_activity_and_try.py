"""The screens "Activity" and "Try a tool", as an admin and as a user."""

import base64
import json
import re
from contextlib import suppress

import httpx
import pytest
from playwright.async_api import expect

from tests.console.screens import MARKUP, check_views, go_to, home, press, row, sign_in, tab_to
from tests.robustness.remote import remote
from tests.support.clients import Failure, connect
from tests.support.programs import ROOT
from tests.support.scripted import LEGACY, MODERN, entry
from tests.team.crew import ROLES, Team, bearer

pytestmark = pytest.mark.anyio

ICON = base64.b64encode((ROOT / "gateway/trunkline/front/console/page/icon.svg").read_bytes()).decode()
SCHEMA = {
    "type": "object",
    "$defs": {"Place": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}},
    "properties": {
        "title": {"type": "string", "description": f"What it is called. {MARKUP}"},
        "id": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "kind": {"enum": ["bug", "idea"], "default": "bug"},
        "urgent": {"type": "boolean"},
        "labels": {"type": "array", "items": {"type": "string"}},
        "place": {"$ref": "#/$defs/Place"},
        "extra": True,
    },
    "required": ["title"],
}


@pytest.fixture
def wiki():
    with remote() as server:
        yield server


async def test_an_admin_sees_everyones_calls_and_a_user_only_their_own(gateways, tmp_path, wiki, page):
    team = Team(tmp_path, {"notes": entry(scope="shared"), "wiki": {"url": wiki.url}})
    gateway, key = gateways.http(team.path), team.key("ada")
    calls = page.locator("#call-list summary")
    await sign_in(page, gateway, team.key("root", "ops"), "#activity")
    await expect(page.get_by_text("No calls yet")).to_be_visible()
    async with (
        connect(gateway, headers=bearer(key)) as ada,
        connect(gateway, headers=team.join("bob")) as bob,
    ):
        await ada.call("notes__echo", {"word": "private"})
        await bob.call("notes__count")
        wiki.faults.append(lambda handler: handler.fail(MARKUP))
        for client, name in ((bob, "wiki__work"), (ada, "nothing")):
            with suppress(Failure):
                await client.call(name)
        await expect(calls).to_contain_text(["Unknown tool", MARKUP, "notes__count", "notes__echo"])
        await press(page, calls.last)
        await expect(page.locator("#call-list [open]")).to_contain_text("127.0.0.1")
        assert "private" not in await page.content()
        await check_views(page, "activity")

        for label, value, names in (("User", "BOB", 2), ("Tool", "count", 1), ("Server", "wiki", 0)):
            await page.get_by_role("search").get_by_label(label).first.fill(value)
            await expect(calls).to_have_count(names)
        async with connect(gateway, headers=team.join("bobby")) as bobby:
            await bobby.call("notes__count")
        await go_to(page, "People")
        await row(page, "bob").locator("summary").click()
        await row(page, "bob").get_by_role("link", name="Their calls").click()
        await expect(calls).to_contain_text(["wiki__work", "notes__count"])
        await expect(calls).to_have_count(2)
        await go_to(page, "Activity")
        await page.get_by_label("Outcome").select_option("Any problem")
        await expect(calls).to_contain_text(["nothing", "wiki__work"])

        await page.get_by_role("button", name="Sign out").click()
        team.change(audit={"path": "audit.jsonl", "arguments": True, "results": True})
        gateway.wait_for_log("Applied the new config")
        await ada.call("notes__echo", {"word": "recorded"})
    await sign_in(page, gateway, key, "#activity?user=bob")
    await expect(page.get_by_text("No recent call matches")).to_be_visible()
    await go_to(page, "Activity")
    await expect(calls).to_contain_text(["notes__echo", "nothing", "notes__echo"])
    await expect(calls).to_have_count(3)
    await calls.first.click()
    await expect(page.locator("#call-list pre")).to_contain_text(["recorded", "recorded"])
    assert "bob" not in await page.content()
    await check_views(page, "activity-user")


async def test_a_form_is_made_from_the_schema_and_results_are_shown_as_such(gateways, page):
    gateway = gateways.http({"mcpServers": {"a": entry()}})
    async with connect(gateway) as client:
        await client.call(
            "a__add", {"name": "echo", "fields": {"inputSchema": SCHEMA, "description": "File it."}}
        )
    await page.goto(home(gateway))
    await press(page, page.get_by_role("link", name="Try a tool"))
    await tab_to(page, page.get_by_label("Find a tool"))
    await page.keyboard.insert_text("file it")
    await expect(page.locator("#tool-list a")).to_have_count(1)
    for key in ("ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("heading", name="a__echo")).to_be_focused()
    for typed in (MARKUP, "12345678901234567890", "i", "f", "one\ntwo", "Oslo", '{"a": [1]}'):
        await page.keyboard.press("Tab")
        await page.keyboard.type(typed)
    await press(page, page.get_by_role("button", name="Run"))
    result = page.get_by_role("region", name="Result")
    assert json.loads(await result.locator("pre").text_content()) == {
        "title": MARKUP,
        "id": 12345678901234567890,
        "kind": "idea",
        "urgent": False,
        "labels": ["one", "two"],
        "place": {"city": "Oslo"},
        "extra": {"a": [1]},
    }
    await check_views(page, "try")

    await page.goto(home(gateway) + "#try?name=a__reply")
    await expect(page.get_by_role("heading", name="a__reply")).to_be_visible()
    await page.get_by_role("button", name="Edit as JSON").click()
    content = [
        {"type": "text", "text": MARKUP},
        {"type": "image", "mimeType": "image/svg+xml", "data": ICON},
        {"type": "resource_link", "uri": "javascript:alert(1)", "name": "trap"},
    ]
    await page.get_by_label("Arguments").fill(json.dumps({"result": {"content": content}}))
    await page.get_by_role("button", name="Run").click()
    await expect(result.locator("pre")).to_have_text(MARKUP)
    assert await result.get_by_role("img").evaluate("image => image.decode().then(() => image.naturalWidth)")
    await expect(result.get_by_role("link")).to_have_count(0)
    await check_views(page, "try-image")


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
async def test_a_call_is_the_users_own_under_their_roles_and_guards(gateways, tmp_path, page, revision):
    roles = {"dev": {"allow": ["a__echo", "a__ask", "a__wait"]}, "ops": ROLES["ops"]}
    team = Team(tmp_path, {"a": entry(revision, confirm=["echo"])}, roles=roles)
    gateway = gateways.http(team.path)
    await sign_in(page, gateway, team.key("ada"), "#try?name=a__echo")
    run, dialog = page.get_by_role("button", name="Run"), page.get_by_role("dialog")
    result = page.get_by_role("region", name="Result")
    await expect(page.locator("#tool-list .mono")).to_have_text(["a__echo", "a__ask", "a__wait"])
    for answer, outcome in (("Decline", "declined to confirm"), ("Accept", "OK")):
        await press(page, run)
        await expect(dialog).to_contain_text("Run a__echo with these arguments?")
        if (answer, revision) == ("Accept", MODERN):
            await check_views(page, "try-question")
        await press(page, dialog.get_by_role("button", name=answer))
        await expect(result).to_contain_text(outcome)

    await page.locator("#tool-list").get_by_text("a__ask").click()
    await expect(page.get_by_role("heading", name="a__ask")).to_be_visible()
    await run.click()
    await dialog.get_by_role("textbox").fill("Ada")
    await page.keyboard.press("Enter")
    await expect(result).to_contain_text(re.compile('"accept".*"Ada"', re.S))

    await page.locator("#tool-list").get_by_text("a__wait").click()
    await expect(page.get_by_role("heading", name="a__wait")).to_be_visible()
    async with page.expect_response("**/console/run"):
        await run.click()
    await page.get_by_role("button", name="Cancel").click()
    lines = [line for line in await team.audited(5) if line["method"] == "tools/call"]
    assert [line["outcome"] for line in lines] == ["refused", "ok", "ok", "cancelled"]
    assert {(line["user"], line["client"]) for line in lines} == {("ada", "trunkline-console")}

    await page.goto(home(gateway) + "#try?name=a__crash")
    await expect(page.get_by_text("You have no tool of this name.")).to_be_visible()


async def test_a_password_is_masked_though_its_uri_is_cut_short(gateways):
    gateway = gateways.http({"mcpServers": {"a": entry()}})
    async with connect(gateway) as client:
        for scheme in ("a+note", "unknown"):
            with suppress(Failure):
                await client.read(f"{scheme}://ada:{'hush' * 100}@host/table")
    calls = httpx.get(home(gateway) + "console/activity").json()["calls"]
    assert [call["name"] for call in calls] == ["unknown://***@host/table", "a+note://***@host/table"]
    assert "hush" not in str(calls) + gateway.log
