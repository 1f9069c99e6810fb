import pytest
from playwright.async_api import expect

from tests.team.browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    """A page that may throw no error, break no policy and ask no other host for anything."""
    faults = []

    def check_request(sent):
        own = "http://127.0.0.1:" if sent.is_navigation_request() else "/".join(page.url.split("/")[:3])
        if not sent.url.startswith((own, "data:")):
            faults.append(sent.url)

    async with chromium() as browser:
        context = await browser.new_context(permissions=["clipboard-read", "clipboard-write"])
        page = await context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda note: "Failed to load resource" in note.text or faults.append(note.text))
        page.on("request", check_request)
        yield page
    assert faults == []
