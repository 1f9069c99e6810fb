"""The store inside one gateway: bounded in bytes, least recently used out first."""

from collections import OrderedDict
from typing import NamedTuple

from trunkline.cache.store import CacheEntry, Found
from trunkline.observe.metrics import Metrics
from trunkline.util import clock

_NOTHING = Found(b"")


class _Kept(NamedTuple):
    """An entry in memory, with its size and age."""

    server: str
    entry: CacheEntry
    size: int
    # By the wall clock: an entry ages while the gateway is paused.
    since: float
    keep: float


class MemoryStore:
    """Keeps entries in this process."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._kept: OrderedDict[str, _Kept] = OrderedDict()
        self._keys_by_server: dict[str, set[str]] = {}
        self._capacity = 0
        self._used = 0

    def resize(self, capacity: int) -> None:
        self._capacity = capacity
        self._evict()

    async def get(self, server: str, keys: tuple[str, ...]) -> Found:
        for key in keys:
            if kept := self._kept.get(key):
                age = clock.wall() - kept.since
                if 0 <= age < kept.keep:
                    self._kept.move_to_end(key)
                    return Found(b"", kept.entry, age)
                self._remove(key)
        return _NOTHING

    async def put(
        self,
        server: str,
        keys: tuple[str, ...],
        key: str,
        entry: CacheEntry | None,
        keep: float,
        after: Found,
    ) -> None:
        for old in keys:
            self._remove(old)
        if entry is None:
            return
        # A `Raw` is a view, and would keep alive the whole frame that it came in.
        fields = {name: value.copy() for name, value in entry.fields.items()}
        meta = {name: value.copy() for name, value in entry.meta.items()}
        kept = _Kept(
            server, CacheEntry(fields, meta, entry.lifetime, entry.cost), entry.size(), clock.wall(), keep
        )
        self._kept[key] = kept
        self._keys_by_server.setdefault(server, set()).add(key)
        self._used += kept.size
        self._evict()

    def invalidate(self, server: str) -> None:
        for key in self._keys_by_server.pop(server, ()):
            self._used -= self._kept.pop(key).size

    def _remove(self, key: str) -> None:
        if kept := self._kept.pop(key, None):
            self._keys_by_server[kept.server].remove(key)
            self._used -= kept.size

    def _evict(self) -> None:
        while self._used > self._capacity:
            key, kept = next(iter(self._kept.items()))
            self._remove(key)
            self._metrics.server(kept.server).count_eviction()
