"""Redis for what replicas share about their users, where no caller may wait long for it."""

import asyncio
import logging
import time
from typing import Any

from msgspec import json
from redis.asyncio import ConnectionPool
from redis.exceptions import ConnectionError as Disconnected
from redis.exceptions import RedisError

log = logging.getLogger("trunkline")

TIMEOUT_SECONDS = 0.5
# After a failure Redis is left alone for this long, so that few calls pay the timeout.
PAUSE_SECONDS = 2
# A script blocks Redis while it runs.
LARGEST_BATCH = 1000

# JSON both ways, since the client spends microseconds on each value that it packs or parses.
_FOR_EACH_KEY = """
local function each(key, argument) %s end
local arguments, results = cjson.decode(ARGV[1]), {}
for i, key in ipairs(KEYS) do results[i] = each(key, arguments[i]) end
return cjson.encode(results)
"""


class RedisDown(Exception):
    """Redis gave no answer in time."""


class RedisConnection:
    """One bare connection, which costs a fraction of the CPU that the client's pool does for a command."""

    def __init__(self, url: str, subject: str) -> None:
        """`subject` names what is kept, in the plural, for the log."""
        pool = ConnectionPool.from_url(url, socket_timeout=None)
        self._connection = pool.make_connection()  # type: ignore[no-untyped-call]
        self._turn = asyncio.Lock()
        self._subject = subject
        self._down = False
        self._paused_until = 0.0

    @property
    def paused(self) -> bool:
        return self._down and time.monotonic() < self._paused_until

    async def run(self, *command: Any) -> Any:
        """Return the reply to one command, or raise `RedisDown`."""
        if not self.paused:
            async with self._turn:
                if not self.paused:
                    return await self._attempt(command)
        raise RedisDown

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    async def _attempt(self, command: tuple[Any, ...]) -> Any:
        # While Redis is down, this call alone finds out whether it is back.
        self._paused_until = time.monotonic() + TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                try:
                    reply = await self._exchange(command)
                except Disconnected:
                    # Redis closes idle connections.
                    reply = await self._exchange(command)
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

    async def _exchange(self, command: tuple[Any, ...]) -> Any:
        try:
            await self._connection.send_command(*command)
            return await self._connection.read_response()
        except BaseException:
            # Otherwise a late reply could be taken for that of the next command.
            await self._connection.disconnect(nowait=True)
            raise


class ForEachKey:
    """A Lua function of `key` and `argument`. Calls that arrive together share one round trip."""

    def __init__(self, shared: RedisConnection, body: str) -> None:
        self._shared = shared
        self._script = _FOR_EACH_KEY % body
        self._waiting: list[tuple[str, int, asyncio.Future[Any]]] = []
        self._sender: asyncio.Task[None] | None = None

    def run(self, key: str, argument: int) -> asyncio.Future[Any]:
        """Give the function's result, or None while Redis is down."""
        result = asyncio.get_running_loop().create_future()
        if self._shared.paused:
            result.set_result(None)
        else:
            self._waiting.append((key, argument, result))
            if self._sender is None or self._sender.done():
                self._sender = asyncio.create_task(self._send())
        return result

    async def finish(self) -> None:
        if self._sender is not None:
            await self._sender

    async def _send(self) -> None:
        while self._waiting:
            keys, arguments, results = zip(*self._waiting[:LARGEST_BATCH], strict=True)
            del self._waiting[:LARGEST_BATCH]
            try:
                reply = await self._shared.run("EVAL", self._script, len(keys), *keys, json.encode(arguments))
                values = json.decode(reply)
            except RedisDown:
                values = [None] * len(keys)
            for result, value in zip(results, values, strict=True):
                if not result.done():
                    result.set_result(value)
