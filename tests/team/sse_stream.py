"""A client of the HTTP+SSE transport, written by hand."""

import json
from contextlib import asynccontextmanager

import httpx


class Stream:
    """An open stream, and the address for the messages that it answers."""

    def __init__(self, http, response):
        self.http, self._lines = http, response.aiter_lines()
        self.address = None

    async def data(self):
        """Return the next event's data, or None at the stream's end."""
        async for line in self._lines:
            if line.startswith("data: ") and "list_changed" not in line:
                return line[6:]
        return None

    async def send(self, name, headers=None, meta=None, **arguments):
        params = {"name": name, "arguments": arguments, "_meta": meta or {}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return (await self.http.post(self.address, json=message, headers=headers)).status_code

    async def call(self, name, **arguments):
        assert await self.send(name, **arguments) == 202
        return json.loads(await self.data())


@asynccontextmanager
async def stream(gateway, headers):
    origin = gateway.url.removesuffix("/mcp")
    async with (
        httpx.AsyncClient(base_url=origin, headers=headers, timeout=60, trust_env=False) as http,
        http.stream("GET", "/sse") as response,
    ):
        assert response.status_code == 200
        opened = Stream(http, response)
        opened.address = await opened.data()
        yield opened
