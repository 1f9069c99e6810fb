"""What a team's gateway does besides relaying: programs, a REST service, keys that end, and the console."""

import asyncio
import itertools
import json
import zlib

import httpx

from benchmarks.load.transports import Failure, StreamableHttp

from .callers import call, connect
from .stage import Stage

_PROGRAM = """
import asyncio
replies = await asyncio.gather(*[call_tool("remote__echo", {"token": t}) for t in %r])
" ".join([reply.split()[0] for reply in replies])
"""
_numbers = itertools.count()


async def _text_of(stage: Stage, url: str, tool: str, arguments: dict[str, object]) -> str:
    transport = StreamableHttp(url, stage.key)
    try:
        client = await connect(transport, "modern")
        result = await client.request("tools/call", {"name": tool, "arguments": arguments})
    finally:
        transport.close()
    return " ".join(block["text"] for block in json.loads(bytes(result))["content"])


async def run_program(stage: Stage) -> int:
    tokens = [f"p{next(_numbers)}" for _ in range(3)]
    url = stage.team_url.replace("/mcp", "/toolsets/agents/mcp")
    text = await _text_of(stage, url, "run_code", {"code": _PROGRAM % tokens})
    if " ".join(tokens) not in text:
        raise Failure(f"a program with {tokens} gave: {text}")
    return 1


async def call_rest(stage: Stage) -> int:
    token = f"r{next(_numbers)}"
    body = {"id": 1, "method": "tools/call", "params": {"arguments": {"token": token}}}
    text = await _text_of(stage, stage.team_url, "rest__post", body)
    if f"{token} {zlib.crc32(b'')} #" not in text:
        raise Failure(f"the REST service answered {token} with: {text}")
    return 1


async def look_at_console(stage: Stage) -> int:
    headers = {"authorization": f"Bearer {stage.key}", "sec-fetch-site": "same-origin"}
    async with httpx.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        for path, expected in (("/status.json", "legacy"), ("/console/activity", "calls")):
            response = await http.get(stage.team_url.replace("/mcp", path))
            if response.status_code != 200 or expected not in response.text:
                raise Failure(f"the console answered {path} with: {response.text[:300]}")
    return 1


async def revoke_user(stage: Stage) -> int:
    """A user comes, gets an instance of their own, and loses their key."""
    user = f"guest{next(_numbers)}"
    transport = StreamableHttp(stage.team_url, await asyncio.to_thread(stage.add_key, user))
    try:
        client = await connect(transport, "legacy")
        await call(client, "private")
        await asyncio.to_thread(stage.team_command, "key", "revoke", user)
        async with asyncio.timeout(60):
            while True:
                try:
                    await call(client, "remote")
                except Failure as refusal:
                    if "401" in str(refusal):
                        return 1
                    # A call that is under way at that moment is ended.
                    if "revoked" not in str(refusal):
                        raise
                await asyncio.sleep(0.1)
    finally:
        transport.close()
