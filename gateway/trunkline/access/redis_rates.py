"""The users' rate windows in Redis."""

from collections.abc import Awaitable

from trunkline.util.redis import ForEachKey, RedisConnection

# The number is the version of the format.
_PREFIX = "trunkline:rate:1:"
_COUNT = """
local place, left = redis.call('INCR', key), redis.call('PTTL', key)
if left < 0 then
  left = argument
  redis.call('PEXPIRE', key, left)
end
return {place, left}
"""


class RedisRateCounter:
    """Counts each user's calls in Redis, so that replicas share one limit."""

    def __init__(self, url: str) -> None:
        self._shared = RedisConnection(url, "rates")
        self._count = ForEachKey(self._shared, _COUNT)

    def count(self, user: str, period: float) -> Awaitable[list[int] | None]:
        """Count a call. Gives its place in the window and the milliseconds left, or None in an outage."""
        return self._count.run(f"{_PREFIX}{period:g}:{user}", round(period * 1000))

    async def close(self) -> None:
        await self._count.finish()
        await self._shared.close()
