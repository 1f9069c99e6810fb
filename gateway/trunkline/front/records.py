"""Legacy sessions' records in Redis, which let a session outlive a restart and move between replicas."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import msgspec

from trunkline.access.shared import RedisDown, SharedState
from trunkline.protocol import wire

# The number is the version of the format.
_PREFIX = "trunkline:session:1:"
_REFRESH = """
local alive = {}
for i, key in ipairs(KEYS) do alive[i] = redis.call('PEXPIRE', key, ARGV[1]) end
return alive
"""

RecordsUnavailable = RedisDown


class Record(msgspec.Struct, rename="camel"):
    user: str
    # Set for a session at /servers/NAME/mcp.
    server: str | None
    revision: str
    capabilities: dict[str, Any]
    info: Any = None
    log_level: str | None = None
    subscriptions: list[str] = []
    # The session has instances of its own, so it cannot move.
    pinned: bool = False


_record = msgspec.json.Decoder(Record)


class Records:
    """Every method but `close` raises `RecordsUnavailable` while Redis is down."""

    def __init__(self, redis_url: str, idle_seconds: float) -> None:
        self._shared = SharedState(redis_url, "sessions")
        self._idle_ms = math.ceil(idle_seconds * 1000)

    async def save(self, id: str, record: Record) -> None:
        await self._shared.run("SET", _key(id), wire.encode(record), "PX", self._idle_ms)

    async def load(self, id: str) -> Record | None:
        stored = await self._shared.run("GET", _key(id))
        try:
            return wire.decode(_record, stored) if stored else None
        except (msgspec.DecodeError, RecursionError):
            return None

    async def delete(self, id: str) -> None:
        await self._shared.run("DEL", _key(id))

    async def refresh(self, ids: Sequence[str]) -> list[str]:
        """Extend the lives of these sessions, and return the ones that are gone."""
        alive = await self._shared.run("EVAL", _REFRESH, len(ids), *map(_key, ids), self._idle_ms)
        return [id for id, found in zip(ids, alive, strict=True) if not found]

    async def close(self) -> None:
        await self._shared.close()


def _key(id: str) -> str:
    # Without `auth` a session's id is all it takes to use it, so Redis never sees one.
    return _PREFIX + hashlib.sha256(id.encode()).hexdigest()
