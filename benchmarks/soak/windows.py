"""Windows that come and go beside the stdio gateway, and share its `singleton` server."""

import asyncio
import json
import subprocess

from benchmarks.load.client import Client
from benchmarks.load.transports import Failure
from tests.support.clients import LEGACY

from .callers import call
from .stage import Stage

_HELLO = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "window", "version": "1"}}
_MESSAGES = [
    {"id": 1, "method": "initialize", "params": _HELLO},
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/call", "params": {"name": "single__echo", "arguments": {"token": "w"}}},
]


def _serial_through(window: subprocess.Popen[bytes]) -> int:
    """Blocks. uvloop closes a pipe's descriptor twice, and the second time it may be another thread's."""
    assert window.stdin and window.stdout
    for message in _MESSAGES:
        window.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        window.stdin.flush()
        replies = (json.loads(line) for line in window.stdout)
        if "id" in message:
            reply = next((each for each in replies if each.get("id") == message["id"]), {})
    serial = reply.get("result", {}).get("content", [{}])[0].get("text", "").partition(" #")[2]
    if not serial.isdecimal():
        raise Failure(f"a second window answered with: {reply}")
    return int(serial)


async def open_window(stage: Stage, first: Client) -> int:
    """A second gateway reaches the process that the first does, and is killed."""
    before = await call(first, "single") or 0
    with stage.start_window().popen as window:
        try:
            its = await asyncio.wait_for(asyncio.to_thread(_serial_through, window), 90)
        finally:
            window.kill()
            await asyncio.to_thread(window.wait)
    after = await call(first, "single") or 0
    if not before < its < after:
        raise Failure(f"two windows were served by different processes: {before}, {its}, {after}")
    return 1
