"""Tool and prompt names that a caller's view lacks: waiting for their server, or suggesting others."""

import time

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.catalog.view import CatalogView
from trunkline.core.call import Backend, Route
from trunkline.core.caller import Caller
from trunkline.protocol.errors import INVALID_PARAMS, NotDelivered, NotFound, ServerDown
from trunkline.protocol.names import may_expose
from trunkline.protocol.wire import readable
from trunkline.util import clock

_COMPARED = 20
# Of each second, suggestions may take this much CPU. A burst of unknown names gets plain advice past that.
_SUGGESTING_SHARE = 0.05
# In a larger view only this many names on either side of the unknown one, in sorted order, are looked at.
_NEIGHBOURS = 10_000


async def resolve_missing(catalog: Catalog, caller: Caller, kind: str, name: str) -> CatalogEntry:
    """Find a name that the caller's view lacks: its server may be starting, or have just added it."""

    def prefix(backend: Backend) -> str:
        return caller.endpoint.shown(backend.config.prefix)

    await catalog.prepare(caller, kind)
    if entry := catalog.view(caller, kind).entries.get(name):
        return entry
    visible = catalog.visible(caller)
    backends = [backend for backend in visible if may_expose(prefix(backend), name, catalog.name_limit)]
    # A server that is still starting must not hold up a name that a running one has.
    backends.sort(key=lambda backend: (not backend.is_up(caller), not prefix(backend)))
    down = None
    for backend in backends:
        try:
            await _await_name(catalog, backend, caller, kind, name)
        except NotDelivered as failure:
            if prefix(backend) or len(visible) == 1:
                down = down or ServerDown(backend.name, failure)
        if entry := catalog.view(caller, kind).entries.get(name):
            return entry
        if catalog.backends.get(backend.name) is not backend:
            # A reload has replaced it meanwhile.
            return await resolve_missing(catalog, caller, kind, name)
    if down:
        raise down
    for backend in backends if kind == "tools" else ():
        catalog.refuse_withheld(caller, backend, name)
    name = readable(name, 200)
    nearest = _suggestions.nearest(catalog.view(caller, kind), name)
    advice = f"Did you mean {', '.join(nearest)}?" if nearest else f"List or search the {kind}."
    raise NotFound(INVALID_PARAMS, f"Unknown {kind.removesuffix('s')}: {name}. {advice}")


def unlisted_route(catalog: Catalog, caller: Caller, name: str) -> Route | None:
    """Return the route of a backend that answers for a name which it does not list."""
    visible = catalog.visible(caller)
    for backend in visible:
        prefix = caller.endpoint.shown(backend.config.prefix)
        is_its = may_expose(prefix, name, catalog.name_limit) and bool(prefix or len(visible) == 1)
        if (is_its or name == "connect") and (route := backend.unlisted_route(caller, name)):
            return route
    return None


async def _await_name(catalog: Catalog, backend: Backend, caller: Caller, kind: str, name: str) -> None:
    try:
        async with clock.timeout(timeout := backend.config.timeout):
            await catalog.settle(caller, kind, [backend], missed=True)
            if name not in catalog.view(caller, kind).entries:
                await backend.await_listing(caller, kind)
                await catalog.prepare(caller, kind)
    except TimeoutError:
        raise NotDelivered(f"it timed out after {timeout:g} s (`timeout`) while starting") from None


class _Suggestions:
    """Finds the names nearest to an unknown one, within a share of the CPU."""

    def __init__(self) -> None:
        self._since = self._spent = 0.0

    def nearest(self, view: CatalogView, name: str) -> list[str]:
        if same := view.originals.get(name):
            return [entry.exposed for entry in same[:3]]
        if (now := clock.now()) - self._since >= 1:
            self._since, self._spent = now, 0.0
        if self._spent >= _SUGGESTING_SHARE:
            return []
        import difflib

        began = time.thread_time()
        # difflib is slow, so it only gets the names that share the most letter pairs.
        pairs = {name[at : at + 2] for at in range(min(len(name), 64) - 1)}
        known = view.names_around(name, _NEIGHBOURS)
        likely = sorted(known, key=lambda each: (-sum(pair in each for pair in pairs), len(each)))[:_COMPARED]
        close = difflib.get_close_matches(name, likely, n=_COMPARED, cutoff=0.5)
        found = [each for each in close if _is_alike_past_prefix(name, each)][:3]
        self._spent += time.thread_time() - began
        return found


def _is_alike_past_prefix(name: str, known: str) -> bool:
    """A prefix and its separator make any two names look alike, so the rest has to be alike too."""
    import difflib

    own, other = (each.split("__", 1)[-1].lower() for each in (name, known))
    # A name without a separator may be one whose separator is mistyped.
    forms = [other] if "__" in name else [other, known.lower()]
    return own in other or other in own or bool(difflib.get_close_matches(own, forms, cutoff=0.6))


_suggestions = _Suggestions()
