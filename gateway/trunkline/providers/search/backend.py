"""`"discovery": "search"`: a backend whose three tools stand in for all the others."""

from collections import Counter
from contextlib import AbstractAsyncContextManager
from functools import lru_cache
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.discovery import CALL_READ_TOOL, CALL_TOOL, SEARCH_TOOLS, DiscoveryBackend
from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.catalog.view import CatalogView
from trunkline.config.models import ServerConfig
from trunkline.core.call import Call, Handler
from trunkline.core.caller import Caller
from trunkline.core.listing import Listing, tool_listing
from trunkline.protocol import envelope
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import INVALID_PARAMS, RouteOutdated, RpcError
from trunkline.protocol.wire import Fields, encode, fields_of, freeze, is_object, text_of, value_of
from trunkline.providers.search.finder import ToolFinder, plain_members
from trunkline.providers.search.signatures import brief

_USUAL, _MOST = 10, 50
# A name that more servers share gets signatures for the rest.
_MOST_IN_FULL = 3
_SERVERS_NAMED = 100


class SearchBackend(DiscoveryBackend):
    """Offers `search_tools`, `call_tool` and `call_read_tool`, over the tools that each caller may use."""

    def __init__(self, catalog: Catalog, call_tool: Handler, finder: ToolFinder) -> None:
        """`call_tool` takes a tool call from its look-up on."""
        super().__init__(ServerConfig(name=""))
        self.finder = finder
        self._catalog = catalog
        self._call_tool = call_tool
        self._listing = tool_listing(self._definitions(""))

    def running(self) -> AbstractAsyncContextManager[None]:
        return self.finder.running()

    async def drained(self) -> None:
        await self.finder.drained()

    def listing(self, caller: Caller) -> Listing:
        return self._listing

    def tools_for(self, caller: Caller, view: CatalogView) -> list[dict[str, Any]]:
        self.finder.load_model()
        counts = Counter(entry.route.server for entry in view.in_order if not entry.route.has_client_rule)
        servers = [
            f"{backend.name} ({counts[backend.name]})" if counts[backend.name] else backend.name
            for backend in self._catalog.visible(caller)
            if counts[backend.name] or backend.listing(caller) is None
        ]
        more = f" and {len(servers) - _SERVERS_NAMED} more" if len(servers) > _SERVERS_NAMED else ""
        return self._definitions(", ".join(servers[:_SERVERS_NAMED]) + more or "none")

    def _definitions(self, directory: str) -> list[dict[str, Any]]:
        query = {"type": "string", "description": "What you want to do, in a few words, or a tool's name"}
        limit = {"type": "integer", "minimum": 1, "maximum": _MOST, "default": _USUAL}
        search = {
            "name": SEARCH_TOOLS,
            "description": "Find tools. The best match comes in full and the others as signatures; search for"
            f" a tool's name to get it in full. Servers, with their numbers of tools: {directory}.",
            "inputSchema": {
                "type": "object",
                "properties": {"query": query, "limit": limit},
                "required": ["query"],
            },
            "annotations": {"readOnlyHint": True, "openWorldHint": False},
        }
        call_schema = {
            "type": "object",
            "properties": {
                "name": {"type": "string"},
                "arguments": {"type": "object", "additionalProperties": True},
            },
            "required": ["name"],
        }
        call = {
            "name": CALL_TOOL,
            "description": f"Run any tool that {SEARCH_TOOLS} found, by its exact name. It may change or"
            " delete things.",
            "inputSchema": call_schema,
            "annotations": {"readOnlyHint": False, "destructiveHint": True, "openWorldHint": True},
        }
        call_read = {
            "name": CALL_READ_TOOL,
            "description": f"Run a tool that {SEARCH_TOOLS} marks readOnly, by its exact name. Prefer it to"
            f" {CALL_TOOL} for those.",
            "inputSchema": call_schema,
            "annotations": {"readOnlyHint": True, "openWorldHint": True},
        }
        return [search, call, call_read]

    async def request(self, call: Call) -> Fields:
        return await (self._search(call) if call.target == SEARCH_TOOLS else self._call_tool(_unwrap(call)))

    async def _search(self, call: Call) -> Fields:
        arguments = fields_of(call.params.get("arguments"))
        query, limit = text_of(arguments.get("query")), value_of(arguments.get("limit"))
        if query is None or not (limit is None or (type(limit) in (int, float) and limit >= 1)):
            return tool_error(
                f'{SEARCH_TOOLS} takes "query", a string, and optionally "limit", a number from 1 to {_MOST}.'
            )
        await self._catalog.settle(call.caller, "tools", self._catalog.visible(call.caller))
        view = self._catalog.view(call.caller, "tools")
        if self not in self._catalog.discovery.values():
            raise RouteOutdated
        found = await self.finder.find(view, query, int(min(limit or _USUAL, _MOST)), call.client.party)
        in_full = max(1, min(found.named, _MOST_IN_FULL))
        reply: Fields = {
            "tools": [_hit(entry, call, in_full=at < in_full) for at, entry in enumerate(found.entries)]
        }
        if not found.entries:
            reply["hint"] = (
                "No tool matches. Try other words for the action and its object, or a server's name."
            )
        return {
            "content": [{"type": "text", "text": encode(reply).decode()}],
            "isError": False,
            "_meta": {"trunkline/ranking": found.ranking},
        }


def _hit(entry: CatalogEntry, call: Call, *, in_full: bool) -> Fields:
    definition = entry.modern if call.client.modern else entry.legacy
    hit = fields_of(definition if in_full else _brief_of(bytes(definition)))
    return {**hit, "readOnly": True} if entry.route.read_only else hit


@lru_cache(maxsize=512)
def _brief_of(definition: bytes) -> Raw:
    return freeze(brief(plain_members(Raw(definition))))


def past_discovery(caller: Caller) -> Caller:
    """Return the caller for whom a name means a server's tool, even one that is named like a stand-in."""
    return replace(caller, endpoint=replace(caller.endpoint, discovery="list"))


def _unwrap(call: Call) -> Call:
    """Return the call that a `call_tool` stands for. The two count as one, under the inner name."""
    via, outer = call.target, fields_of(call.params.get("arguments"))
    name = text_of(outer.get("name"))
    if name is None:
        raise RpcError(INVALID_PARAMS, f'{via} needs "name", as {SEARCH_TOOLS} gave it.')
    arguments = _arguments_in(outer.get("arguments"))
    # Arguments put beside the name would be dropped, and the tool would run with its defaults.
    if outer.keys() - {"name", "arguments"} or not is_object(arguments):
        raise RpcError(INVALID_PARAMS, f'{via} takes all of the tool\'s input as one object, "arguments".')
    call.record.name = name
    params = {**call.params, "name": name, "arguments": arguments}
    # Only a client that has seen a tool's schema can have repeated its arguments in headers.
    return call.but(params=params, caller=past_discovery(call.caller), client_mirrors=False, via=via)


def _arguments_in(given: Any) -> Any:
    """Models often write an object that has no schema as JSON text."""
    if (text := text_of(given)) is not None:
        given = envelope.parse_value(text) if text.strip() else None
    return {} if encode(given) == b"null" else given
