"""The store that gateways share. Ages are counted by Redis, so their clocks need not agree."""

import hashlib
import math
import os

import msgspec

from trunkline.cache.command_queue import GENERATIONS, PREFIX, CommandQueue
from trunkline.cache.store import CacheEntry, Found
from trunkline.config.errors import ConfigError
from trunkline.config.places import state_dir
from trunkline.protocol import wire

_SCRIPT = """
local action, server, token = ARGV[1], ARGV[2], ARGV[3]
local generation = redis.call('HGET', KEYS[1], server)
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

if action == 'get' then
  if not generation then
    generation = token
    redis.call('HSET', KEYS[1], server, token)
  end
  for i = 2, #KEYS do
    local kept = redis.call('HMGET', KEYS[i], 'generation', 'asked', 'stored', 'value')
    if kept[1] == generation then return {generation, now, tonumber(kept[2]), now - kept[3], kept[4]} end
  end
  return {generation, now, 0, 0, ''}
end

-- A result is refused after an invalidation, and after the result of a call that was made later.
local asked, keep, value = ARGV[4], ARGV[5], ARGV[6]
if generation ~= token then return 0 end
for i = 2, #KEYS do
  local kept = redis.call('HMGET', KEYS[i], 'generation', 'asked')
  if kept[1] == generation and tonumber(kept[2]) > tonumber(asked) then return 0 end
end
redis.call('HSET', KEYS[2], 'generation', generation, 'asked', asked, 'stored', now, 'value', value)
redis.call('PEXPIRE', KEYS[2], keep)
for i = 3, #KEYS do redis.call('DEL', KEYS[i]) end
return 1
"""
# Seconds for which even an expired or empty entry stays, to refuse older calls still in flight elsewhere.
_LEAST_KEPT = 300

_entry = msgspec.json.Decoder(CacheEntry)


class RedisStore:
    """Keeps entries in Redis."""

    def __init__(self, url: str) -> None:
        mark = state_dir() / f"redis-outage-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
        try:
            self.queue = CommandQueue(url, _SCRIPT, mark)
        except ValueError:
            # The URL may hold a password, so neither it nor the library's message is shown.
            raise ConfigError("`redis` must be a URL such as redis://127.0.0.1:6379/0") from None

    async def get(self, server: str, keys: tuple[str, ...]) -> Found:
        if not self.queue.prompt:
            return Found(None)
        reply = await self.queue.run_script(_names(server, *keys), "get", server, os.urandom(8).hex())
        if reply is None:
            return Found(None)
        generation, now, answered, age, value = reply
        return Found(generation, _parse(value) if age >= 0 else None, age / 1e6, now, answered)

    async def put(
        self,
        server: str,
        keys: tuple[str, ...],
        key: str,
        entry: CacheEntry | None,
        keep: float,
        after: Found,
    ) -> None:
        assert after.generation is not None
        names = _names(server, key, *(other for other in keys if other != key))
        value, keep = wire.encode(entry) if entry else b"", max(keep, _LEAST_KEPT)
        await self.queue.run_script(
            names, "put", server, after.generation, after.asked, math.ceil(keep * 1000), value
        )

    def invalidate(self, server: str) -> None:
        self.queue.invalidate(server)


def _names(server: str, *keys: str) -> list[str]:
    return [GENERATIONS, *(f"{PREFIX}{server}:{key}" for key in keys)]


def _parse(value: bytes) -> CacheEntry | None:
    try:
        return wire.decode(_entry, value) if value else None
    except (msgspec.DecodeError, RecursionError):
        return None
