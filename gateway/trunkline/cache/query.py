"""One cacheable request: where its answer is kept, and how a kept answer is given back."""

from __future__ import annotations

from msgspec import Struct

from trunkline.cache import policy
from trunkline.cache.keys import key_of
from trunkline.cache.store import CacheEntry
from trunkline.core.call import Backend, Call, Handler, Route
from trunkline.protocol.wire import Fields, text_of, value_of

# A request that goes on from a question, or that asks for a task, is one caller's own business.
_PERSONAL = frozenset({"inputResponses", "requestState", "task"})


def is_personal(call: Call) -> bool:
    return not _PERSONAL.isdisjoint(call.params)


def _source(route: Route, call: Call) -> object:
    """Entries in Redis outlast an edit of `redact`, so what was blanked is part of their key."""
    instance, patterns = route.backend.cache_key(call.caller), route.backend.config.patterns
    return instance if patterns is None else (instance, patterns)


class Query(Struct):
    """A read that the cache may answer."""

    backend: Backend
    # Takes the call on to its server.
    forward: Handler
    server: str
    call: Call
    # The caller's own key first, and last the key for everyone who uses the instance. Mostly they are one.
    keys: tuple[str, ...]
    # The config's limit. None leaves it to the server's hints.
    seconds: float | None
    # None for a tool call.
    uri: str | None

    @classmethod
    def of_tool(cls, route: Route, forward: Handler, call: Call, seconds: float) -> Query:
        key = key_of(_source(route, call), call.method, {"arguments": {}, **call.params})
        return cls(route.backend, forward, route.backend.name, call, (key,), seconds, None)

    @classmethod
    def of_resource(cls, route: Route, forward: Handler, call: Call, seconds: float | None) -> Query:
        parts = [_source(route, call), call.method, call.params]
        if seconds is None:
            # Nobody has said that the answer is the same whatever the client can do.
            parts.append(call.client.capabilities)
        key = key_of(*parts)
        keys = (key_of(key, call.client.user), key) if route.config.scope == "shared" else (key,)
        return cls(route.backend, forward, route.backend.name, call, keys, seconds, call.target)

    @property
    def refresh(self) -> bool:
        meta = self.call.meta
        return policy.REFRESH in meta and value_of(meta[policy.REFRESH]) is True

    def key_for(self, entry: CacheEntry | None) -> str:
        public = entry is not None and text_of(entry.fields.get("cacheScope", "public")) == "public"
        return self.keys[-1 if public else 0]

    def remaining(self, entry: CacheEntry, age: float) -> float:
        """Return the seconds for which an entry is still fresh; less than 0 once it has expired."""
        # An entry in Redis may come from a config that allowed more.
        return (entry.lifetime if self.seconds is None else min(entry.lifetime, self.seconds)) - age

    def hit(self, entry: CacheEntry, age: float) -> Fields:
        self.call.record.cache_hit = True
        age_ms = int(age * 1000)
        if policy.AGE in entry.meta and type(earlier := value_of(entry.meta[policy.AGE])) is int:
            age_ms += earlier
        result: Fields = {**entry.fields, "_meta": {**entry.meta, policy.AGE: age_ms}}
        return self.hinted(result, entry, age)

    def hinted(self, result: Fields, entry: CacheEntry, age: float) -> Fields:
        """Tell the caches further on how long a resource has left."""
        if self.uri is not None:
            # The config's seconds are safe only here, where writes drop entries. A client's cache sees none.
            promised = policy.seconds_of(entry.fields.get("ttlMs")) - age
            result["ttlMs"] = max(0, round(min(self.remaining(entry, age), promised) * 1000))
            result.setdefault("cacheScope", "private")
        return result
