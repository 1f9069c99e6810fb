"""Chromium, npm's oidc-provider, the official SDKs and conformance suite, and a real client."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth

from tests.signin.company import error_of
from tests.signin.real_provider import real_company, sign_in_at
from tests.support.programs import ROOT, TOOLS, free_port, missing, need, tools_path
from tests.support.signing_in import granted
from tests.team.browser import chromium

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def running(*command):
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdout=subprocess.PIPE, env=os.environ | {"PATH": tools_path()}
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def first_url(process):
    async for line in process.stdout:
        if line.startswith(b"http"):
            return line.decode().strip()
    pytest.fail("It printed no address for the browser.")


async def test_both_sdks_and_the_conformance_suite_sign_in_through_chromium(gateways, tmp_path):
    with real_company(gateways) as company:
        async with chromium() as browser:
            await python_sdk(company, browser)
            for version in ("v1", "v2"):
                await typescript_sdk(company, browser, version)
            await conformance_suite(company, browser, tmp_path / "results")
            await someone_who_leaves(company, browser)


async def python_sdk(company, browser):
    visits = []

    async def visit(url):
        visits.append(asyncio.create_task(sign_in_at(browser, url, "ada")))

    async with Client(company.gateway.url, auth=BrowserAuth("test", open_url=visit)) as client:
        for _ in range(2):
            result = await client.call_tool("a__inspect", {"env": ["WHO"]})
            assert result.structured_content["env"] == {"WHO": "ada@example.test"}
            company.advance(601)
    [page] = await asyncio.gather(*visits)

    await page.goto(f"{company.url}/signin")
    assert "ada@example.test" in await page.inner_text("main")
    # The policy lets the page's own style through.
    assert await page.evaluate("getComputedStyle(document.querySelector('main')).maxWidth") == "480px"
    await page.get_by_role("button", name="Sign out").click()
    await page.get_by_role("heading", name="Signed out").wait_for()


async def typescript_sdk(company, browser, version):
    script = Path(__file__).with_name("sdk_client.mjs")
    async with running(need("node"), script, TOOLS, version, company.gateway.url) as process:
        await sign_in_at(browser, await first_url(process), version)
        assert (await process.stdout.read()).decode().split() == [f"{version}@example.test"] * 2


async def conformance_suite(company, browser, folder):
    app = company.app()
    await app.register(redirect_uris=["http://127.0.0.1/callback"])
    options = "--url", company.url, "--client-id", app.client_id, "--port", free_port(), "-o", folder
    async with running(need("conformance"), "authorization", *options) as process:
        await sign_in_at(browser, await first_url(process), "suite")
        output, _ = await process.communicate()
    checks = {
        one["id"]: one["status"]
        for path in folder.rglob("checks.json")
        for one in json.loads(path.read_text())
    }
    names = "authorization-server-metadata", "authorization-server-metadata-cimd", "authorization-code-grant"
    assert checks == dict.fromkeys(names, "SUCCESS"), output


async def someone_who_leaves(company, browser):
    app, back = company.app(), f"{company.url}/healthz"
    await app.register(redirect_uris=[back])
    page = await sign_in_at(browser, company.url + await app.url(redirect_uri=back), "leo")
    await page.wait_for_url(f"{back}?*")
    tokens = granted(await app.redeem(page.url.partition("code=")[2].partition("&")[0], redirect_uri=back))
    tokens = granted(await app.refresh(granted(await app.refresh(tokens))))

    await app.http.send("POST", f"{company.provider.issuer}/leave/leo")

    assert error_of(await app.refresh(tokens)) == (400, "invalid_grant")
    assert await company.status(tokens.headers) == 401


@pytest.mark.parametrize(("client", "program"), [("Claude", "claude"), ("Codex", "codex")])
def test_a_real_client_signs_in_refreshes_and_calls(tmp_path, client, program):
    for each in (program, "chromium", "ip", "node"):
        need(each)
    if not (TOOLS / "provider").exists():
        missing("oidc-provider")
    command = [need("unshare"), "-rn", sys.executable, "-m", "tests.signin.real_client", client, tmp_path]
    assert subprocess.run(command, cwd=ROOT, timeout=170).returncode == 0
