"""The cache's commands on their way to Redis. No call waits long for one, and no invalidation is lost.

Commands go out in order, in batches, so a look-up sees every invalidation made before it. An entry
counts only while its server has the same generation, a random token in one hash: to invalidate is to
delete the token. Whenever an invalidation may have been lost, the whole hash is deleted.
"""

import asyncio
import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from trunkline.observe.log import logger
from trunkline.util import clock
from trunkline.util.redis import RedisConnection

# The number is the version of the format.
PREFIX = "trunkline:1:"
GENERATIONS = PREFIX + "generations"
# Seconds that a call waits for Redis before it goes on without.
PATIENCE = 0.25
# Seconds of silence after which Redis counts as down. Much longer, since that costs all entries.
_SILENCE = 3
_RETRY = 0.25


class CommandQueue:
    """Sends look-ups, entries and invalidations in order, and recovers from outages."""

    def __init__(self, url: str, script: str, outage_mark: Path) -> None:
        self._redis = RedisConnection(url, "cached results", _SILENCE)
        # A missing script is the sign of a restart, and all databases share their scripts.
        self._script = f"-- database {self._redis.database}\n{script}"
        self._sha = hashlib.sha1(self._script.encode(), usedforsecurity=False).hexdigest()
        # A file that exists during an outage, to tell the next gateway if this one ends first.
        self._outage_mark = outage_mark
        self._down = False
        self._warned = False
        self._busy_since: float | None = clock.now()
        self._invalidated: set[str] = set()
        self._queue: list[tuple[tuple[Any, ...], asyncio.Future[Any]]] = []
        self._wake = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    @property
    def prompt(self) -> bool:
        """False while Redis is down, or has already kept a batch for longer than a call would wait."""
        late = self._busy_since is not None and clock.now() - self._busy_since > PATIENCE
        return not (self._down or late)

    def invalidate(self, server: str) -> None:
        self._invalidated.add(server)
        self._wake.set()

    async def run_script(self, keys: list[str], *arguments: bytes | str | int) -> Any:
        """Return the script's reply, or None if it does not come in time."""
        return await self._command("EVALSHA", self._sha, len(keys), *keys, *arguments)

    async def settle(self) -> bool:
        """Wait until Redis has had every invalidation so far. False if that takes too long."""
        return self.prompt and await self._command("PING") is not None

    async def close(self) -> None:
        if (self._invalidated or self._busy_since is not None) and not await self.settle():
            self._mark_outage()
        # The library uses `wait_for`, which on Python 3.11 can swallow a cancellation.
        while self._task.cancel():
            await asyncio.wait([self._task], timeout=0.05)
        await self._redis.close()

    async def _command(self, *command: Any) -> Any:
        if self._down:
            return None
        reply = asyncio.get_running_loop().create_future()
        self._queue.append((command, reply))
        self._wake.set()
        with suppress(TimeoutError):
            async with clock.timeout(PATIENCE if self.prompt else 0):
                return await reply
        return None

    async def _run(self) -> None:
        while True:
            try:
                await self._connect()
                while True:
                    self._busy_since = None
                    await self._wake.wait()
                    self._wake.clear()
                    await self._send_batch()
            except Exception as error:  # Whatever went wrong, the cache must not stay off for good.
                self._fail(error)
                await asyncio.sleep(_RETRY)

    async def _connect(self) -> None:
        # Redis forgets its scripts when it restarts or fails over, which is just when it may have
        # gone back to a copy of its data from before some invalidation.
        [[known]] = await self._redis.exchange(("SCRIPT", "EXISTS", self._sha))
        if self._down or not known or self._outage_mark.exists():
            await self._redis.exchange(("DEL", GENERATIONS), ("SCRIPT", "LOAD", self._script))
            with suppress(OSError):
                self._outage_mark.unlink()
        self._down = False

    async def _send_batch(self) -> None:
        self._busy_since = clock.now()
        drops = [("HDEL", GENERATIONS, *self._invalidated)] if self._invalidated else []
        self._invalidated.clear()
        count = len(self._queue)
        replies = await self._redis.exchange(*drops, *(command for command, _ in self._queue))
        self._answer(replies[len(replies) - count :])
        if self._warned and count:
            self._warned = False
            logger.info("Redis answers again. The cache starts empty.")

    def _answer(self, replies: list[Any]) -> None:
        for (_, waiter), reply in zip(self._queue, replies, strict=False):
            if not waiter.done():
                waiter.set_result(reply)
        del self._queue[: len(replies)]

    def _fail(self, error: Exception) -> None:
        self._answer([None] * len(self._queue))
        if not self._down:
            self._down = True
            self._mark_outage()
        if not self._warned:
            self._warned = True
            logger.warning("Redis failed, so calls go to the servers until it is back: %s", error)

    def _mark_outage(self) -> None:
        with suppress(OSError):
            self._outage_mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._outage_mark.touch()
