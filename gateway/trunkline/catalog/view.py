"""One kind of thing, merged over the servers that a caller sees. Never changed once it is built."""

from bisect import bisect
from collections.abc import Iterable
from functools import cached_property

from msgspec import Raw

from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.protocol.wire import freeze


class CatalogView:
    """The entries of one kind by exposed name, and the list that clients get, encoded once."""

    def __init__(self, entries: Iterable[CatalogEntry]) -> None:
        self.entries: dict[str, CatalogEntry] = {}
        # The server that lost a name, and what to tell its operator.
        self.collisions: list[tuple[str, str]] = []
        for entry in entries:
            first = self.entries.setdefault(entry.exposed, entry)
            if first.route.backend is not entry.route.backend or first.original != entry.original:
                advice = (
                    f'"{entry.exposed}" stands for "{first.original}" of {first.route.server}, so'
                    f' "{entry.original}" of {entry.route.server} is left out.'
                    " Use `prefix`, `rename` or `exclude`."
                )
                self.collisions.append((entry.route.server, advice))

    @cached_property
    def modern(self) -> Raw:
        return freeze([entry.modern for entry in self.entries.values()])

    @cached_property
    def legacy(self) -> Raw:
        if all(entry.legacy is entry.modern for entry in self.entries.values()):
            return self.modern
        return freeze([entry.legacy for entry in self.entries.values()])

    @cached_property
    def in_order(self) -> list[CatalogEntry]:
        return list(self.entries.values())

    def names_around(self, name: str, count: int) -> list[str]:
        """Return up to `count` names on either side of where `name` would stand in sorted order."""
        at = bisect(self._sorted_names, name)
        return self._sorted_names[max(0, at - count) : at + count]

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.entries)

    @cached_property
    def originals(self) -> dict[str, list[CatalogEntry]]:
        found: dict[str, list[CatalogEntry]] = {}
        for entry in self.in_order:
            found.setdefault(entry.original, []).append(entry)
        return found
