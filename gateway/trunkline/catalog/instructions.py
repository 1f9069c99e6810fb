"""The gateway's instructions: which servers it has, which of them are failing, and what each one says.

Clients treat the instructions of one entry as those of one server. Claude Code cuts them short. Codex repeats
them in the description of every tool, and shows only the first line in its prompt. So the first line says
what a model must know, and sections that do not fit a client's budget stay in a resource that it points to.
"""

from collections.abc import Awaitable

from trunkline.catalog.catalog import Catalog
from trunkline.core.call import Backend, Call, Client, Handler
from trunkline.core.caller import Caller
from trunkline.protocol.names import name_start
from trunkline.protocol.revisions import UNCACHED
from trunkline.protocol.wire import Fields, items_of, readable

URI = "trunkline://instructions"
_RESOURCE = {
    "uri": URI,
    "name": "instructions",
    "description": "How to use each server.",
    "mimeType": "text/markdown",
}

# By how a client's name starts, in UTF-16 units. Codex pays its budget once for every tool.
_BUDGETS = {"claude-code": 4096, "codex": 200}
_LONGEST_CAUSE = 500
_BREAK = "\n\n"


def instructions_for(catalog: Catalog, caller: Caller, client: Client) -> str | None:
    backends = catalog.visible(caller)
    sections = _sections(catalog, caller, backends)
    if caller.endpoint.server is not None or (len(backends) == 1 and not backends[0].config.prefix):
        # The gateway stands in for one server, and says what that does.
        return _BREAK.join(filter(None, (_failures(caller, backends), *sections.values()))) or None
    if not backends:
        return None
    budget = _budget_of(client)
    whole = _BREAK.join((_first_line(caller, backends), *sections.values()))
    if budget is None or not sections or _size(whole) <= budget:
        return whole
    # Whole sections only, since half a rule can mean its opposite.
    left, kept = budget - _size(_first_line(caller, backends, [*sections])), []
    for server in sorted(sections, key=lambda server: len(sections[server])):
        if (left := left - _size(_BREAK + sections[server])) >= 0:
            kept.append(server)
    first_line = _first_line(caller, backends, [server for server in sections if server not in kept])
    return _BREAK.join((first_line, *(sections[server] for server in sections if server in kept)))


def with_instructions(catalog: Catalog, handlers: dict[str, Handler]) -> dict[str, Handler]:
    """Add the resource with all the instructions. Only a client that is pointed to it finds it listed."""
    read_resource, list_resources = handlers["resources/read"], handlers["resources/list"]

    async def listed(call: Call) -> Fields:
        result = await list_resources(call)
        told = _budget_of(call.client) and instructions_for(catalog, call.caller, call.client)
        if told and URI in told.partition("\n")[0] and call.caller.endpoint.server is None:
            result["resources"] = [_RESOURCE, *items_of(result["resources"])]
            result |= UNCACHED if call.client.modern else {}
        return result

    def read(call: Call) -> Awaitable[Fields]:
        is_own = call.record.name == URI and call.caller.endpoint.server is None
        return read_own(call) if is_own else read_resource(call)

    async def read_own(call: Call) -> Fields:
        caller = call.caller
        backends = catalog.visible(caller)
        text = _BREAK.join((_first_line(caller, backends), *_sections(catalog, caller, backends).values()))
        contents = [{"uri": URI, "mimeType": "text/markdown", "text": text}]
        return {"contents": contents, **(UNCACHED if call.client.modern else {})}

    return handlers | {"resources/read": read, "resources/list": listed}


def _budget_of(client: Client) -> int | None:
    return next((size for start, size in _BUDGETS.items() if client.name.startswith(start)), None)


def _first_line(caller: Caller, backends: list[Backend], elsewhere: list[str] | None = None) -> str:
    line = f"Servers: {', '.join(backend.name for backend in backends)}. "
    if elsewhere:
        line += f"Read the resource {URI} before using {', '.join(elsewhere)}. "
    return " ".join((line + _failures(caller, backends)).split())


def _failures(caller: Caller, backends: list[Backend]) -> str:
    causes = {backend.name: backend.failure_for(caller) for backend in backends}
    return " ".join(
        f'The server "{name}" is failing: {readable(cause, _LONGEST_CAUSE).rstrip(".")}.'
        for name, cause in causes.items()
        if cause
    )


def _sections(catalog: Catalog, caller: Caller, backends: list[Backend]) -> dict[str, str]:
    sections = {}
    for backend in backends:
        if (listing := catalog.listing(backend, caller)) and listing.server_info.instructions:
            prefix = caller.endpoint.shown(backend.config.prefix)
            start = name_start(prefix, catalog.name_limit)
            heading = f"## {prefix} (names start with {start})\n\n" if prefix else ""
            sections[backend.name] = heading + listing.server_info.instructions
    return sections


def _size(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2
