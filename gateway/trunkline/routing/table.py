"""One kind of thing, merged over the servers that a viewer sees. Never changed once it is built."""

import asyncio
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Raw

from trunkline.protocol.wire import fields_of, freeze, value_of
from trunkline.routing.shelf import Entry

if TYPE_CHECKING:
    from trunkline.routing.search.ranking import ToolIndex


class Table:
    def __init__(self, entries: Iterable[Entry]) -> None:
        self.entries: dict[str, Entry] = {}
        self._index: asyncio.Future[ToolIndex] | None = None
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
    def in_order(self) -> list[Entry]:
        return list(self.entries.values())

    @cached_property
    def originals(self) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {}
        for entry in self.in_order:
            found.setdefault(entry.original, []).append(entry)
        return found

    async def index(self, model: str | None) -> "ToolIndex":
        if self._index is None:
            self._index = asyncio.ensure_future(asyncio.to_thread(_build_index, self.in_order, model))
        return await asyncio.shield(self._index)


def _build_index(entries: list[Entry], model: str | None) -> "ToolIndex":
    from trunkline.routing.search.ranking import ToolIndex

    tools = [{key: value_of(raw) for key, raw in fields_of(entry.modern).items()} for entry in entries]
    return ToolIndex(tools, model)
