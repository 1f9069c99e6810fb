"""A user's records in the lasting store."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

import msgspec

from trunkline.config.models import Config
from trunkline.core.store.store import Store, team_key, user_key

R = TypeVar("R", bound=msgspec.Struct)


class UserRecords:
    """Reads and writes structs as JSON, under keys that revoking the user deletes."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._config = config

    async def get(self, user: str, name: str, kind: type[R]) -> R | None:
        return _decode(await self._store.get(user_key(self._config, user, name)), kind)

    async def set(self, user: str, name: str, record: msgspec.Struct, seconds: float = 0) -> None:
        await self._store.set(user_key(self._config, user, name), msgspec.json.encode(record), seconds)

    async def update(
        self, user: str, name: str, kind: type[R], change: Callable[[R | None], R | None], seconds: float = 0
    ) -> R | None:
        """Return the record as `change` has left it."""
        record: R | None = None

        def encoded(stored: bytes | None) -> bytes | None:
            nonlocal record
            record = change(_decode(stored, kind))
            return None if record is None else msgspec.json.encode(record)

        await self._store.update(user_key(self._config, user, name), encoded, seconds)
        return record

    async def delete(self, user: str, name: str) -> bool:
        return await self._store.take(user_key(self._config, user, name)) is not None

    async def delete_all(self, user: str, prefix: str) -> None:
        await self._store.delete_all(user_key(self._config, user, prefix))

    async def count(self, user: str, name: str, seconds: float) -> int:
        return (await self._store.count(user_key(self._config, user, f"count/{name}"), seconds))[0]

    async def is_first_use(self, id: str, seconds: float) -> bool:
        return await self._store.claim(team_key(self._config, f"used/{id}"), seconds)

    def lock(self, user: str, seconds: float) -> AbstractAsyncContextManager[None]:
        return self._store.lock(team_key(self._config, f"lock/{user}"), seconds)


def _decode(stored: bytes | None, kind: type[R]) -> R | None:
    return None if stored is None else msgspec.json.decode(stored, type=kind)
