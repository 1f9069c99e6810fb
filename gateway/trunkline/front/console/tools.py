"""Finding tools by the words of their names and descriptions."""

from collections.abc import Generator, Iterable
from typing import Any

from trunkline.catalog.server_catalog import BYTES_PER_TOKEN, CatalogEntry, fold
from trunkline.catalog.view import CatalogView
from trunkline.core.http import HTTPError
from trunkline.front.console.request import ConsoleRequest
from trunkline.gateway import Gateway

_MOST_SHOWN, _MOST_WORDS = 100, 16
_LONGEST_DESCRIPTION = 2000


class ToolBrowser:
    """Shows each person the tools that their clients are shown."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def search(self, request: ConsoleRequest) -> dict[str, Any]:
        entries, words = (await self._view(request)).in_order, words_of(request.query.get("q", ""))
        found = await self._gateway.runtime.turns.run(find_tools(entries, words))
        tools = [summary_of(entry) for entry in found[:_MOST_SHOWN]]
        return {"tools": tools, "found": len(found), "total": len(entries)}

    async def definition(self, request: ConsoleRequest) -> dict[str, Any]:
        if (entry := (await self._view(request)).entries.get(request.query.get("name", ""))) is None:
            raise HTTPError(404, "You have no tool of this name.")
        return summary_of(entry) | {"definition": entry.modern}

    async def _view(self, request: ConsoleRequest) -> CatalogView:
        catalog, caller = self._gateway.catalog, request.caller
        # Many short lists would otherwise be built in one go.
        await self._gateway.status_in_turns()
        await catalog.settle(caller, "tools", catalog.visible(caller))
        return catalog.view(caller, "tools")


def words_of(query: str) -> list[str]:
    return fold(query).split()[:_MOST_WORDS]


def find_tools(
    entries: Iterable[CatalogEntry], words: list[str]
) -> Generator[None, None, list[CatalogEntry]]:
    """Return, in steps, the tools that have all the words. Those that have them in a name come first."""
    if not words:
        return list(entries)
    by_name, by_description = [], []
    for entry in entries:
        names, description = entry.searchable()
        if all(word in names for word in words):
            by_name.append(entry)
        elif all(word in names or word in description for word in words):
            by_description.append(entry)
        yield
    return by_name + by_description


def summary_of(entry: CatalogEntry) -> dict[str, Any]:
    return {
        "name": entry.exposed,
        "server": entry.route.server,
        "original": entry.original,
        "description": entry.description[:_LONGEST_DESCRIPTION],
        "tokens": len(entry.modern) // BYTES_PER_TOKEN,
    }
