"""Where the SDK keeps tokens and pending authorizations, encrypted."""

import base64
import sqlite3
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from mcp.client.oauth import FileOAuthStore, StoreKey

from trunkline.core.sealing import Sealer
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import Store

# The version of the encryption. Release 1 stored plain JSON.
_ENCRYPTED = "e1."


class LoginStore:
    """One login's folder. A plain value from an earlier release is encrypted when it is first read."""

    def __init__(self, folder: Path, sealer: Sealer) -> None:
        self._file = FileOAuthStore(folder, encryption_key=None)
        self._sealer = sealer

    async def get(self, key: StoreKey) -> str | None:
        stored = await self._file.get(key)
        if stored is None:
            return None
        if not stored.startswith(_ENCRYPTED):
            # On a full disk it stays as it is, and still opens. The other kinds expire within minutes.
            if key.kind == "tokens":
                with suppress(sqlite3.Error, OSError):
                    await self._file.compare_and_set(key, stored, self._encrypt(key, stored), None)
            return stored
        try:
            sealed = base64.b64decode(stored.removeprefix(_ENCRYPTED))
            return self._sealer.lasting_cipher().decrypt(sealed, [b"login", str(key).encode()]).decode()
        except (InvalidTag, ValueError):
            raise StoreUnavailable("it was written with another TRUNKLINE_SECRET") from None

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        # Equal values encrypt alike, so the file can compare them.
        new = self._encrypt(key, value)
        return await self._file.compare_and_set(key, self._encrypt(key, expected), new, ttl) or (
            expected is not None and await self._file.compare_and_set(key, expected, new, ttl)
        )

    def _encrypt(self, key: StoreKey, value: str | None) -> str | None:
        if value is None:
            return None
        sealed = self._sealer.lasting_cipher().encrypt(value.encode(), [b"login", str(key).encode()])
        return _ENCRYPTED + base64.b64encode(sealed).decode()


class PrefixedStore:
    """A part of the lasting store, which replicas share."""

    def __init__(self, store: Store, prefix: str) -> None:
        self._store = store
        self._prefix = prefix

    async def get(self, key: StoreKey) -> str | None:
        value = await self._store.get(f"{self._prefix}{key}")
        return None if value is None else value.decode()

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        old, new = (None if text is None else text.encode() for text in (expected, value))
        return await self._store.compare_and_set(f"{self._prefix}{key}", old, new, ttl or 0)


class CopiedStore:
    """A `PrefixedStore` over values that were copied into memory."""

    def __init__(self, values: dict[str, str], prefix: str) -> None:
        self._values: dict[str, str | None] = {**values}
        self._prefix = prefix

    async def get(self, key: StoreKey) -> str | None:
        return self._values.get(f"{self._prefix}{key}")

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        if is_unchanged := await self.get(key) == expected:
            self._values[f"{self._prefix}{key}"] = value
        return is_unchanged
