"""Single flight: identical calls that overlap become one call to the server.

The first caller leads a flight and later ones join it. Flights are kept in the order in which they began, so
that a result is never stored over a newer one, nor after an invalidation.
"""

import asyncio
from collections.abc import Coroutine
from typing import Any, NamedTuple

from trunkline.cache.store import CacheEntry, Found
from trunkline.core.call import Call, Sink
from trunkline.protocol.errors import INTERNAL_ERROR, RpcError, ServerFailure
from trunkline.protocol.wire import Fields

Failure = RpcError | ServerFailure


class Outcome(NamedTuple):
    """How a flight ended."""

    # For the caller who led the flight.
    own: Fields | Failure
    # For those who joined it. None sends each of them to the server.
    common: CacheEntry | Failure | None


class Flight:
    """One call, which runs for as long as anyone waits for it.

    It is that call's sink too: the leader alone hears what the server says on the way.
    """

    _task: asyncio.Task[Outcome]

    def __init__(self, leader: Call, own_key: str, found: Found) -> None:
        # Tells users apart where they share an instance, since the answer may turn out private.
        self.own_key = own_key
        self.found = found
        self._record = leader.record
        self._is_open = True
        self._leader: Sink | None = leader.sink
        self._joiners: set[asyncio.Future[CacheEntry | Failure | None]] = set()

    @property
    def joinable(self) -> bool:
        # A result that a question may have shaped is not going to be shared, so waiting would only add delay.
        return self._is_open and not self._record.asked

    def would_hold_up(self, call: Call) -> bool:
        """Tell whether it waits behind another user's burst, which `call` may go ahead of."""
        return self._record.queued_as not in (None, call.client.party)

    def start(self, work: Coroutine[Any, Any, Outcome]) -> asyncio.Task[Outcome]:
        self._task = asyncio.create_task(work)
        self._task.add_done_callback(self._finished)
        return self._task

    async def lead(self) -> Outcome:
        try:
            return await asyncio.shield(self._task)
        except asyncio.CancelledError:
            self._leader = None
            self._cancel_if_unwanted()
            raise

    async def join(self) -> CacheEntry | Failure | None:
        waiter: asyncio.Future[CacheEntry | Failure | None] = asyncio.get_running_loop().create_future()
        self._joiners.add(waiter)
        try:
            return await waiter
        finally:
            self._joiners.discard(waiter)
            self._cancel_if_unwanted()

    def notify(self, method: str, params: Fields) -> None:
        if self._leader is not None:
            self._leader.notify(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        # The result now depends on one person's answer, so the others need not wait for it.
        self._release(None)
        if self._leader is None:
            raise RpcError(INTERNAL_ERROR, "The client that made this call has left.")
        return await self._leader.ask(method, params)

    def _finished(self, task: asyncio.Task[Outcome]) -> None:
        self._release(None if task.cancelled() or task.exception() else task.result().common)

    def _release(self, common: CacheEntry | Failure | None) -> None:
        self._is_open = False
        for waiter in self._joiners:
            if not waiter.done():
                waiter.set_result(common)

    def _cancel_if_unwanted(self) -> None:
        if self._leader is None and not self._joiners:
            self._is_open = False
            self._task.cancel()


class Flights:
    """The flights whose results may still be stored, oldest first under the key for all users."""

    def __init__(self) -> None:
        self._by_server: dict[str, dict[str, list[Flight]]] = {}

    def add(self, server: str, key: str, flight: Flight) -> None:
        self._by_server.setdefault(server, {}).setdefault(key, []).append(flight)

    def remove(self, server: str, key: str, flight: Flight) -> None:
        flights = self._of(server, key)
        if flight in flights:
            flights.remove(flight)
            if not flights:
                del self._by_server[server][key]

    def to_join(self, server: str, key: str, own_key: str, found: Found) -> Flight | None:
        """Return the newest flight, if its answer will do for a caller whose look-up gave `found`."""
        newest = next((each for each in reversed(self._of(server, key)) if each.own_key == own_key), None)
        return newest if newest and newest.joinable and not newest.found.is_outdated_by(found) else None

    def claim(self, server: str, key: str, flight: Flight, *, private: bool) -> bool:
        """Say whether a flight may store its result. If so, no older one that could undo it may any more."""
        flights = self._of(server, key)
        if flight not in flights:
            return False
        older = slice(flights.index(flight))
        flights[older] = [each for each in flights[older] if private and each.own_key != flight.own_key]
        return True

    def invalidate(self, server: str) -> None:
        self._by_server.pop(server, None)

    def _of(self, server: str, key: str) -> list[Flight]:
        return self._by_server.get(server, {}).get(key, [])
