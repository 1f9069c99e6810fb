"""The store of several replicas."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from trunkline.config.errors import ConfigError
from trunkline.core.store.database import StoreUnavailable
from trunkline.util.redis import RedisDown, RedisForgets, RedisState

# The number is the version of the format.
_PREFIX = "trunkline:store:1:"
# Longer than for the cache, since nothing can stand in for these answers.
_TIMEOUT_SECONDS = 2
_COUNT = """
local total, left = redis.call('INCRBY', KEYS[1], ARGV[1]), redis.call('PTTL', KEYS[1])
if left < 0 then
  left = tonumber(ARGV[2])
  redis.call('PEXPIRE', KEYS[1], left)
end
return {total, left}
"""


class RedisDatabase:
    """Keeps the store's entries as plain Redis keys."""

    place = f"the keys {_PREFIX}* in Redis"

    def __init__(self, url: str) -> None:
        self._redis = RedisState(url, "sign-ins, quotas and other lasting state", _TIMEOUT_SECONDS)

    async def get(self, key: str) -> bytes | None:
        with _outages():
            return await self._redis.get(_PREFIX + key)

    async def compare_and_set(
        self, key: str, old: bytes | None, new: bytes | None, seconds: float, flush: bool
    ) -> bool:
        with _outages():
            return await self._redis.compare_and_set(_PREFIX + key, old, new, seconds)

    async def count(self, key: str, seconds: float, amount: int) -> tuple[int, float]:
        with _outages():
            total, left = await self._redis.evaluate(
                _COUNT, [_PREFIX + key], amount, math.ceil(seconds * 1000)
            )
        return total, left / 1000

    async def keys(self, prefix: str) -> list[str]:
        pattern, cursor, found = re.sub(r"[][*?\\]", r"\\\g<0>", _PREFIX + prefix) + "*", b"0", set()
        with _outages():
            while True:
                cursor, keys = await self._redis.run("SCAN", cursor, "MATCH", pattern, "COUNT", 5000)
                found.update(keys)
                if int(cursor) == 0:
                    return [key.decode().removeprefix(_PREFIX) for key in found]

    async def delete(self, key: str) -> None:
        with _outages():
            await self._redis.run("DEL", _PREFIX + key)

    async def require_durability(self) -> None:
        try:
            with _outages():
                await self._redis.require_durability()
        except RedisForgets as error:
            raise ConfigError(str(error)) from None

    async def close(self) -> None:
        await self._redis.close()


@contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except RedisDown as error:
        raise StoreUnavailable(f"Cannot use Redis: {str(error) or 'it failed a moment ago'}.") from None
