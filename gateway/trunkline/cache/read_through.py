"""Answers a cacheable request: from a store, from a call already in flight, or from the server."""

import time

from trunkline.cache import policy
from trunkline.cache.query import Query
from trunkline.cache.single_flight import Flight, Flights, Outcome
from trunkline.cache.store import CacheEntry, CacheStore, Found
from trunkline.observe.metrics import Metrics
from trunkline.protocol.errors import (
    MISSING_CAPABILITY,
    URL_ELICITATION_REQUIRED,
    LimitReached,
    RouteOutdated,
    RpcError,
    ServerFailure,
    Unsuited,
)
from trunkline.protocol.wire import Fields
from trunkline.upstream.transports.http.failures import pause_asked_by

# These errors are about the client that called, and not about the request.
_PERSONAL_ERRORS = (MISSING_CAPABILITY, URL_ELICITATION_REQUIRED)


class ReadThrough:
    """Looks a query up, and on a miss calls the server and stores its answer."""

    def __init__(self, flights: Flights, metrics: Metrics) -> None:
        self.largest_entry = 0
        self._flights = flights
        self._metrics = metrics

    async def read(self, query: Query, store: CacheStore) -> Fields:
        found = await store.get(query.server, query.keys)
        if query.refresh:
            return await self._lead(query, store, found)
        if found.entry and query.remaining(found.entry, found.age) > 0:
            return self._hit(query, found.entry, found.age)
        try:
            return await self._join(query, found) or await self._lead(query, store, found)
        except (ServerFailure, RpcError) as failure:
            window = query.backend.config.stale_if_error
            if not window or not _is_no_answer(failure) or isinstance(failure, RouteOutdated):
                raise
            # Looked up anew, since a write may have dropped the entry while the server was failing.
            found = await store.get(query.server, query.keys)
            entry, age = found.entry, found.age
            if entry is None or query.remaining(entry, age) <= -window:
                raise
            result = query.hit(entry, age)
            if query.remaining(entry, age) <= 0:
                result["_meta"][policy.STALE] = True
            return result

    def _hit(self, query: Query, entry: CacheEntry, age: float) -> Fields:
        self._metrics.servers[query.server].count_hit(entry.cost)
        return query.hit(entry, age)

    async def _join(self, query: Query, found: Found) -> Fields | None:
        flight = self._flights.to_join(query.server, query.keys[-1], query.keys[0], found)
        common = await flight.join() if flight and not flight.would_hold_up(query.call) else None
        if isinstance(common, Exception):
            raise common
        return self._hit(query, common, 0) if common else None

    async def _lead(self, query: Query, store: CacheStore, found: Found) -> Fields:
        flight = Flight(query.call, query.keys[0], found)
        self._flights.add(query.server, query.keys[-1], flight)
        task = flight.start(self._fetch_and_store(query, store, found, flight))
        task.add_done_callback(lambda _: self._flights.remove(query.server, query.keys[-1], flight))
        if query.seconds is not None:
            self._metrics.server(query.server).count_miss()
        own, common = await flight.lead()
        if isinstance(own, Exception):
            raise own
        if not isinstance(common, CacheEntry):
            return own
        if query.seconds is None:
            # Only now is it known that this read was one for the cache.
            self._metrics.server(query.server).count_miss()
        return query.hinted(own, common, 0)

    async def _fetch_and_store(
        self, query: Query, store: CacheStore, found: Found, flight: Flight
    ) -> Outcome:
        if query.uri is not None and query.seconds:
            # Ahead of the read, so that no update falls in between. A hint is known only afterwards.
            await query.backend.watch(query.call.caller, query.uri, 0)
        outcome = await _request(query, flight)
        if _is_no_answer(outcome.own):
            return outcome
        if found.generation is None:
            # Nothing can be stored, yet the entry that was to be replaced must not come back.
            if query.refresh:
                store.invalidate(query.server)
            return outcome
        entry = outcome.common
        if not isinstance(entry, CacheEntry) or not entry.lifetime or entry.size() > self.largest_entry:
            entry = None
        keep = min(entry.lifetime + query.backend.config.stale_if_error, policy.LONGEST) if entry else 0
        if entry and query.uri is not None:
            await query.backend.watch(query.call.caller, query.uri, keep)
        key = query.key_for(entry)
        private = entry is not None and key != query.keys[-1]
        is_newest = self._flights.claim(query.server, query.keys[-1], flight, private=private)
        # An answer that cannot be kept still shows that the one before it is out of date.
        if is_newest and (entry or found.entry or query.refresh):
            await store.put(query.server, query.keys, key, entry, keep, found)
        return outcome


def _is_no_answer(outcome: object) -> bool:
    """Tell a failure or a limit, which say nothing against an entry, from a server's answer."""
    if isinstance(outcome, ServerFailure | LimitReached):
        return True
    return isinstance(outcome, RpcError) and bool(pause_asked_by(outcome))


async def _request(query: Query, flight: Flight) -> Outcome:
    """Call the server, and decide what of its answer is fit for other callers."""
    record = query.call.record
    started = time.monotonic()
    try:
        result = await query.forward(query.call.but(sink=flight))
    except (RpcError, ServerFailure) as error:
        about_client = isinstance(error, Unsuited | LimitReached) or (
            isinstance(error, RpcError) and error.code in _PERSONAL_ERRORS
        )
        return Outcome(error, None if about_client or record.asked else error)
    if record.asked or not policy.is_complete(result):
        return Outcome(result, None)
    lifetime = policy.lifetime(result, query.seconds, resource=query.uri is not None)
    if not lifetime and query.seconds is None:
        return Outcome(result, None)
    return Outcome(result, CacheEntry.of(result, lifetime, time.monotonic() - started))
