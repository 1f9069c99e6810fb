import json
import re
import sys
import tomllib

import pytest
from playwright.async_api import expect

from tests.support.clients import connect
from tests.support.scripted import entry
from tests.team.browser import chromium
from tests.team.crew import Team
from trunkline.config.clients.formats import CLIENTS
from trunkline.config.load import load_config
from trunkline.front.console.snippets import snippets

pytestmark = pytest.mark.anyio

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"

expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    """A page that may throw no error, break no policy and ask no other host for anything."""
    faults = []
    async with chromium() as browser:
        page = await browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.on("pageerror", faults.append)
        page.on("console", lambda note: "Failed to load resource" in note.text or faults.append(note.text))
        page.on(
            "request", lambda sent: sent.url.startswith(page_origin(page, sent)) or faults.append(sent.url)
        )
        yield page
    assert faults == []


def page_origin(page, request):
    return "http://127.0.0.1:" if request.is_navigation_request() else page.url


def row(page, name):
    return page.locator("details").filter(has=page.locator("strong").get_by_text(name, exact=True))


async def test_it_shows_servers_tools_and_traffic_as_they_change(gateways, page):
    gateway = gateways.http({"mcpServers": {"a": entry(cache={"count": 600}), "b": entry(include=["echo"])}})
    await page.goto(gateway.url.removesuffix("mcp"))
    await expect(page.get_by_role("status")).to_have_text("Healthy")
    await expect(page.locator("#calls")).to_contain_text("0 since start")
    await expect(row(page, "a").locator(".pill")).to_have_text("ready")

    await row(page, "b").locator("summary").click()
    await expect(row(page, "b").locator("dt, dd")).to_have_text(["b__echo", "Report the arguments."])

    async with connect(gateway) as client:
        for _ in range(4):
            await client.call("a__count")
        await client.call("a__reply", {"result": {"content": [], "isError": True}})
        await expect(page.locator("#cache dd")).to_have_text("75%")
        await expect(page.locator("#calls")).to_contain_text("5 since start")
        await expect(page.locator("#latency dd").first).to_have_text(re.compile(r"[\d.]+ m?s"))
        figures = await row(page, "a").locator(".figure > :last-child").all_text_contents()
        assert (figures[1], figures[2], figures[4]) == ("5", "1", "75%")
        await expect(page.locator("#calls .line").first).to_have_attribute("d", re.compile("L"))
        assert await page.locator("#calls .line").first.evaluate("line => line.getBBox().height") > 0

        await client.call("a__add", {"name": "latecomer"})
        await page.get_by_role("searchbox").fill("LATEcomer")
        await expect(row(page, "a").locator("dt")).to_have_text(["a__latecomer"])
        await expect(row(page, "b")).to_be_hidden()

        await client.call("a__crash", {"stderr": "out of luck"})
        await expect(row(page, "a")).to_contain_text("1 restart")
        await expect(row(page, "a").locator(".pill")).to_have_text("ready")
        await expect(row(page, "a").locator(".problem")).to_contain_text("exited with code 1 out of luck")

    await page.get_by_text("VS Code").click()
    await expect(page.locator("#command")).to_have_text(f"trunkline install vscode --url {gateway.url}")
    await page.get_by_role("button", name="Copy").last.click()
    await expect(page.get_by_role("button", name="Copied")).to_be_visible()
    copied = json.loads(await page.evaluate("navigator.clipboard.readText()"))
    assert copied == {"servers": {"trunkline": {"type": "http", "url": gateway.url}}}

    gateway.stop()
    await expect(page.get_by_role("status")).to_have_text("No answer from the gateway")


async def test_servers_text_stays_text_and_fits_a_narrow_window(gateways, tmp_path, page):
    catalog = tmp_path / "catalog.json"
    tool = {"name": MARKUP, "description": MARKUP + "w" * 500, "inputSchema": {"type": "object"}}
    catalog.write_text(json.dumps({"tools": [tool]}))
    servers = {
        MARKUP: entry(catalog=str(catalog), prefix=""),
        "broken": {"command": sys.executable, "args": ["-c", f"raise SystemExit({MARKUP + 'w' * 100!r})"]},
    }
    await page.set_viewport_size({"width": 340, "height": 700})
    await page.goto(gateways.http({"mcpServers": servers}).url.removesuffix("mcp"))

    await expect(row(page, "broken").locator(".problem")).to_contain_text(MARKUP)
    await expect(page.get_by_role("status")).to_have_text("1 of 2 failing")
    await row(page, MARKUP).locator("summary").click()
    await expect(row(page, MARKUP).locator("dd").filter(has_text=MARKUP)).to_be_visible()
    assert await page.locator("main img, main b").count() == 0
    assert await page.evaluate("document.documentElement.scrollWidth") <= 340


async def test_only_an_admin_gets_past_the_sign_in(gateways, tmp_path, page):
    team = Team(tmp_path, {"vault": entry()})
    await page.goto(gateways.http(team.path).url.removesuffix("mcp"))

    async def sign_in(key):
        await page.get_by_label("key or token").fill(key)
        await page.get_by_role("button", name="Sign in").click()

    for key, refusal in (("tlk_wrong", "unknown"), (team.key("ada"), '"admin": true')):
        await sign_in(key)
        await expect(page.get_by_role("alert")).to_contain_text(refusal)
    assert "vault" not in await page.content()

    key = team.key("root", "ops")
    await sign_in(f" {key} ")
    await expect(row(page, "vault")).to_be_visible()
    await page.reload()
    await expect(page.locator("#command")).to_contain_text("TRUNKLINE_KEY=YOUR_KEY")
    assert key not in await page.content() + page.url
    await page.add_init_script('Object.defineProperty(navigator, "userAgent", {value: "(Windows NT 10.0)"})')
    await page.reload()
    await expect(page.locator("#command")).to_contain_text('set "TRUNKLINE_KEY=YOUR_KEY" && trunkline')

    team.revoke("root")
    await expect(page.get_by_role("alert")).to_contain_text("revoked")
    await expect(row(page, "vault")).to_be_hidden()


@pytest.mark.parametrize("client", [one for one in CLIENTS.values() if one.url_key], ids=lambda one: one.name)
def test_a_snippet_reads_back_as_its_clients_file(tmp_path, client):
    url = "https://mcp.example.com/mcp"
    [text] = [one["entry"] for one in snippets(url, needs_key=True) if one["client"] == client.title]
    path = tmp_path / (client.project_files or client.endings)[0]
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    (tomllib if path.suffix == ".toml" else json).loads(text)

    server = load_config(str(path)).servers["trunkline"]
    assert (server.transport, server.url) == ("http", url)
    assert server.headers == {"Authorization": "Bearer YOUR_KEY"}
