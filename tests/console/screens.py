"""Ways around the console, as a person would take them."""

import os
from pathlib import Path

from playwright.async_api import expect

from tests.support.programs import TOOLS, missing

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
VIEWS = {"dark": ("dark", 1200), "phone": ("light", 360), "light": ("light", 1200)}
_AXE = TOOLS / "axe" / "node_modules" / "axe-core" / "axe.min.js"
_FIND_SERIOUS = """async () => (await axe.run({preload: false, resultTypes: ["violations"]})).violations
    .filter(({impact}) => impact === "serious" || impact === "critical")
    .map(({id, nodes}) => [id, nodes[0].html, nodes[0].failureSummary])"""


def home(gateway):
    return gateway.url.removesuffix("mcp")


def row(page, name):
    return page.locator("details:visible").filter(
        has=page.locator("summary strong").get_by_text(name, exact=True)
    )


def attention(page):
    return page.get_by_role("region", name="Needs attention")


async def sign_in(page, gateway, key, screen=""):
    await page.goto(home(gateway) + screen)
    await page.get_by_label("key or token").fill(key)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()


async def go_to(page, screen):
    await page.get_by_role("navigation").get_by_role("link", name=screen).click()


async def tab_to(page, target):
    """Reach something by the Tab key alone."""
    await expect(target).to_be_visible()
    for _ in range(80):
        if await target.evaluate("node => node === document.activeElement"):
            return
        await page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {target}")


async def press(page, target):
    await tab_to(page, target)
    await page.keyboard.press("Enter")


async def check_views(page, name):
    """In light, in dark and on a phone: nothing overflows, and axe finds nothing serious.

    With TRUNKLINE_SCREENSHOTS set to a folder, it leaves a picture of each there.
    """
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(_AXE.read_text() if _AXE.exists() else missing("axe-core"))
    for view, (scheme, width) in VIEWS.items():
        await page.emulate_media(color_scheme=scheme)
        await page.set_viewport_size({"width": width, "height": 760})
        if folder := os.environ.get("TRUNKLINE_SCREENSHOTS"):
            await page.screenshot(path=Path(folder, f"{name}-{view}.png"), full_page=True, caret="initial")
        assert await page.evaluate("document.documentElement.scrollWidth") <= width, view
        assert not (faults := await page.evaluate(_FIND_SERIOUS)), (view, faults)
    assert await page.locator("main b, dialog b, main img[src=x], dialog img").count() == 0
