"""Keeps one user's burst from filling a shared server's own queue, where nobody can get ahead of it.

Calls that have been sent cannot be taken back, so the bound has to hold before a second user comes. Yet a
server that works in parallel should get all calls at once. Nothing says which kind a server is, so each tool
has a window of calls out, which follows the replies as TCP's does. It widens while replies come about as
fast as the tool's fastest, and narrows while they show that they have queued. The rest wait in a fair queue.

Slow replies need not have queued, since a tool's calls may differ in length. Such calls show that they run
side by side when a reply both overtakes earlier calls and comes right after another. Either alone happens
at a server that does one thing at a time too: its lock may be unfair, or one of its calls short. Several slow
replies that come together show it too.

When no reply comes at all though the server answers a ping, the calls are either long waits or a slow queue.
Only a reply can tell which, so until then the window doubles slowly.
"""

import math
import operator
from collections.abc import Hashable
from contextlib import suppress

from trunkline.core.call import Call
from trunkline.protocol.errors import ServerFailure, TurnMissed
from trunkline.upstream.connection import Connection
from trunkline.upstream.health import send_ping
from trunkline.util import clock
from trunkline.util.fair_queue import FairQueue
from trunkline.util.tasks import BackgroundTasks, wait_for_all

_NARROWEST = 4
# The seconds of queueing at the server that are put up with, and of silence that call for a ping.
_SLACK = 0.25
_GROWTH = 4
# Calls out for each one that the server has been seen to run at once.
_AHEAD = 3
# The seconds of further silence in which a window doubles.
_DOUBLING = 0.6
# A server that ignores pings gets its wider window after this long.
_PING_PATIENCE = 10.0
# After this long without a call, what the replies showed may no longer hold.
_FORGOTTEN = 1.0


class CallWindow:
    """The calls of one tool that are out at a shared instance."""

    def __init__(self, tasks: BackgroundTasks, width: int = _NARROWEST) -> None:
        self._queue = FairQueue(width, one_each=True)
        self._first_width = width
        self.try_enter = self._queue.try_enter
        self._tasks = tasks
        self._fastest = math.inf
        self._last_reply = self._last_prompt_reply = 0.0
        # The most calls that were out while slow replies came together.
        self._proven = 0
        # The width that replies have shown to be safe.
        self._floor = _NARROWEST
        self._overtaken, self._together, self._usual_gap = 0, 1, 0.0
        # When each call went out, the earliest first.
        self._out: dict[Call, float] = {}
        self._is_watched = False

    async def enter(self, user: Hashable, connection: Connection, timeout: float | None) -> None:
        """Wait for a place, where `try_enter` gave none. Raises `TurnMissed`."""
        if not self._is_watched:
            self._is_watched = True
            self._tasks.start(self._widen_in_silence(connection))
        try:
            async with clock.timeout(timeout):
                await self._queue.enter(user)
        except TimeoutError:
            raise TurnMissed(
                f"it timed out after {timeout:g} s (`timeout`), waiting behind your other calls"
            ) from None

    def sent(self, call: Call, now: float) -> None:
        self._out[call] = now

    def leave(self, user: Hashable, call: Call, answered: bool) -> None:
        if answered:
            self._follow_reply(call)
        del self._out[call]
        self._queue.leave(user)

    def _follow_reply(self, call: Call) -> None:
        queue, now = self._queue, clock.now()
        if (took := now - self._out[call]) < self._fastest:
            self._fastest = took
        width = queue.limit
        if took <= 2 * self._fastest + _SLACK:
            self._last_prompt_reply = now
            # Two replies in less time than one call takes show that calls run side by side.
            is_parallel = now - self._last_reply < self._fastest / 2 and took < 1.5 * self._fastest
            if is_parallel and took > _SLACK:
                self._proven = max(self._proven, queue.taken)
            if queue.has_waiters:
                width += _GROWTH if is_parallel else int(took < _SLACK)
        elif now - self._last_prompt_reply > _SLACK:
            width, self._proven = width - 1, 0
        if queue.has_waiters:
            self._raise_floor(call, took, min(now - self._last_reply, took))
        self._last_reply = now
        if (width := max(width, self._floor)) != queue.limit:
            queue.resize(width)

    def _raise_floor(self, call: Call, took: float, gap: float) -> None:
        """`gap` is the time since the reply before."""
        self._overtaken = max(self._overtaken, operator.indexOf(self._out, call))
        if gap < self._usual_gap / 2:
            self._floor = max(self._floor, min(2 * self._floor, _AHEAD * (self._overtaken + 1)))
        self._usual_gap += (gap - self._usual_gap) / 4
        # A queue's replies would be `took / taken` apart.
        is_together = took > _SLACK and gap < took / self._queue.taken / 4
        self._together = self._together + 1 if is_together else 1
        if self._together > 2:
            self._floor = max(self._floor, _AHEAD * self._together)

    def narrow_if_unused(self, now: float) -> None:
        if now - self._last_reply > _FORGOTTEN and not self._queue.taken:
            self._floor, self._overtaken = _NARROWEST, 0
            self._queue.resize(max(self._first_width, 2 * self._proven))

    async def _widen_in_silence(self, connection: Connection) -> None:
        queue = self._queue
        try:
            while True:
                before = self._last_reply
                usual = 2 * self._fastest if self._last_prompt_reply < before else 0
                await clock.sleep(_SLACK + usual)
                if queue.has_waiters and self._last_reply == before:
                    await _answers_ping(connection)
                while queue.has_waiters and self._last_reply == before:
                    await clock.sleep(_DOUBLING)
                    if self._last_reply == before:
                        queue.resize(2 * queue.limit)
                if not queue.has_waiters:
                    return
        finally:
            self._is_watched = False


async def _answers_ping(connection: Connection) -> None:
    """A server that does one thing at a time answers only after the calls before it."""
    with suppress(ServerFailure):
        ping = send_ping(connection)
        try:
            await wait_for_all([ping.reply], _PING_PATIENCE)
        finally:
            connection.forget(ping, "No longer needed.")
        if ping.reply.done():
            ping.reply.exception()
