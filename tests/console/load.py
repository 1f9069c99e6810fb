"""Measures the console with 200 servers, 10,000 tools and 1,000 calls a second.

`python -m tests.console.load` prints how quick each screen is, and the gateway's CPU with and without it.
"""

import asyncio
import itertools
import json
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
from playwright.async_api import expect

from tests.console.screens import go_to, home, sign_in
from tests.support.clients import connect
from tests.support.gateway import Gateways
from tests.support.scripted import entry
from tests.team.browser import chromium
from tests.team.crew import Team, bearer

SERVERS, TOOLS, RATE, CONNECTIONS = 200, 50, 1000, 50
ROUNDS, SECONDS = 6, 6
META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Load:
    """Calls each server in turn, at a steady rate."""

    def __init__(self, url, key):
        self.done, self.durations, self._url, self._key = 0, [], httpx.URL(url), key

    def _request(self, server):
        name = f"s{server}__echo"
        body = json.dumps(
            {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "_meta": META}}
        )
        return (
            f"POST /mcp HTTP/1.1\r\nHost: {self._url.netloc.decode()}\r\n"
            f"Authorization: Bearer {self._key}\r\nMCP-Protocol-Version: 2026-07-28\r\n"
            "Content-Type: application/json\r\nAccept: application/json\r\n"
            f"Mcp-Method: tools/call\r\nMcp-Name: {name}\r\nContent-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    async def run(self, place):
        reader, writer = await asyncio.open_connection(self._url.host, self._url.port)
        due = time.monotonic() + place / RATE
        for request in itertools.cycle([self._request(n) for n in range(place, SERVERS, CONNECTIONS)]):
            await asyncio.sleep(due - time.monotonic())
            due = max(due + CONNECTIONS / RATE, (began := time.monotonic()) - 0.5)
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.partition(b"content-length: ")[2].split()[0]))
            assert b"structuredContent" in body, body
            self.done += 1
            self.durations.append(time.monotonic() - began)


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


async def timed(what, work):
    began = time.monotonic()
    await work
    print(f"{what}: {time.monotonic() - began:.2f} s")


async def main(folder, gateways):
    schema = {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "What to look for."}},
    }
    words = "Finds the records that match a query, newest first, and returns them with their owners. "
    tools = [{"name": f"tool{n}", "description": words * 3, "inputSchema": schema} for n in range(TOOLS - 1)]
    (catalog := folder / "catalog.json").write_text(json.dumps({"tools": tools}))
    server = entry(catalog=str(catalog), include=["echo", "tool*"], scope="shared", sandbox=False)
    team = Team(folder, {f"s{n}": server for n in range(SERVERS)}, audit=None)
    gateway, key = gateways.http(team.path, env={"TRUNKLINE_HOME": str(folder)}), team.key("root", "ops")
    async with connect(gateway, headers=bearer(key)) as client:
        while len(await client.names()) < SERVERS * TOOLS:
            await asyncio.sleep(1)
    load, process = Load(gateway.url, key), psutil.Process(gateway.process.pid)
    calling = asyncio.gather(*map(load.run, range(CONNECTIONS)))
    async with chromium() as browser:
        page = await browser.new_page()
        expect.set_options(timeout=60_000)
        await sign_in(page, gateway, key, "#activity")
        load.durations.clear()
        await go_to(page, "Servers")
        await timed("Servers", expect(page.locator("#servers summary")).to_have_count(SERVERS))
        await page.get_by_role("searchbox").fill("s177 tool13")
        await timed("First search", expect(page.get_by_text("s177__tool13")).to_be_visible())
        await page.get_by_role("searchbox").fill("s78 tool14")
        await timed("Second search", expect(page.get_by_text("s78__tool14")).to_be_visible())
        await go_to(page, "Try a tool")
        await timed("Try a tool", expect(page.get_by_text("The first 100 of 10,000")).to_be_visible())
        print(f"Slowest call meanwhile: {max(load.durations):.3f} s")

        costs = {"closed": [], "servers": [], "activity": []}
        for _, screen in itertools.product(range(ROUNDS), costs):
            await page.goto("about:blank" if screen == "closed" else f"{home(gateway)}#{screen}")
            await asyncio.sleep(1)
            before = cpu_seconds(process), load.done
            await asyncio.sleep(SECONDS)
            costs[screen].append((cpu_seconds(process) - before[0], load.done - before[1]))
        for screen, rounds in costs.items():
            each = [round(1e6 * cpu / calls) for cpu, calls in rounds]
            rate = sum(calls for _, calls in rounds) / ROUNDS / SECONDS
            print(f"{screen}: {statistics.mean(each):.1f} us a call {each}, at {rate:.0f} calls/s")
    calling.cancel()
    with suppress(asyncio.CancelledError):
        await calling

    # The same without the noise of the calls: their figures are still those of the last minute.
    async with httpx.AsyncClient(base_url=home(gateway), headers=bearer(key)) as http:
        for path in ("status.json", "console/activity"):
            before = cpu_seconds(process)
            for _ in range(100):
                (await http.get(path)).raise_for_status()
            print(f"One poll of {path}: {(cpu_seconds(process) - before) * 10:.1f} ms of CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Gateways(Path(folder)) as gateways:
        asyncio.run(main(Path(folder), gateways))
