"""One kind of thing, merged over the servers that a caller sees. Never changed once it is built."""

from collections.abc import Iterable
from functools import cached_property

from msgspec import Raw

from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.protocol.wire import freeze


class CatalogView:
    def __init__(self, entries: Iterable[CatalogEntry]) -> None:
        self.entries: dict[str, CatalogEntry] = {}
        # The server that lost a name, and what to tell its operator.
        self.collisions: list[tuple[str, str]] = []
        for entry in entries:
            first = self.entries.setdefault(entry.exposed, entry)
            if first.server is not entry.server or first.original != entry.original:
                advice = (
                    f'"{entry.exposed}" stands for "{first.original}" of {first.server.name}, so'
                    f' "{entry.original}" of {entry.server.name} is left out.'
                    " Use `prefix`, `rename` or `exclude`."
                )
                self.collisions.append((entry.server.name, advice))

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

    @cached_property
    def originals(self) -> dict[str, list[CatalogEntry]]:
        found: dict[str, list[CatalogEntry]] = {}
        for entry in self.in_order:
            found.setdefault(entry.original, []).append(entry)
        return found
