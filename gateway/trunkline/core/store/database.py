"""What the store needs of a database."""

from typing import Protocol


class StoreUnavailable(Exception):
    """The store cannot be read or changed now. This says nothing about what it holds."""


class Database(Protocol):
    """Bytes by key, with expiry. Each method is atomic, and may raise `StoreUnavailable`."""

    # Where the data is, in words that fit an error message.
    place: str

    async def get(self, key: str) -> bytes | None: ...

    async def compare_and_set(
        self, key: str, old: bytes | None, new: bytes | None, seconds: float, flush: bool
    ) -> bool: ...

    async def count(self, key: str, seconds: float, amount: int) -> tuple[int, float]: ...

    async def keys(self, prefix: str) -> list[str]: ...

    async def delete(self, key: str) -> None: ...

    async def require_durability(self) -> None:
        """Raise `ConfigError` if it is set up so that it may lose keys."""

    async def close(self) -> None: ...
