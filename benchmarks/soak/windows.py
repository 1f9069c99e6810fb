"""Windows that come and go beside the stdio gateway, and share its `singleton` server."""

import asyncio

from benchmarks.load.client import Client
from benchmarks.load.transports import Failure, Stdio

from .callers import call, connect
from .stage import Stage


async def open_window(stage: Stage, first: Client) -> int:
    """A second gateway reaches the process that the first does, and is killed."""
    window = stage.start_window()
    transport = Stdio(window.popen)
    try:
        second = await connect(transport, "legacy")
        before, its, after = [await call(client, "single") or 0 for client in (first, second, first)]
        if not before < its < after:
            raise Failure(f"two windows were served by different processes: {before}, {its}, {after}")
    finally:
        window.popen.kill()
        await asyncio.to_thread(window.popen.wait)
    transport.close()
    return 1
