"""Waiting where no event tells."""

import asyncio
import inspect
import time

_PAUSE = 0.02


async def eventually(condition, seconds=30):
    """Wait for something that sends no event, such as the end of another process's child.

    `condition` may be async. Its first true value is returned.
    """
    __tracebackhide__ = True
    for _ in _attempts(seconds):
        found = condition()
        if found := await found if inspect.isawaitable(found) else found:
            return found
        await asyncio.sleep(_PAUSE)
    raise AssertionError(f"it did not happen within {seconds} s")


def wait_until(condition, seconds=30):
    """Like `eventually`, for a test without an event loop."""
    __tracebackhide__ = True
    for _ in _attempts(seconds):
        if found := condition():
            return found
        time.sleep(_PAUSE)
    raise AssertionError(f"it did not happen within {seconds} s")


def _attempts(seconds):
    """The last attempt begins after the deadline, so a pause of the machine cannot use up the wait."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield
    yield
