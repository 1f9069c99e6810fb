"""Calls each server three times with the Python SDK. Takes entries as JSON, and prints the outcomes."""

import asyncio
import json
import logging
import sys

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client


def text_of(error):
    return " ".join(map(text_of, error.exceptions)) if isinstance(error, ExceptionGroup) else repr(error)


async def outcomes_of(entry):
    outcomes = []
    if "command" in entry:
        transport = StdioServerParameters(command=entry["command"], args=entry["args"])
    elif entry["transport"] == "sse":
        transport = sse_client(entry["url"], headers=entry["headers"])
    else:
        http = httpx2.AsyncClient(headers=entry["headers"], verify=False, timeout=None)
        transport = streamable_http_client(entry["url"], http_client=http)
    try:
        async with Client(transport, mode=entry["mode"], cache=None) as client:
            await client.list_tools()
            for _ in range(3):
                try:
                    outcomes.append((await client.call_tool("work", {})).content[0].text)
                except Exception as error:
                    outcomes.append(f"{text_of(error)} {getattr(error, 'data', '')}")
    except (Exception, asyncio.CancelledError) as error:
        outcomes += [text_of(error)] * 3
    return outcomes[:3]


async def main(entries, seconds):
    tasks = {name: asyncio.create_task(outcomes_of(entry)) for name, entry in entries.items()}
    await tasks["Plain auto"]
    done, pending = True, tasks.values()
    while done and pending:
        done, pending = await asyncio.wait(pending, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    outcomes = await asyncio.gather(*tasks.values())
    print(json.dumps(dict(zip(entries, outcomes, strict=True))))


if __name__ == "__main__":
    logging.disable()
    asyncio.run(main(json.load(sys.stdin), float(sys.argv[1])))
