"""`"discovery": "search"`: a backend whose two tools stand in for all the others."""

import asyncio
from functools import lru_cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.catalog.view import CatalogView
from trunkline.config.models import ServerConfig
from trunkline.core.call import Backend, Call, Handler
from trunkline.core.caller import Caller
from trunkline.core.listing import Listing, tool_listing
from trunkline.protocol import envelope
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import INVALID_PARAMS, RpcError
from trunkline.protocol.wire import Fields, encode, fields_of, is_object, text_of, value_of

if TYPE_CHECKING:
    from trunkline.providers.search.ranking import ToolIndex

SEARCH = "search_tools"
CALL = "call_tool"
_USUAL, _MOST = 5, 50
_SERVERS_NAMED = 40


class SearchBackend(Backend):
    """Offers `search_tools` and `call_tool`, over the tools that each caller may use."""

    delegates = True

    def __init__(self, catalog: Catalog, call_tool: Handler, model: str | None) -> None:
        super().__init__(ServerConfig(name=""))
        self._catalog = catalog
        self._call_tool = call_tool
        self._model = model
        self._indexes: WeakKeyDictionary[CatalogView, asyncio.Future[ToolIndex]] = WeakKeyDictionary()

    def listing(self, caller: Caller) -> Listing:
        return _meta_tools(tuple(backend.name for backend in self._catalog.visible(caller)))

    async def request(self, call: Call) -> Fields:
        return await (self._search(call) if call.target == SEARCH else self._call_tool(_unwrap(call)))

    async def _search(self, call: Call) -> Fields:
        arguments = fields_of(call.params.get("arguments"))
        query, limit = text_of(arguments.get("query")), value_of(arguments.get("limit"))
        if query is None or not (limit is None or (type(limit) in (int, float) and limit >= 1)):
            return tool_error(
                f'{SEARCH} takes "query", a string, and optionally "limit", a number from 1 to {_MOST}.'
            )
        await self._catalog.settle(call.caller, "tools", self._catalog.visible(call.caller))
        view = self._catalog.view(call.caller, "tools")
        index = await self._index_of(view)
        hits = [view.in_order[position] for position in index.search(query, int(min(limit or _USUAL, _MOST)))]
        found: Fields = {"tools": [entry.modern if call.client.modern else entry.legacy for entry in hits]}
        if not hits:
            found["hint"] = (
                "No tool matches. Try other words for the action and its object, or a server's name."
            )
        return {
            "content": [{"type": "text", "text": encode(found).decode()}],
            "structuredContent": found,
            "isError": False,
        }

    async def _index_of(self, view: CatalogView) -> "ToolIndex":
        if view not in self._indexes:
            building = asyncio.to_thread(_build_index, view.in_order, self._model)
            self._indexes[view] = asyncio.ensure_future(building)
        return await asyncio.shield(self._indexes[view])


def _build_index(entries: list[CatalogEntry], model: str | None) -> "ToolIndex":
    from trunkline.providers.search.ranking import ToolIndex

    tools = [{key: value_of(raw) for key, raw in fields_of(entry.modern).items()} for entry in entries]
    return ToolIndex(tools, model)


@lru_cache(maxsize=256)
def _meta_tools(names: tuple[str, ...]) -> Listing:
    servers = ", ".join(names[:_SERVERS_NAMED]) + (" and more" if len(names) > _SERVERS_NAMED else "")
    query = {"type": "string", "description": "What you want to do, in a few words, or a tool's name"}
    limit = {"type": "integer", "minimum": 1, "maximum": _MOST, "default": _USUAL}
    search = {
        "name": SEARCH,
        "description": f"Find tools, with their input schemas, to run with {CALL}. Servers: {servers}.",
        "inputSchema": {
            "type": "object",
            "properties": {"query": query, "limit": limit},
            "required": ["query"],
        },
        "annotations": {"readOnlyHint": True},
    }
    call = {
        "name": CALL,
        "description": f"Run a tool that {SEARCH} found, by its exact name.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "name": {"type": "string"},
                "arguments": {"type": "object", "additionalProperties": True},
            },
            "required": ["name"],
        },
    }
    return tool_listing([search, call])


def _unwrap(call: Call) -> Call:
    """Return the call that a `call_tool` stands for. The two count as one, under the inner name."""
    outer = fields_of(call.params.get("arguments"))
    name = text_of(outer.get("name"))
    if name is None:
        raise RpcError(INVALID_PARAMS, f'{CALL} needs "name", as {SEARCH} gave it.')
    arguments = _arguments_in(outer.get("arguments"))
    # Arguments put beside the name would be dropped, and the tool would run with its defaults.
    if outer.keys() - {"name", "arguments"} or not is_object(arguments):
        raise RpcError(INVALID_PARAMS, f'{CALL} takes all of the tool\'s input as one object, "arguments".')
    call.record.name = name
    caller = replace(call.caller, endpoint=replace(call.caller.endpoint, discovery="list"))
    params = {**call.params, "name": name, "arguments": arguments}
    # Only a client that has seen a tool's schema can have repeated its arguments in headers.
    return call.but(params=params, caller=caller, client_mirrors=False)


def _arguments_in(given: Any) -> Any:
    """Models often write an object that has no schema as JSON text."""
    if (text := text_of(given)) is not None:
        given = envelope.parse_value(text) if text.strip() else None
    return {} if encode(given) == b"null" else given
