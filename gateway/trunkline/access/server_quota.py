"""Counts the calls that reach one server against its `rate`, together with all other gateways.

The count is in the lasting store, in a window that opens with its first call. A gateway takes calls from it
before it sends them, so no crash can lead to more than the rate. Under a large rate it takes up to a
thousandth at once, which spares most calls the store. What is left is given back at the end.
"""

import asyncio
import math
from contextlib import suppress

from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import Store
from trunkline.protocol.errors import LimitReached, NotDelivered
from trunkline.util import clock

_LARGEST_BLOCK = 1000
# Another gateway may give calls back, or the rate may be raised.
_RECHECK = 1.0
# Giving back after the window's end would count against the next one.
_MARGIN = 1.0


class ServerQuota:
    """This gateway's part of one server's rate."""

    def __init__(self, store: Store, key: str, server: str, period: float) -> None:
        self._store, self._key, self._server, self._period = store, key, server, period
        self._left = 0
        # When the window ends, by the wall clock, since other processes share it.
        self._ends = 0.0
        self._spent_until, self._spent_at = 0.0, 0
        self._turn = asyncio.Lock()

    def try_take(self) -> float:
        """Take a call that is in hand, and return its window for `give_back`. 0 means that none is."""
        if self._left and clock.wall() < self._ends:
            self._left -= 1
            return self._ends
        return 0

    async def take(self, limit: int) -> float:
        """Raises `LimitReached`, or `NotDelivered` if the count cannot be had."""
        async with self._turn:
            if window := self.try_take():
                return window
            self.refuse_if_spent(limit)
            block = max(1, min(limit // 1000, _LARGEST_BLOCK))
            try:
                total, seconds = await self._store.count(self._key, self._period, block)
                self._ends = clock.wall() + seconds
                if (excess := min(total - limit, block)) > 0:
                    # Refusals must not use up a rate that is raised within the window.
                    await self._uncount(excess)
                    block -= excess
            except StoreUnavailable:
                raise NotDelivered(
                    "the gateway cannot count against its `rate` just now; try again"
                ) from None
            if not block:
                self._left, self._spent_until, self._spent_at = 0, clock.now() + min(seconds, _RECHECK), limit
                raise self._refusal(limit)
            self._left = block - 1
            return self._ends

    def refuse_if_spent(self, limit: int) -> None:
        if self._spent_at == limit and not self._left and clock.now() < self._spent_until:
            raise self._refusal(limit)

    def give_back(self, window: float) -> None:
        """A call was never sent."""
        if abs(window - self._ends) < self._period / 2:
            self._left += 1

    async def close(self) -> None:
        left, self._left = self._left, 0
        with suppress(StoreUnavailable):
            await self._uncount(left)

    async def _uncount(self, calls: int) -> None:
        if calls and clock.wall() < self._ends - _MARGIN:
            await self._store.count(self._key, self._period, -calls)

    def _refusal(self, limit: int) -> LimitReached:
        wait = max(self._ends - clock.wall(), 0.001)
        return LimitReached(
            f'The server "{self._server}" has reached its rate limit of {limit} calls in {self._period:g} '
            f"seconds, for all users together. Retry in {math.ceil(wait)} s.",
            retry_after=math.ceil(wait * 1000) / 1000,
        )
