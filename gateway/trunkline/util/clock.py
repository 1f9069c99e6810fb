"""The clock for timeouts. It counts only the time in which the gateway could run.

A stopped process, a sleeping laptop and a stalled loop all wake to find their timers overdue and the
awaited replies unread. So while a gateway runs, a heartbeat reads the clock several times a second, and a
longer gap between two readings is a pause, which is left out. Timers check this clock before they fire.

What ages in the world outside, such as a cached answer or a token, goes by `wall` instead.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from time import monotonic
from typing import Any
from weakref import WeakSet

_HEARTBEAT = 0.25
_PAUSE = 0.5
# A pause counts for this much, so that timeouts still come on a machine that stalls all the time.
_COUNTED = 0.05
# Event loops round their timers to milliseconds.
_RESOLUTION = 0.002

_last_reading = monotonic()
_paused = _advanced = 0.0
_heartbeats = 0
_longest_gap, _counted = _PAUSE, _COUNTED
_timers: "WeakSet[Timer]" = WeakSet()
# What `now` last returned, which the heartbeat keeps within a quarter of a second. It costs next to nothing
# to read, and does for stamps that are compared with limits of many seconds.
roughly_now = _last_reading


def now() -> float:
    """Return seconds from an arbitrary start, without pauses. Not comparable with `time.monotonic`."""
    global _last_reading, _paused, roughly_now
    reading = monotonic()
    if reading - _last_reading > _longest_gap and _heartbeats:
        _paused += reading - _last_reading - _counted
    _last_reading = reading
    return (roughly_now := reading - _paused + _advanced)


def wall() -> float:
    """Return seconds since the epoch, pauses included."""
    return time.time() + _advanced


def elapsed() -> float:
    """Return seconds from an arbitrary start, pauses included. Unlike `wall`, it is never set back."""
    return monotonic() + _advanced


def advance(seconds: float) -> None:
    """Move the clocks forward, and let the timers fire that are then due. Any thread may call it."""
    global _advanced, roughly_now
    _advanced += seconds
    roughly_now += seconds
    for timer in list(_timers):
        timer.recheck()


@contextmanager
def stopped() -> Iterator[None]:
    """Have `now` move only by `advance`, by taking every gap between two readings for a pause."""
    global _longest_gap, _counted, _heartbeats
    now()
    _longest_gap, _counted, _heartbeats = 0.0, 0.0, _heartbeats + 1
    try:
        yield
    finally:
        now()
        _longest_gap, _counted, _heartbeats = _PAUSE, _COUNTED, _heartbeats - 1


class Timer:
    """Calls a function once `now()` has moved on by `delay`."""

    def __init__(self, delay: float, callback: Callable[..., object], *arguments: Any) -> None:
        self.when = now() + delay
        self._due: tuple[Callable[..., object], tuple[Any, ...]] | None = callback, arguments
        self._loop = asyncio.get_running_loop()
        self._handle = self._loop.call_later(delay, self._check)
        _timers.add(self)

    def cancel(self) -> None:
        self._due = None
        self._handle.cancel()

    def recheck(self) -> None:
        if self._due and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._check)

    def _check(self) -> None:
        self._handle.cancel()
        if self._due is None:
            return
        if (left := self.when - now()) > _RESOLUTION:
            self._handle = self._loop.call_later(left, self._check)
        else:
            (callback, arguments), self._due = self._due, None
            callback(*arguments)


@asynccontextmanager
async def timeout(seconds: float | None) -> AsyncIterator[None]:
    """Like `asyncio.timeout`, by this clock."""
    async with asyncio.timeout(None) as scope:
        timer = None if seconds is None else Timer(seconds, scope.reschedule, 0)
        try:
            yield
        finally:
            if timer:
                timer.cancel()


async def sleep(seconds: float) -> None:
    over = asyncio.Event()
    timer = Timer(seconds, over.set)
    try:
        await over.wait()
    finally:
        timer.cancel()


def notice_pauses_during(task: asyncio.Task[Any]) -> None:
    """Keep the heartbeat going until `task` ends. Without one, a quiet time looks like a pause."""
    global _heartbeats
    loop = task.get_loop()
    handle: asyncio.TimerHandle

    def beat() -> None:
        nonlocal handle
        now()
        handle = loop.call_later(_HEARTBEAT, beat)

    def stop(_: object) -> None:
        global _heartbeats
        _heartbeats -= 1
        handle.cancel()

    now()
    handle = loop.call_later(_HEARTBEAT, beat)
    _heartbeats += 1
    task.add_done_callback(stop)
