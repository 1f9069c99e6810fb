"""Greetings, an echo, the time and a sum: enough to see that a connection works."""

import argparse
from datetime import datetime

from mcp.server import MCPServer

from trunkline_backends.arithmetic import Number, total
from trunkline_backends.basics import READS, VERSION


def build(options: argparse.Namespace) -> MCPServer:
    server = MCPServer("hello", version=VERSION)
    for tool in (hello, echo, get_time, add_numbers):
        server.add_tool(tool, annotations=READS, structured_output=False)
    return server


async def hello(name: str) -> str:
    """Greet someone by name."""
    return f"Hello, {name}! Welcome to the MCP Hello Server!"


async def echo(message: str) -> str:
    """Repeat a message."""
    return f"Echo: {message}"


async def get_time() -> str:
    """Tell the current date and time, in the server's time zone."""
    return f"Current time: {datetime.now():%Y-%m-%d %H:%M:%S}"


async def add_numbers(a: Number, b: Number) -> str:
    """Add two numbers."""
    return f"{total(a)} + {total(b)} = {total(a, b)}"
