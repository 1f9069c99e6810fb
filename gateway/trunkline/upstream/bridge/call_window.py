"""Keeps one user's burst from filling a shared server's own queue, where nobody can get ahead of it.

Calls that have been sent cannot be taken back, so the bound has to hold before a second user comes. Yet a
server that works in parallel should get all calls at once. Nothing says which kind a server is, so each tool
has a window of calls out, which follows the replies as TCP's does. It widens while replies come about as
fast as the tool's fastest, and narrows while they show that they have queued. The rest wait in a fair queue.

When no reply comes at all though the server answers a ping, the calls are either long waits or a slow queue.
Only a reply can tell which. So the window then returns at once to a width that the server has been seen to
serve in parallel, and doubles slowly from there.
"""

import math
from collections.abc import Hashable
from contextlib import suppress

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
# The seconds of further silence in which a window doubles.
_DOUBLING = 0.6
# A server that ignores pings gets its wider window after this long.
_PING_PATIENCE = 10.0
# After this long without a call, what the replies showed may no longer hold.
_FORGOTTEN = 1.0


class CallWindow:
    """The calls of one tool that are out at a shared instance."""

    def __init__(self, tasks: BackgroundTasks) -> None:
        self._queue = FairQueue(_NARROWEST, one_each=True)
        self.try_enter = self._queue.try_enter
        self._tasks = tasks
        self._fastest = math.inf
        self._last_reply = self._last_prompt_reply = 0.0
        # The most calls that were out while replies showed them to run side by side.
        self._proven = 0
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

    def leave(self, user: Hashable, sent_at: float | None) -> None:
        """`sent_at` is None for a call that got no reply."""
        queue = self._queue
        if sent_at is not None:
            now = clock.now()
            if (took := now - sent_at) < self._fastest:
                self._fastest = took
            if took <= 2 * self._fastest + _SLACK:
                self._last_prompt_reply = now
                if queue.has_waiters:
                    # Two replies in less time than one call takes show that calls run side by side.
                    is_parallel = now - self._last_reply < self._fastest / 2 and took < 1.5 * self._fastest
                    if is_parallel:
                        self._proven = max(self._proven, queue.taken)
                    queue.resize(queue.limit + (_GROWTH if is_parallel else int(took < _SLACK)))
            elif now - self._last_prompt_reply > _SLACK:
                queue.resize(max(_NARROWEST, queue.limit - 1))
                self._proven = 0
            self._last_reply = now
        queue.leave(user)

    def narrow_if_unused(self, now: float) -> None:
        if now - self._last_reply > _FORGOTTEN and not self._queue.taken:
            self._queue.resize(_NARROWEST)

    async def _widen_in_silence(self, connection: Connection) -> None:
        queue = self._queue
        try:
            while True:
                before = self._last_reply
                usual = 2 * self._fastest if self._last_prompt_reply < before else 0
                await clock.sleep(_SLACK + usual)
                if queue.has_waiters and self._last_reply == before:
                    await _answers_ping(connection)
                width = max(queue.limit, self._proven)
                while queue.has_waiters and self._last_reply == before:
                    queue.resize(width)
                    await clock.sleep(_DOUBLING)
                    width = 2 * queue.limit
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
