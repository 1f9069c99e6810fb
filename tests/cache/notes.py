"""An SDK server with one resource, which announces updates only to those who subscribed."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.caching import CacheHint
from mcp.server.mcpserver import Context
from mcp.types import ToolAnnotations

server = MCPServer("notes", cache_hints={"resources/read": CacheHint(int(sys.argv[1]))})
notes = ["old"]
# A file, if one is named, holds the note for several copies of the server.
file = Path(sys.argv[2]) if sys.argv[2:] else None


@server.resource("note://last")
def last() -> str:
    return file.read_text() if file and file.exists() else notes[-1]


@server.tool()
def write(text: str) -> None:
    notes.append(text)
    if file:
        file.write_text(text)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def pid() -> int:
    return os.getpid()


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def change_unseen(text: str, context: Context) -> None:
    """Stands for a change that is made past the gateway."""
    notes.append(text)
    await context.notify_resource_updated("note://last")


server.run()
