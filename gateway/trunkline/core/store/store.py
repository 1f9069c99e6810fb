"""The lasting store: encrypted values by key, in SQLite or, where the config names one, in Redis.

A value is encrypted with AES-SIV and bound to its key, so it cannot be read or moved without the gateway's
secret. That cipher gives equal bytes for equal values, which lets the database itself compare and set.
Keys and counters are not encrypted.
"""

import asyncio
import hashlib
import json
import os
import re
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from time import monotonic
from typing import TYPE_CHECKING
from urllib.parse import quote

from trunkline.config.errors import ConfigError
from trunkline.config.models import Config, ServerConfig
from trunkline.config.places import state_dir
from trunkline.config.variables import written_host
from trunkline.core.http import gateway_root
from trunkline.core.sealing import Sealer
from trunkline.core.store.database import Database, StoreUnavailable

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

# The first byte of each value: the version of its encryption.
_FORMAT = b"\x01"
_SECRET_CHECK = "secret-check"


def team_key(config: Config, name: str) -> str:
    """Return a key for one gateway and its replicas. Others on the machine have other users."""
    owner = "" if config.redis else gateway_root(config.public_url or "") or config.path
    return f"team/{hashlib.sha256((owner or '').encode()).hexdigest()[:16]}/{name}"


def user_key(config: Config, user: str, name: str = "") -> str:
    """Return a key for something of a user's. Revoking the user deletes all of these."""
    return team_key(config, f"user/{quote(user, safe='@')}/{name}")


def lasting_name(server: ServerConfig) -> str:
    """Name a server in the store: the same for all gateways, and after an edit of its arguments or keys."""
    host = written_host(server)
    program = server.bundled or os.path.basename(server.command or "") or re.sub(r":\d+$", "", host)
    return hashlib.sha256(json.dumps([server.name, program]).encode()).hexdigest()[:24]


class Store:
    """Encrypted values, counters and locks that outlast the gateway.

    It opens its database at the first use, and any method may raise `StoreUnavailable`. A value of None is
    no value, and a life of 0 seconds has no end.
    """

    def __init__(self, redis: str | None, sealer: Sealer) -> None:
        self._redis = redis
        self._sealer = sealer
        self._checked = False

    @cached_property
    def _database(self) -> Database:
        if self._redis:
            from trunkline.core.store.redis import RedisDatabase

            return RedisDatabase(self._redis)
        from trunkline.core.store.sqlite import SqliteDatabase

        return SqliteDatabase(state_dir() / "store.sqlite")

    @property
    def place(self) -> str:
        return self._database.place

    async def require(self) -> None:
        """Raise `ConfigError` unless values will last and can be read. Costs nothing once it has passed."""
        if self._checked:
            return
        await self._database.require_durability()
        mark = self._encrypt(_SECRET_CHECK, b"")
        await self._database.compare_and_set(_SECRET_CHECK, None, mark, 0, flush=True)
        if await self._database.get(_SECRET_CHECK) != mark:
            raise ConfigError(self._other_secret())
        self._checked = True

    async def get(self, key: str) -> bytes | None:
        stored = await self._database.get(key)
        if stored is None:
            return None
        if not stored.startswith(_FORMAT):
            raise StoreUnavailable(f"A newer version has written to {self.place}. Upgrade Trunkline.")
        from cryptography.exceptions import InvalidTag

        try:
            return self._cipher().decrypt(stored[1:], [b"store", key.encode()])[1:]
        except (InvalidTag, ValueError):
            raise StoreUnavailable(self._other_secret()) from None

    async def compare_and_set(
        self, key: str, old: bytes | None, new: bytes | None, seconds: float = 0, *, flush: bool = True
    ) -> bool:
        """Replace `old` by `new`, unless the key holds something else by now.

        Without `flush` it does not wait for the disk, and a power cut may undo it.
        """
        return await self._database.compare_and_set(
            key, self._encrypt(key, old), self._encrypt(key, new), seconds, flush
        )

    async def update(
        self, key: str, change: Callable[[bytes | None], bytes | None], seconds: float = 0
    ) -> bytes | None:
        """Replace a value by what `change` makes of it, which may run again. Return the value before."""
        while True:
            old = await self.get(key)
            new = change(old)
            if (old is None and new is None) or await self.compare_and_set(key, old, new, seconds):
                return old

    async def set(self, key: str, value: bytes, seconds: float = 0) -> None:
        # Most keys are new, which spares the read.
        if not await self.compare_and_set(key, None, value, seconds):
            await self.update(key, lambda _: value, seconds)

    async def take(self, key: str) -> bytes | None:
        """Remove a value and return it. Of all who try at once, one gets it."""
        return await self.update(key, lambda _: None)

    async def claim(self, key: str, seconds: float) -> bool:
        """Return True to the first who asks within so many seconds.

        It reaches the disk with the next flushed write, such as that of what was claimed.
        """
        return await self.compare_and_set(key, None, b"", seconds, flush=False)

    async def count(self, key: str, seconds: float, amount: int = 1) -> tuple[int, float]:
        """Add to a counter that ends `seconds` after its first count. Return its total and seconds left."""
        return await self._database.count(key, seconds, amount)

    async def keys(self, prefix: str) -> list[str]:
        """Redis walks through all of its keys for this, so it is for rare tasks."""
        return sorted(await self._database.keys(prefix))

    async def delete_all(self, prefix: str) -> int:
        keys = await self.keys(prefix)
        for key in keys:
            await self._database.delete(key)
        return len(keys)

    @asynccontextmanager
    async def lock(self, key: str, seconds: float) -> AsyncIterator[None]:
        """Take turns with all processes. A turn ends after `seconds`, in case its holder has died."""
        holder, pause, give_up_at = secrets.token_bytes(16), 0.01, monotonic() + 2 * seconds
        while not await self.compare_and_set(key, None, holder, seconds, flush=False):
            if monotonic() > give_up_at:
                raise StoreUnavailable("Others have held a lock for too long.")
            await asyncio.sleep(pause := min(2 * pause, 0.2))
        try:
            yield
        finally:
            with suppress(StoreUnavailable):
                await self.compare_and_set(key, holder, None, flush=False)

    async def close(self) -> None:
        if "_database" in vars(self):
            await self._database.close()

    def _cipher(self) -> "AESSIV":
        try:
            return self._sealer.lasting_cipher()
        except OSError as error:
            raise StoreUnavailable(
                f"Cannot keep the gateway's secret: {error}. Set TRUNKLINE_SECRET or TRUNKLINE_HOME."
            ) from None

    def _encrypt(self, key: str, value: bytes | None) -> bytes | None:
        if value is None:
            return None
        # Some builds of OpenSSL encrypt no empty value.
        return _FORMAT + self._cipher().encrypt(b"=" + value, [b"store", key.encode()])

    def _other_secret(self) -> str:
        return (
            "The store was written with another secret. Give every replica and command the same "
            f"TRUNKLINE_SECRET. If that is lost, delete {self.place}, which signs everyone out."
        )


@asynccontextmanager
async def open_store(config: Config) -> AsyncIterator[Store]:
    """Give a config's store to a command, which has no gateway to own one."""
    store = Store(config.redis, Sealer())
    try:
        yield store
    finally:
        await store.close()
