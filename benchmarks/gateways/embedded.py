"""`python embedded.py LIBRARY SETTINGS`: a program that calls tools through a library's Python API.

It is driven by JSON-RPC on its standard input. `round` makes and checks calls, and returns their latencies.
"""

import asyncio
import itertools
import json
import sys
from contextlib import asynccontextmanager

import uvloop

from benchmarks.load.rounds import run_round


async def echo(token: str) -> str:
    """Answer with the token."""
    return f"{token} 0"


@asynccontextmanager
async def with_trunkline(settings):
    import trunkline

    if settings["function"]:
        gateway = trunkline.Gateway({}, backends={"s0": [echo]})
    else:
        gateway = trunkline.Gateway({"mcpServers": {"s0": settings["server"]}})
    async with gateway, gateway.connect() as session:

        async def call(arguments):
            return (await session.call_tool("s0__echo", arguments))["content"][0]["text"]

        yield [tool["name"] for tool in await session.list_tools()], call


@asynccontextmanager
async def with_fastmcp(settings):
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    if settings["function"]:
        from fastmcp import FastMCP

        client = Client(FastMCP(tools=[echo], dereference_schemas=False))
    else:
        client = Client(StdioTransport(**settings["server"]), mode="legacy")
    async with client:

        async def call(arguments):
            return (await client.call_tool_mcp("echo", arguments)).content[0].text

        yield [tool.name for tool in await client.list_tools()], call


async def obey(library, settings):
    tokens = (f"t{n}" for n in itertools.count())
    async with {"trunkline": with_trunkline, "fastmcp": with_fastmcp}[library](settings) as (names, call):

        async def step():
            token = next(tokens)
            text = await call({"token": token})
            assert text.partition(" #")[0] == f"{token} 0", text

        while line := await asyncio.to_thread(sys.stdin.readline):
            request = json.loads(line)
            if request["method"] == "round":
                result = await run_round(step, request["params"]["callers"], request["params"]["seconds"])
            else:
                result = {"tools": [{"name": name} for name in names]}
            print(json.dumps({"id": request["id"], "result": result}), flush=True)


uvloop.run(obey(sys.argv[1], json.loads(sys.argv[2])))
