"""The cache: which store holds each server's entries, and how they are dropped."""

from __future__ import annotations

import math
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from trunkline.cache.memory import MemoryStore
from trunkline.cache.query import Query
from trunkline.cache.read_through import ReadThrough
from trunkline.cache.single_flight import Flights
from trunkline.cache.store import CacheStore
from trunkline.config.errors import ConfigError
from trunkline.config.models import Config
from trunkline.observe.metrics import Metrics
from trunkline.protocol.errors import ServerFailure
from trunkline.protocol.wire import Fields
from trunkline.util import clock
from trunkline.util.tasks import BackgroundTasks

if TYPE_CHECKING:
    from trunkline.cache.redis_store import RedisStore

# One result may take this share of `maxMegabytes`, so that it cannot push out all the others.
_LARGEST_SHARE = 1 / 4


class Cache:
    """Keeps results in memory or in Redis."""

    def __init__(self, config: Config, metrics: Metrics, *, has_siblings: bool = False) -> None:
        """`has_siblings` says that other gateways may stand before the same servers, as on stdio."""
        self._has_siblings = has_siblings
        self._unsettled_until: dict[str, float] = {}
        self._flights = Flights()
        self._memory = MemoryStore(metrics)
        self._reader = ReadThrough(self._flights, metrics)
        self._redis = _open_redis(config.redis)
        self._closing = BackgroundTasks()
        self._adopt(config)

    def reconfigure(self, config: Config) -> None:
        before = self._in_redis
        if config.redis != self._config.redis:
            old, self._redis = self._redis, _open_redis(config.redis)
            if old:
                self._closing.start(old.queue.close())
            before = {}
        self._adopt(config)
        # The store that a server moves to has not heard of the writes made until now.
        for server in before.keys() ^ self._in_redis.keys():
            self.invalidate(server)

    def _adopt(self, config: Config) -> None:
        self._config = config
        capacity = int(config.cache.max_megabytes * 2**20)
        self._memory.resize(capacity)
        self._reader.largest_entry = int(capacity * _LARGEST_SHARE)
        # Sharing a server's entries adds two round trips to each of its writes, so the config has to ask.
        self._in_redis = {
            name: self._redis
            for name, server in config.servers.items()
            if self._redis and (server.cache or server.cache_resources)
        }

    async def close(self) -> None:
        await self._closing.join()
        if self._redis:
            await self._redis.queue.close()

    @property
    def has_users(self) -> bool:
        return self._config.authenticates

    def follows_hints(self, server: str) -> bool:
        """Tell whether a resource may be kept on its `ttlMs` alone: only where every write is seen to end."""
        if clock.now() < self._unsettled_until.get(server, -math.inf):
            return False
        return server in self._in_redis or not (self._has_siblings or self._redis)

    def expect_late_write(self, server: str, seconds: float) -> None:
        """A write may take effect at any time in the next `seconds`, without a word."""
        until = clock.now() + seconds
        self._unsettled_until[server] = max(until, self._unsettled_until.get(server, until))

    def read(self, query: Query) -> Awaitable[Fields]:
        return self._reader.read(query, self._store(query.server))

    def published(self, server: str) -> Awaitable[bool] | None:
        """Return what to wait for until other gateways know of this one's invalidations, if anything."""
        redis = self._in_redis.get(server)
        return redis.queue.settle() if redis else None

    def invalidate(self, server: str) -> None:
        """Drop a server's entries for every user. Reads now in flight are neither joined nor stored."""
        self._flights.invalidate(server)
        self._memory.invalidate(server)
        if redis := self._in_redis.get(server):
            redis.invalidate(server)

    async def clear(self, server: str | None) -> None:
        """Drop one server's entries, or all. Raises `ServerFailure` if Redis has yet to confirm it."""
        for name in self._config.servers if server is None else [server]:
            self.invalidate(name)
        if self._redis and not await self._redis.queue.settle():
            raise ServerFailure(
                "Redis does not answer. This gateway serves none of the old entries, "
                "and drops them for the other gateways as soon as Redis is back."
            )

    def _store(self, server: str) -> CacheStore:
        return self._in_redis.get(server) or self._memory


def _open_redis(url: str | None) -> RedisStore | None:
    if url is None:
        return None
    try:
        from trunkline.cache.redis_store import RedisStore
    except ModuleNotFoundError:
        raise ConfigError('The `redis` setting needs an extra: pip install "trunkline[redis]"') from None
    return RedisStore(url)
