"""Redis for what replicas share about their users, where no caller may wait long for it."""

import asyncio
import logging
import time
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as Disconnected
from redis.exceptions import RedisError

log = logging.getLogger("trunkline")

TIMEOUT_SECONDS = 1
# After a failure Redis is left alone for this long, so that few calls pay the timeout.
PAUSE_SECONDS = 2
CONNECTIONS = 8


class RedisDown(Exception):
    """Redis gave no answer in time."""


class SharedState:
    def __init__(self, url: str, subject: str) -> None:
        """`subject` names what is kept, in the plural, for the log."""
        # One retry replaces a connection that Redis closed while it was idle.
        retry = Retry(NoBackoff(), 1, (Disconnected,))
        pool = BlockingConnectionPool.from_url(url, max_connections=CONNECTIONS, retry=retry)
        self._redis = Redis.from_pool(pool)
        self._subject = subject
        self._down = False
        self._paused_until = 0.0

    @property
    def paused(self) -> bool:
        return self._down and time.monotonic() < self._paused_until

    async def run(self, *command: Any) -> Any:
        """Return the reply to one command, or raise `RedisDown`."""
        if self.paused:
            raise RedisDown
        # While Redis is down, this call alone finds out whether it is back.
        self._paused_until = time.monotonic() + TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await self._redis.execute_command(*command)  # type: ignore[no-untyped-call]
        except (RedisError, OSError) as error:
            if not self._down:
                reason = str(error) or "no answer in time"
                log.warning("Redis failed, so this replica keeps its %s to itself: %s", self._subject, reason)
            self._down, self._paused_until = True, time.monotonic() + PAUSE_SECONDS
            raise RedisDown from None
        if self._down:
            self._down = False
            log.info("Redis answers again, so %s are shared again", self._subject)
        return reply

    async def close(self) -> None:
        await self._redis.aclose()
