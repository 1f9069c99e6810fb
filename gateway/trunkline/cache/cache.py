"""The cache as routing sees it: every tool call and resource read passes through."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from trunkline.cache import policy
from trunkline.cache.memory import MemoryStore
from trunkline.cache.query import Query, is_personal
from trunkline.cache.read_through import ReadThrough
from trunkline.cache.resource_watcher import ResourceWatcher
from trunkline.cache.single_flight import Flights
from trunkline.cache.store import Store
from trunkline.config.errors import ConfigError
from trunkline.config.models import Config
from trunkline.core.call import Call
from trunkline.observe.metrics import Metrics
from trunkline.protocol.errors import ServerFailure
from trunkline.protocol.wire import Fields

if TYPE_CHECKING:
    from trunkline.cache.redis_store import RedisStore
    from trunkline.upstream.instance import Instance

# One result may take this share of `maxMegabytes`, so that it cannot push out all the others.
_LARGEST_SHARE = 1 / 4


class Cache:
    def __init__(self, config: Config, metrics: Metrics) -> None:
        self._flights = Flights()
        self._memory = MemoryStore(metrics)
        self._watcher = ResourceWatcher()
        self._reader = ReadThrough(self._flights, self._watcher, metrics)
        self._redis = _open_redis(config.redis)
        self._retired: list[asyncio.Task[None]] = []
        self._adopt(config)

    def reconfigure(self, config: Config) -> None:
        before = self._in_redis
        if config.redis != self._config.redis:
            old, self._redis = self._redis, _open_redis(config.redis)
            if old:
                self._retired.append(asyncio.create_task(old.link.close()))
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
        await asyncio.gather(self._watcher.close(), *self._retired)
        if self._redis:
            await self._redis.link.close()

    def call_tool(self, instance: Instance, call: Call, tool: str, read_only: bool) -> Awaitable[Fields]:
        config = instance.config
        if config.cache and (seconds := policy.tool_seconds(config, tool, read_only)):
            if is_personal(call):
                return instance.request(call)
            return self._reader.read(Query.of_tool(instance, call, tool, seconds), self._store(config.name))
        return instance.request(call) if read_only else self._write(instance, call, config.name)

    async def _write(self, instance: Instance, call: Call, server: str) -> Fields:
        self.invalidate(server)
        try:
            return await instance.request(call)
        finally:
            self.invalidate(server)
            # The caller's next read may go to another gateway, which must know by then.
            if redis := self._in_redis.get(server):
                await redis.link.settle()

    async def read_resource(self, instance: Instance, call: Call, uri: str) -> Fields:
        seconds = policy.resource_seconds(instance.config, uri)
        # Only a modern server gives hints of its own.
        is_hintless = seconds is None and instance.listing is not None and not instance.modern
        if seconds == 0 or is_hintless or is_personal(call):
            result = await instance.request(call)
        else:
            query = Query.of_resource(instance, call, uri, seconds)
            result = await self._reader.read(query, self._store(query.server))
        # A shared cache further on knows nothing of roles, nor of whose instance this is.
        if "cacheScope" in result and self._config.authenticates:
            result["cacheScope"] = "private"
        return result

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
        if self._redis and not await self._redis.link.settle():
            raise ServerFailure(
                "Redis does not answer. This gateway serves none of the old entries, "
                "and drops them for the other gateways as soon as Redis is back."
            )

    def _store(self, server: str) -> Store:
        return self._in_redis.get(server) or self._memory


def _open_redis(url: str | None) -> RedisStore | None:
    if url is None:
        return None
    try:
        from trunkline.cache.redis_store import RedisStore
    except ModuleNotFoundError:
        raise ConfigError("The `redis` setting needs an extra: pip install 'trunkline[redis]'") from None
    return RedisStore(url)
