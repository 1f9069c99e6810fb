"""The ways by which a tool can be called."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tests.guards.transports import Batches, Console, InProcess, Sse
from tests.support.clients import CAPABILITIES, LEGACY, META, MODERN, Failure, connect_by
from tests.support.clients_transports import Http, Stdio
from tests.support.polling import eventually

TOKEN = "sk9Live4/Key+0123456789abcdef"


@dataclass(frozen=True)
class Way:
    era: str
    # One of `DOORS` or `LEGACY_DOORS`.
    door: str

    def __str__(self):
        return f"{self.door} {self.era}"

    def name(self, server, tool):
        return tool if self.door == "alone" else f"{server}__{tool}"

    @asynccontextmanager
    async def open(self, gateway, server, headers, **options):
        path = {"alone": f"/servers/{server}/mcp", "toolset": "/toolsets/all/mcp"}.get(self.door, "/mcp")
        path = "/toolsets/found/mcp" if self.door == "call_tool" else path
        capabilities = options.pop("capabilities", CAPABILITIES)
        if self.door == "task":
            capabilities = {**capabilities, "extensions": {META + "tasks": {}}}
        if self.door == "stdio":
            transport = Stdio(gateway)
        elif self.door == "python":
            transport = InProcess(gateway, user="ada", roles=["dev", "few"])
        else:
            url = gateway.url.removesuffix("/mcp") + ("/sse" if self.door == "sse" else path)
            transport = {"sse": Sse, "batch": Batches, "console": Console}.get(self.door, Http)(
                url, headers or {}
            )
        async with connect_by(transport, self.era, capabilities=capabilities, **options) as client:
            yield client

    async def call(self, client, server, tool, arguments=None, **options):
        """Return the result, or the JSON-RPC error as one that has `isError`."""
        name, arguments = self.name(server, tool), arguments or {}
        try:
            if self.door == "call_tool":
                return await client.call("call_tool", {"name": name, "arguments": arguments}, **options)
            if self.door == "task":
                return await _as_task(client, {"name": name, "arguments": arguments}, options)
            return await client.call(name, arguments, **options)
        except Failure as failure:
            return {"isError": True, "error": failure.error}

    async def offered(self, client, server, tool):
        if self.door == "call_tool":
            found = json.loads(await client.report("search_tools", query=f"{server}__{tool}", limit=50))
            return {each["name"]: each for each in found["tools"]}.get(self.name(server, tool))
        return {each["name"]: each for each in await client.list()}.get(self.name(server, tool))


async def _as_task(client, params, options):
    if not client.modern:
        made = await client.request("tools/call", {**params, "task": {}}, **options)
        return (
            await client.request("tasks/result", {"taskId": made["task"]["taskId"]})
            if "task" in made
            else made
        )
    state = await client.request("tools/call", params, **options)

    async def final_state():
        latest = await client.request("tasks/get", {"taskId": state["taskId"]})
        return latest["status"] != "working" and latest

    if state.get("status") == "working":
        state = await eventually(final_state)
    return {"isError": True, **state} if "error" in state else state.get("result", state)


DOORS = ("mcp", "alone", "toolset", "call_tool", "task", "stdio")
LEGACY_DOORS = ("sse", "batch", "console", "python")
WAYS = [Way(era, door) for door in DOORS for era in (LEGACY, MODERN)]
WAYS += [Way(LEGACY, door) for door in LEGACY_DOORS]
TOOLSETS = {"all": {"allow": ["*"]}, "found": {"allow": ["*"], "discovery": "search"}}
