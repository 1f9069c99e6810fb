"""The pages in Chromium, which has its own ideas of cookies, redirects and forms."""

import pytest

from tests.accounts.office import Member, link_in
from tests.team.browser import chromium

pytestmark = pytest.mark.anyio


async def test_a_key_holder_connects_and_disconnects(office):
    alice = Member(office, "alice", office.key("alice"))
    async with chromium() as browser:
        page = await browser.new_page()
        await page.goto(link_in(await alice.call()))
        await page.fill("input[name=key]", alice.key)
        await page.keyboard.press("Enter")
        await page.get_by_role("button", name="Connect crm").click()
        await page.get_by_role("heading", name="crm is connected").wait_for()
        assert await alice.call() == "alice"

        await page.get_by_role("button", name="Disconnect").click()

        await page.get_by_text("not connected").wait_for()
    assert link_in(await alice.call())
