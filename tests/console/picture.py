"""Takes the README's picture of the console, under five minutes of real calls.

`python -m tests.console.picture`
"""

import asyncio
import math
import random
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.console.screens import row, sign_in
from tests.support.clients import Failure, connect
from tests.support.dns import DnsServer
from tests.support.gateway import Gateways
from tests.support.programs import ROOT, free_port
from tests.team.browser import chromium
from tests.team.crew import Team

DOMAINS = [f"host{number}.example.com" for number in range(2000)]
POPULARITY = [1 / rank for rank in range(1, len(DOMAINS) + 1)]
SECONDS = 300


async def work(gateway, headers, seed):
    chance = random.Random(seed)
    async with connect(gateway, headers=headers) as client:
        while True:
            [domain] = chance.choices(DOMAINS, POPULARITY)
            calls = [
                ("dns__dns_lookup", {"domain": domain, "types": ["A"]}),
                ("counter__increment", {}),
                ("hello__hello", {"name": "Ada"}),
            ]
            with suppress(Failure):
                await client.call(*chance.choices(calls, [60, 20, 20])[0])
            await asyncio.sleep(chance.expovariate(8 + 3 * math.sin(time.monotonic() / 25)))


async def main(folder, names, gateways):
    for domain in DOMAINS:
        names.add(domain, "A", "192.0.2.1")
    servers = {
        "dns": {"bundled": "dns", "args": ["--resolver", names.address], "scope": "shared"},
        "hello": {"bundled": "hello", "scope": "shared"},
        "counter": {"bundled": "counter"},
        "wiki": {"url": f"http://127.0.0.1:{free_port()}/mcp", "scope": "shared"},
    }
    team = Team(folder, servers)
    gateway = gateways.http(team.path, env={"TRUNKLINE_HOME": str(folder)})
    users = [asyncio.create_task(work(gateway, team.join(user), user)) for user in ("ada", "bob", "eve")]
    await asyncio.sleep(SECONDS)
    async with chromium() as browser:
        page = await browser.new_page(viewport={"width": 1120, "height": 800}, device_scale_factor=1.5)
        await sign_in(page, gateway, team.key("root", "ops"))
        await row(page, "hello").locator("summary").click()
        await page.get_by_text("hello__hello").wait_for()
        await page.mouse.move(0, 0)
        await page.screenshot(path=ROOT / "docs" / "images" / "status.png", full_page=True)
    for user in users:
        user.cancel()
    await asyncio.wait(users)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, DnsServer() as names, Gateways(Path(folder)) as gateways:
        asyncio.run(main(Path(folder), names, gateways))
