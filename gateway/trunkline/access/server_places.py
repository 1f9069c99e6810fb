"""Holds the calls that are out at one server to its `maxConcurrent`, together with all other gateways.

Users take turns in a fair queue, whose width is this gateway's share of the places. The shares are one entry
of the lasting store, which each gateway that has calls looks at ten times a second, so a call itself costs
the store nothing. A gateway narrows its queue before it says so, and widens it only after. Places are split
evenly, and those left over go to whoever has gone without for longest. A share that is not renewed lapses.
"""

import asyncio
import secrets
from collections.abc import Hashable
from contextlib import suppress

import msgspec

from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import Store
from trunkline.util import clock
from trunkline.util.fair_queue import FairQueue
from trunkline.util.tasks import BackgroundTasks

_TICK = 0.1
# How long a gateway without calls keeps places that no other wants, and how long a share lasts.
_LINGERS, _LIFE = 5.0, 10.0


class _Share(msgspec.Struct, array_like=True):
    """What one gateway holds."""

    held: int
    # When it last had a place or began to wait, in seconds since the epoch. 0 if it wants none.
    wants_since: float
    expires: float


_shares = msgspec.json.Decoder(dict[str, _Share])


class ServerPlaces:
    """This gateway's part of one server's `maxConcurrent`."""

    def __init__(self, store: Store, key: str, limit: int) -> None:
        self.limit = limit
        self._store, self._key, self._id = store, key, secrets.token_hex(8)
        self._queue = FairQueue(0)
        self.try_enter = self._queue.try_enter
        self._tasks = BackgroundTasks()
        self._sharing: asyncio.Task[None] | None = None
        self._was_used = False
        self._used_at = 0.0

    async def enter(self, user: Hashable) -> None:
        """Wait for a place, where `try_enter` gave none."""
        self._was_used = True
        if self._sharing is None or self._sharing.done():
            self._sharing = self._tasks.start(self._share())
        await self._queue.enter(user)

    def leave(self, user: Hashable) -> None:
        self._was_used = True
        self._queue.leave(user)

    async def close(self) -> None:
        await self._tasks.close()
        with suppress(StoreUnavailable):
            if self._sharing:
                await self._negotiate(wants=False, lingers=False)

    async def _share(self) -> None:
        queue = self._queue
        while True:
            wants, self._was_used = bool(self._was_used or queue.taken or queue.has_waiters), False
            if wants:
                self._used_at = clock.now()
            try:
                await self._negotiate(wants=wants, lingers=clock.now() - self._used_at < _LINGERS)
            except StoreUnavailable:
                # Until the store is back, the limit holds for each gateway alone.
                queue.resize(min(queue.limit or self.limit, self.limit) if wants else 0)
            if not (wants or queue.limit or queue.taken or queue.has_waiters or self._was_used):
                return
            await asyncio.sleep(_TICK)

    async def _negotiate(self, *, wants: bool, lingers: bool) -> None:
        queue = self._queue
        while True:
            old, now = await self._store.get(self._key), clock.wall()
            shares = {id: each for id, each in _shares.decode(old or b"{}").items() if each.expires > now}
            before = shares.pop(self._id, _Share(0, 0, 0))
            since = before.wants_since or now
            rivals = [each.wants_since for each in shares.values() if each.wants_since]
            even, spare = divmod(self.limit, len(rivals) + 1)
            due = even + (sum(other < since for other in rivals) < spare)
            free = self.limit - sum(each.held for each in shares.values())
            granted = max(0, min(due, free)) if wants or (lingers and not rivals) else 0
            queue.resize(min(queue.limit, granted))
            share = _Share(max(granted, queue.taken), since if wants else 0, now + _LIFE)
            if wants and granted and rivals:
                share.wants_since = now
            is_same = (share.held, share.wants_since) == (before.held, before.wants_since)
            if is_same and before.expires - now > _LIFE / 2:
                break
            if share.held or wants:
                shares[self._id] = share
            new = msgspec.json.encode(shares) if shares else None
            if new == old or await self._store.compare_and_set(self._key, old, new, _LIFE):
                break
        queue.resize(granted)
