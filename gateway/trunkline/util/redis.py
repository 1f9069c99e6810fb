"""The gateway's way to Redis, for which no caller may wait long.

`RedisConnection.run` serves what a replica can do without for a while, and leaves a failed Redis alone for
a moment. `exchange` is the bare round trip under it. `RedisState` keeps what must not be lost.
"""

import asyncio
import logging
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from msgspec import json
from redis.asyncio import ConnectionPool
from redis.exceptions import ConnectionError as Disconnected
from redis.exceptions import RedisError

from trunkline.util import clock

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


# An empty value stands for none, and a life of 0 for no expiry.
_COMPARE_AND_SET = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
if ARGV[2] == '' then redis.call('DEL', KEYS[1])
elseif ARGV[3] == '0' then redis.call('SET', KEYS[1], ARGV[2])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return 1
"""

Command = Sequence[Any]


class RedisDown(Exception):
    """Redis gave no answer in time, or an error."""


class RedisForgets(Exception):
    """Redis is set up so that it may lose keys. The message names the settings."""


class RedisConnection:
    """One bare connection, which costs a fraction of the CPU that the client's pool does for a command."""

    def __init__(self, url: str, subject: str, timeout: float = TIMEOUT_SECONDS) -> None:
        """`subject` names what is kept, in the plural, for the log. Raises `ValueError` for a bad URL."""
        try:
            # The library's own timeouts would count a pause of the gateway.
            pool = ConnectionPool.from_url(url, socket_timeout=None, socket_connect_timeout=None)
            self._connection = pool.make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, RedisError) as error:
            raise ValueError("Not a Redis URL") from error
        self.database: int = self._connection.db
        self._turn = asyncio.Lock()
        self._subject = subject
        self._timeout = timeout
        self._down = False
        self._paused_until = 0.0

    @property
    def paused(self) -> bool:
        return self._down and clock.now() < self._paused_until

    async def run(self, *command: Any) -> Any:
        """Return the reply to one command, or raise `RedisDown`."""
        if not self.paused:
            async with self._turn:
                if not self.paused:
                    return await self._attempt(command)
        raise RedisDown

    async def evaluate(self, script: str, keys: Sequence[str], *arguments: Any) -> Any:
        """Run a Lua script, which is atomic."""
        return await self.run("EVAL", script, len(keys), *keys, *arguments)

    async def exchange(self, *commands: Command) -> list[Any]:
        """Return the replies of one round trip, or raise `RedisDown`. For a connection's only user."""
        try:
            async with clock.timeout(self._timeout):
                try:
                    return await self._round_trip(commands)
                except Disconnected:
                    # Redis closes idle connections.
                    return await self._round_trip(commands)
        except (RedisError, OSError) as error:
            raise RedisDown(str(error) or "no answer in time") from None

    async def close(self) -> None:
        with suppress(RedisError, OSError):
            await self._connection.disconnect(nowait=True)

    async def _attempt(self, command: Command) -> Any:
        # While Redis is down, this call alone finds out whether it is back.
        self._paused_until = clock.now() + self._timeout
        try:
            [reply] = await self.exchange(command)
        except RedisDown as error:
            if not self._down:
                self._log_outage(error)
            self._down, self._paused_until = True, clock.now() + PAUSE_SECONDS
            raise
        if self._down:
            self._down = False
            log.info("Redis answers again, so %s are shared again", self._subject)
        return reply

    def _log_outage(self, error: RedisDown) -> None:
        log.warning("Redis failed, so this replica keeps its %s to itself: %s", self._subject, error)

    async def _round_trip(self, commands: Sequence[Command]) -> list[Any]:
        try:
            await self._connection.send_packed_command(self._connection.pack_commands(commands))
            return [await self._connection.read_response() for _ in commands]
        except BaseException:
            # Otherwise a late reply could be taken for that of the next command.
            await self._connection.disconnect(nowait=True)
            raise


class RedisState(RedisConnection):
    """Values that must last, such as grants and quotas. Every method may raise `RedisDown`."""

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self.run("GET", key)
        return value

    async def compare_and_set(
        self, key: str, old: bytes | None, new: bytes | None, seconds: float = 0
    ) -> bool:
        """Replace `old` by `new` unless the key has changed. None is no value, and 0 seconds no expiry."""
        life = math.ceil(seconds * 1000)
        return bool(await self.evaluate(_COMPARE_AND_SET, [key], old or b"", new or b"", life))

    async def require_durability(self) -> None:
        """Raise `RedisForgets` unless keys outlast both a restart and a full memory."""
        # Hosted services often turn CONFIG off, and INFO tells as much.
        lines = (await self.run("INFO")).decode(errors="replace").splitlines()
        info = dict(line.split(":", 1) for line in lines if ":" in line)
        remedies = []
        # Snapshots alone lose the last minutes, and with them a revocation.
        if info.get("aof_enabled") == "0":
            remedies.append("`appendonly yes`")
        policy = info.get("maxmemory_policy", "noeviction")
        if policy != "noeviction" and info.get("maxmemory") != "0":
            remedies.append(f"`maxmemory-policy noeviction` in place of {policy}")
        if remedies:
            raise RedisForgets(f"Redis could lose the {self._subject}. Give it {' and '.join(remedies)}.")

    def _log_outage(self, error: RedisDown) -> None:
        log.warning("Redis failed, so %s cannot be read or changed: %s", self._subject, error)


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
                reply = await self._shared.evaluate(self._script, keys, json.encode(arguments))
                values = json.decode(reply)
            except RedisDown:
                values = [None] * len(keys)
            for result, value in zip(results, values, strict=True):
                if not result.done():
                    result.set_result(value)
