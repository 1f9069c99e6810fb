"""Answers the list methods, which the gateway serves from its catalog."""

import fnmatch
import re
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.discovery import DiscoveryBackend
from trunkline.catalog.skills import list_skills
from trunkline.catalog.tasks import TaskRoutes
from trunkline.catalog.uris import Uris
from trunkline.core.call import Call, Handler
from trunkline.core.listing import KINDS
from trunkline.protocol.errors import INVALID_PARAMS, RpcError
from trunkline.protocol.revisions import UNCACHED
from trunkline.protocol.wire import Fields, text_of
from trunkline.util import clock

_LONGEST_HINT = 3600.0
# Seconds that a server may hold up a list that only counts its tools.
_WAIT_FOR_COUNTS = 1.0


def list_handlers(catalog: Catalog, uris: Uris, tasks: TaskRoutes) -> dict[str, Handler]:
    return {
        **{method: partial(_list, catalog, kind) for kind, (method, _) in KINDS.items()},
        "skills/list": partial(list_skills, catalog, uris),
        "tasks/list": tasks.list_all,
    }


async def _list(catalog: Catalog, kind: str, call: Call) -> Fields:
    caller = call.caller
    if text_of(call.params.get("cursor")):
        raise RpcError(INVALID_PARAMS, "Invalid cursor: every list is one page. Ask without a cursor.")
    if discovery := catalog.discovery_at(caller, kind):
        tools = await _stand_ins(catalog, discovery, call)
        return {kind: tools, **UNCACHED} if call.client.modern else {kind: tools}
    backends = None
    # A reload may replace the backends that the list is waiting for.
    while backends is not catalog.backends:
        backends, visible = catalog.backends, catalog.visible(caller)
        await catalog.settle(caller, kind, visible)
    hints = [backend.listed(caller, kind) for backend in visible]
    view = catalog.view(caller, kind)
    if not call.client.modern:
        return {kind: view.legacy}
    life = min((hint.expires for hint in hints), default=0) - monotonic()
    is_public = not caller.restrictions and all(hint.public for hint in hints)
    return {
        kind: view.modern,
        "ttlMs": int(max(0, min(life, _LONGEST_HINT)) * 1000),
        "cacheScope": "public" if is_public else "private",
    }


async def _stand_ins(catalog: Catalog, discovery: DiscoveryBackend, call: Call) -> list[Any]:
    """Return the tools of search or code mode, and after them the servers' tools that stay listed."""
    caller, globs = call.caller, catalog.always_list
    visible = catalog.visible(caller)
    with suppress(TimeoutError):
        async with clock.timeout(_WAIT_FOR_COUNTS):
            await catalog.settle(caller, "tools", visible)
    await catalog.settle(caller, "tools", [each for each in visible if globs or each.config.client_rules])
    for backend in catalog.visible(caller):
        backend.listed(caller, "tools")
    view = catalog.view(caller, "tools")
    own = discovery.tools_for(caller, view)
    taken = {tool["name"] for tool in own}
    is_named = re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)").match
    kept = [
        entry.modern if call.client.modern else entry.legacy
        for entry in view.in_order
        if entry.exposed not in taken
        and (
            entry.route.has_client_rule
            or is_named(entry.merged)
            or is_named(f"{entry.route.server}__{entry.original}")
        )
    ]
    return [*own, *kept]
