"""What is kept, and what both stores do with it."""

from typing import Protocol

from msgspec import Raw, Struct

from trunkline.protocol.wire import Fields, fields_of, freeze


class CacheEntry(Struct, frozen=True, gc=False):
    """A server's result, as it is stored."""

    # The server's own result. `_meta` is kept open, since every hit adds to it.
    fields: dict[str, Raw]
    meta: dict[str, Raw]
    # Seconds for which it is fresh.
    lifetime: float
    # Seconds that the server took.
    cost: float

    @classmethod
    def of(cls, result: Fields, lifetime: float, cost: float) -> "CacheEntry":
        fields = _frozen(result)
        return cls(fields, _frozen(fields_of(fields.pop("_meta", None))), lifetime, cost)

    def size(self) -> int:
        """Return the bytes that keeping it takes, Python's objects and the store's tables included."""
        items = (*self.fields.items(), *self.meta.items())
        return 700 + sum(200 + len(name) + len(value) for name, value in items)


def _frozen(fields: Fields) -> dict[str, Raw]:
    return {name: value if type(value) is Raw else freeze(value) for name, value in fields.items()}


class Found(Struct, frozen=True, gc=False):
    """The answer to a look-up."""

    # In Redis, changes when any gateway invalidates the server. None if the store did not answer.
    generation: bytes | None
    entry: CacheEntry | None = None
    age: float = 0
    # The time of the look-up by Redis's clock, which orders the calls of different gateways.
    asked: int = 0
    # The `asked` of the last call that left a result here, even one that has expired or was not kept.
    answered: int = 0

    def is_outdated_by(self, later: "Found") -> bool:
        """Tell whether another gateway is known to have written, or to have had a newer answer, since."""
        return later.generation not in (None, self.generation) or later.answered > self.asked


class CacheStore(Protocol):
    """Where cache entries are kept: memory or Redis."""

    async def get(self, server: str, keys: tuple[str, ...]) -> Found:
        """Return the entry under the first key that has one, fresh or not."""

    async def put(
        self,
        server: str,
        keys: tuple[str, ...],
        key: str,
        entry: CacheEntry | None,
        keep: float,
        after: Found,
    ) -> None:
        """Replace what `keys` hold by an entry under `key`, to be kept for `keep` seconds, or by nothing.

        `after` is the look-up that led to the call.
        """

    def invalidate(self, server: str) -> None:
        """Drop a server's entries, so that no later look-up finds them."""
