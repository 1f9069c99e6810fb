"""Keeps a personal server in the list of a caller who was refused an instance.

Another user's list cannot stand in, since it may differ and may be private. So the server is started for the
caller just long enough to list, unless their snapshot tells. Few such starts run at once, and none takes a
call.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

import anyio
from anyio.abc import TaskGroup

from trunkline.core.listing import Listing
from trunkline.protocol.errors import NotDelivered
from trunkline.upstream.instance import FIRST_START, Instance
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict
from trunkline.util.tasks import wait_for_all

Slot = TypeVar("Slot", bound=Hashable)

_AT_ONCE, _MOST_WAITING = 2, 1000
# The seconds for which one start may keep its place, and after which a list is read again.
_PATIENCE, _FRESH = 30.0, 300.0


class Previews(Generic[Slot]):
    """The listings of the slots that have no instance."""

    def __init__(self, limit: int, announce: Callable[[Slot], None]) -> None:
        self._announce = announce
        # By a slot's hash, since the slot holds a secret: its listing, and when to read that again.
        self._known: BoundedDict[int, tuple[Listing | None, float]] = BoundedDict(limit)
        self._reading: dict[Slot, tuple[asyncio.Future[None], anyio.CancelScope]] = {}
        self._places = asyncio.Semaphore(_AT_ONCE)

    def listing(self, slot: Slot) -> Listing | None:
        return self._known.get(hash(slot), (None, 0))[0]

    def forget(self, slot: Slot) -> None:
        self._known.pop(hash(slot), None)
        if slot in self._reading:
            self._reading[slot][1].cancel()

    def close(self) -> None:
        for slot in self._reading:
            self.forget(slot)

    def expect(self, slot: Slot, create: Callable[[], Instance], tasks: TaskGroup) -> Awaitable[None] | None:
        """Begin to read a slot's listing if that is due, and return what a list should wait for."""
        listing, due = self._known.get(hash(slot), (None, None))
        is_due = due is None or clock.now() >= due
        if is_due and slot not in self._reading and len(self._reading) < _MOST_WAITING:
            self._reading[slot] = asyncio.get_running_loop().create_future(), anyio.CancelScope()
            tasks.start_soon(self._read, slot, create, tasks)
        if listing is None and slot in self._reading:
            return wait_for_all([self._reading[slot][0]], FIRST_START)
        return None

    async def _read(self, slot: Slot, create: Callable[[], Instance], tasks: TaskGroup) -> None:
        listed, scope = self._reading[slot]
        try:
            with scope, suppress(NotDelivered):
                async with self._places:
                    instance = create()
                    tasks.start_soon(instance.live)
                    try:
                        if instance.listing is None or self.listing(slot):
                            instance.start(only_to_list=True)
                            with anyio.move_on_after(_PATIENCE):
                                await instance.settled()
                        self._keep(slot, instance.listing or self.listing(slot))
                        listed.set_result(None)
                    finally:
                        instance.lifecycle.dismiss()
                    await instance.lifecycle.closed.wait()
        finally:
            del self._reading[slot]
            listed.cancel()

    def _keep(self, slot: Slot, listing: Listing | None) -> None:
        before = self.listing(slot)
        self._known[hash(slot)] = listing, clock.now() + (_FRESH if listing else _PATIENCE)
        if listing and (before is None or before.items != listing.items):
            self._announce(slot)
