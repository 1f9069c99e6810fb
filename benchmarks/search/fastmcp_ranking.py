"""Prints what FastMCP's BM25 search finds for each request of a file. It runs in FastMCP's own venv."""

import asyncio
import json
import sys
from pathlib import Path

from fastmcp.server.transforms.search import BM25SearchTransform
from fastmcp.tools import Tool


async def main():
    labelled = json.loads(Path(sys.argv[1]).read_bytes())
    tools = [
        Tool(name=f"{t['server']}__{t['name']}", description=t["description"], parameters=t["inputSchema"])
        for t in labelled["tools"]
    ]
    search = BM25SearchTransform(max_results=10)
    found = [await search._search(tools, request["query"]) for request in labelled["queries"]]
    print(json.dumps([[tool.name for tool in each] for each in found]))


asyncio.run(main())
