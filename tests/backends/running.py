"""Ways to reach a bundled server."""

import argparse
import importlib
import sys

from mcp import StdioServerParameters

BACKEND = [sys.executable, "-m", "trunkline_backends"]
ERAS = ["legacy", "2026-07-28"]


def on_stdio(*arguments, env=None):
    return StdioServerParameters(command=BACKEND[0], args=[*BACKEND[1:], *map(str, arguments)], env=env)


def in_process(name, *arguments):
    module = importlib.import_module(f"trunkline_backends.{name}")
    parser = argparse.ArgumentParser()
    module.add_options(parser)
    return module.build(parser.parse_args(map(str, arguments)))


async def answer(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.content[0].text


async def refusal(client, tool, /, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.content[0].text
