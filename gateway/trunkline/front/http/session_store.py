"""Legacy sessions' records in Redis. While it is down, methods other than `touch` raise `RedisDown`.

A record is a hash with one field for each thing that can change, so two replicas that change different
things at once lose neither. Its `stamp` is new after each change. A session that was ended leaves the
stamp `ENDED` behind, which tells it from a record that Redis has lost and that should be written again.
"""

import hashlib
import math
import secrets
from collections.abc import Awaitable, Callable, Collection
from itertools import chain
from typing import Any

import msgspec

from trunkline.protocol import wire
from trunkline.util.redis import ForEachKey, RedisConnection

ENDED = "ended"
MISSING = ""

# The number is the version of the format.
_PREFIX = "trunkline:session:1:"
_URI = b"uri:"
_TOUCH = """
redis.call('PEXPIRE', key, argument)
return redis.call('HGET', key, 'stamp') or ''
"""
_READ = "return redis.call('HGETALL', KEYS[1])"
# An empty value removes a field. The reply is the whole record, unless the caller can tell what it now is.
_CHANGE = """
local key, known, new, life = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
local stamp = redis.call('HGET', key, 'stamp') or ''
if stamp == 'ended' or (stamp == '' and known ~= '') then return {'stamp', stamp} end
for i = 4, #ARGV, 2 do
  local field, value = ARGV[i], ARGV[i + 1]
  if value == '' then redis.call('HDEL', key, field)
  elseif field == 'home' then redis.call('HSETNX', key, field, value)
  else redis.call('HSET', key, field, value) end
end
if #ARGV > 3 then redis.call('HSET', key, 'stamp', new) end
redis.call('PEXPIRE', key, life)
if stamp == known then return {} end
return redis.call('HGETALL', key)
"""
_END = """
for _, key in ipairs(KEYS) do
  redis.call('DEL', key)
  redis.call('HSET', key, 'stamp', 'ended')
  redis.call('PEXPIRE', key, ARGV[1])
end
"""


class Opening(msgspec.Struct, frozen=True):
    """What is fixed at `initialize`."""

    user: str
    # Set for a session at /servers/NAME/mcp.
    server: str | None
    revision: str
    capabilities: dict[str, Any]
    info: Any
    # Set for a session at /toolsets/NAME/mcp.
    toolset: str | None = None


class SessionRecord(msgspec.Struct, frozen=True):
    """What replicas share of one session."""

    opening: Opening | None = None
    log_level: str | None = None
    subscriptions: frozenset[str] = frozenset()
    # The replica that runs instances of this session's own, if any does.
    home: str | None = None
    stamp: str = MISSING


_opening = msgspec.json.Decoder(Opening)
_text = msgspec.json.Decoder(str)


class RedisSessionStore:
    """Reads and changes session records in Redis."""

    def __init__(self, url: str, idle_seconds: Callable[[], float]) -> None:
        self._shared = RedisConnection(url, "sessions")
        self._touch = ForEachKey(self._shared, _TOUCH)
        self._idle_seconds = idle_seconds

    def touch(self, id: str) -> Awaitable[str | None]:
        """Extend a record's life. Gives its stamp, or None while Redis is down."""
        return self._touch.run(_key(id), self._life())

    async def load(self, id: str) -> SessionRecord:
        return _parse(await self._shared.evaluate(_READ, [_key(id)]))

    async def change(self, id: str, old: SessionRecord, new: SessionRecord) -> SessionRecord:
        """Write what differs between the two, and return the record with everyone's changes."""
        fields = {_URI + wire.encode(uri): b"" for uri in old.subscriptions - new.subscriptions}
        fields |= {_URI + wire.encode(uri): b"1" for uri in new.subscriptions - old.subscriptions}
        for name in ("opening", "log_level", "home"):
            if getattr(new, name) != getattr(old, name):
                fields[name.encode()] = wire.encode(getattr(new, name))
        stamp = secrets.token_hex(8) if fields else old.stamp
        arguments = (old.stamp, stamp, self._life(), *chain(*fields.items()))
        reply = await self._shared.evaluate(_CHANGE, [_key(id)], *arguments)
        return _parse(reply) if reply else msgspec.structs.replace(new, stamp=stamp)

    async def end(self, ids: Collection[str]) -> None:
        await self._shared.evaluate(_END, [_key(id) for id in ids], self._life())

    async def close(self) -> None:
        await self._touch.finish()
        await self._shared.close()

    def _life(self) -> int:
        return math.ceil(self._idle_seconds() * 1000)


def _key(id: str) -> str:
    # Without `auth` a session's id is all it takes to use it, so Redis never sees one.
    return _PREFIX + hashlib.sha256(id.encode()).hexdigest()


def _parse(reply: list[bytes]) -> SessionRecord:
    fields = dict(zip(reply[::2], reply[1::2], strict=True))
    try:
        return SessionRecord(
            wire.decode(_opening, fields[b"opening"]) if b"opening" in fields else None,
            wire.decode(_text, fields[b"log_level"]) if b"log_level" in fields else None,
            frozenset(wire.decode(_text, name[len(_URI) :]) for name in fields if name.startswith(_URI)),
            wire.decode(_text, fields[b"home"]) if b"home" in fields else None,
            fields.get(b"stamp", b"").decode(),
        )
    except (ValueError, RecursionError):
        # The client of a record that cannot be read is sent to start a new session.
        return SessionRecord(stamp=ENDED)
