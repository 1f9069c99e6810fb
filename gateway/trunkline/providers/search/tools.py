"""`"discovery": "search"`: two tools that stand in for all the others."""

import asyncio
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.catalog.view import CatalogView
from trunkline.core.call import Call
from trunkline.core.caller import Caller
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import INVALID_PARAMS, RpcError
from trunkline.protocol.wire import Fields, encode, fields_of, is_object, text_of, value_of

if TYPE_CHECKING:
    from trunkline.providers.search.ranking import ToolIndex

_indexes: "WeakKeyDictionary[CatalogView, asyncio.Future[ToolIndex]]" = WeakKeyDictionary()

SEARCH = "search_tools"
CALL = "call_tool"
_USUAL, _MOST = 5, 50
_SERVERS_NAMED = 40


def meta_tools(catalog: Catalog, caller: Caller) -> list[Fields]:
    names = [server.name for server in catalog.visible(caller)]
    servers = ", ".join(names[:_SERVERS_NAMED]) + (" and more" if len(names) > _SERVERS_NAMED else "")
    query = {"type": "string", "description": "What you want to do, in a few words, or a tool's name"}
    limit = {"type": "integer", "minimum": 1, "maximum": _MOST, "default": _USUAL}
    return [
        {
            "name": SEARCH,
            "description": f"Find tools, with their input schemas, to run with {CALL}. Servers: {servers}.",
            "inputSchema": {
                "type": "object",
                "properties": {"query": query, "limit": limit},
                "required": ["query"],
            },
            "annotations": {"readOnlyHint": True},
        },
        {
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
        },
    ]


async def search_tools(catalog: Catalog, caller: Caller, call: Call, model: str | None) -> Fields:
    arguments = fields_of(call.params.get("arguments"))
    query, limit = text_of(arguments.get("query")), value_of(arguments.get("limit"))
    if query is None or not (limit is None or (type(limit) in (int, float) and limit >= 1)):
        return tool_error(
            f'{SEARCH} takes "query", a string, and optionally "limit", a number from 1 to {_MOST}.'
        )
    await catalog.settle(caller, "tools", catalog.visible(caller))
    table = catalog.table(caller, "tools")
    index = await _index_of(table, model)
    hits = [table.in_order[position] for position in index.search(query, int(min(limit or _USUAL, _MOST)))]
    found: Fields = {"tools": [entry.modern if call.client.modern else entry.legacy for entry in hits]}
    if not hits:
        found["hint"] = "No tool matches. Try other words for the action and its object, or a server's name."
    return {
        "content": [{"type": "text", "text": encode(found).decode()}],
        "structuredContent": found,
        "isError": False,
    }


async def _index_of(view: CatalogView, model: str | None) -> "ToolIndex":
    if view not in _indexes:
        _indexes[view] = asyncio.ensure_future(asyncio.to_thread(_build_index, view.in_order, model))
    return await asyncio.shield(_indexes[view])


def _build_index(entries: list[CatalogEntry], template: str | None) -> "ToolIndex":
    from trunkline.providers.search.ranking import ToolIndex

    tools = [{key: value_of(raw) for key, raw in fields_of(entry.modern).items()} for entry in entries]
    return ToolIndex(tools, template)


def unwrap(call: Call) -> str:
    """Turn a `call_tool` into the call that it stands for, and return that tool's name."""
    outer = fields_of(call.params.get("arguments"))
    name = text_of(outer.get("name"))
    if name is None:
        raise RpcError(INVALID_PARAMS, f'{CALL} needs "name", as {SEARCH} gave it.')
    arguments = outer.get("arguments")
    if encode(arguments) == b"null":
        arguments = {}
    # Arguments put beside the name would be dropped, and the tool would run with its defaults.
    if outer.keys() - {"name", "arguments"} or not is_object(arguments):
        raise RpcError(INVALID_PARAMS, f'{CALL} takes all of the tool\'s input as one object, "arguments".')
    call.params["arguments"] = arguments
    return name
