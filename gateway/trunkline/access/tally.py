"""The users' rate windows in Redis. Calls that arrive together are counted in one round trip."""

import asyncio
from typing import NamedTuple

from trunkline.access.shared import RedisDown, SharedState

# The number is the version of the format.
_PREFIX = "trunkline:rate:1:"
_SCRIPT = """
local windows = {}
for i, key in ipairs(KEYS) do
  local used, left = redis.call('INCRBY', key, ARGV[2 * i - 1]), redis.call('PTTL', key)
  if left < 0 then
    left = tonumber(ARGV[2 * i])
    redis.call('PEXPIRE', key, left)
  end
  windows[i] = {used, left}
end
return windows
"""


class Counted(NamedTuple):
    # Which call of its window this is, from 1.
    place: int
    seconds_left: float


_Batch = dict[tuple[str, int], list[asyncio.Future[Counted | None]]]


class Tally:
    def __init__(self, url: str) -> None:
        self.url = url
        self._shared = SharedState(url, "rates")
        self._waiting: _Batch = {}
        self._sender: asyncio.Task[None] | None = None

    async def count(self, user: str, period: float) -> Counted | None:
        """Count one call, or return None if Redis is down."""
        if self._shared.paused:
            return None
        counted: asyncio.Future[Counted | None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault((user, round(period * 1000)), []).append(counted)
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send())
        return await counted

    async def close(self) -> None:
        if self._sender is not None:
            await self._sender
        await self._shared.close()

    async def _send(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, {}
            keys = [f"{_PREFIX}{period}:{user}" for user, period in batch]
            counts = [number for (_, period), calls in batch.items() for number in (len(calls), period)]
            try:
                windows = await self._shared.run("EVAL", _SCRIPT, len(keys), *keys, *counts)
            except RedisDown:
                windows = [None] * len(keys)
            for calls, window in zip(batch.values(), windows, strict=True):
                for offset, call in enumerate(calls, 1 - len(calls)):
                    if not call.done():
                        call.set_result(window and Counted(window[0] + offset, window[1] / 1000))
