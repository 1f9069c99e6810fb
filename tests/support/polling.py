"""Waiting where no event tells."""

import asyncio
import inspect
import time


async def eventually(condition, seconds=30):
    """Wait for something that sends no event, such as the end of another process's child."""
    deadline = time.monotonic() + seconds
    while True:
        found = condition()
        if found := await found if inspect.isawaitable(found) else found:
            return found
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)
