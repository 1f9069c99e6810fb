"""Answers the list methods, which the gateway serves from its catalog."""

from functools import partial
from time import monotonic

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.skills import list_skills
from trunkline.catalog.tasks import TaskRoutes
from trunkline.catalog.uris import Uris
from trunkline.core.call import Call, Handler
from trunkline.core.listing import KINDS
from trunkline.protocol.errors import INVALID_PARAMS, RpcError
from trunkline.protocol.revisions import UNCACHED
from trunkline.protocol.wire import Fields, text_of

_LONGEST_HINT = 3600.0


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
    if view := catalog.discovery_view(caller, kind):
        return {kind: view.modern, **UNCACHED} if call.client.modern else {kind: view.legacy}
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
