"""A company whose provider is npm's oidc-provider, and a person who signs in there in Chromium."""

import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.signin.company import Company
from tests.support.programs import TOOLS, free_port, missing, need


@contextmanager
def real_company(gateways, servers=None, **sign_in):
    if not (TOOLS / "provider").exists():
        missing("oidc-provider")
    port, script = free_port(), Path(__file__).with_name("oidc_provider.mjs")
    command = [need("node"), script, TOOLS, f"http://127.0.0.1:{port}/oauth/callback"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            issuer = next(line for line in process.stdout if line.startswith("Issuer ")).split()[1]
            settings = {"issuer": issuer, "clientId": "gateway", "clientSecret": "a secret+/&="}
            provider = SimpleNamespace(issuer=issuer, settings=settings)
            sign_in |= {"rolesClaim": "groups", "userClaim": "email"}
            yield Company(gateways, provider, sign_in, address=port, servers=servers)
        finally:
            process.kill()


async def sign_in_at(browser, url, name):
    """Allow the client and log in, in a fresh profile. Return the page."""
    page = await browser.new_page()
    await page.goto(url)
    await page.get_by_role("button", name="Allow").click()
    await page.locator("[name=login]").fill(name)
    await page.get_by_role("button", name="Log in").click()
    return page
