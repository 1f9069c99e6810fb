"""What each caller can see and call.

Each backend's list is filtered and named once, as a `ServerCatalog`. A `CatalogView` merges those for one
set of roles, and callers who see the same share it. Both last exactly as long as the lists that they are
built from, so a list that has changed or whose instance has ended leaves nothing behind.
"""

import asyncio
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from trunkline.catalog.discovery import DiscoveryBackend
from trunkline.catalog.endpoints import Endpoints
from trunkline.catalog.server_catalog import CatalogEntry, ServerCatalog, build_server_catalog
from trunkline.catalog.view import CatalogView
from trunkline.config.models import Config
from trunkline.core.call import Backend, Route
from trunkline.core.caller import Caller
from trunkline.core.listing import Items, Listing
from trunkline.observe.log import logger
from trunkline.protocol.errors import Refused
from trunkline.protocol.methods import is_vendor_method
from trunkline.protocol.wire import finish
from trunkline.upstream.backend import McpBackend
from trunkline.upstream.instance import Instance
from trunkline.util.bounded import BoundedDict
from trunkline.util.turns import Turns

if TYPE_CHECKING:
    from trunkline.catalog.changes.watch import ToolWatch

# A call to a withheld tool is told why, if that is among so many. Others are told that it is unknown.
_MOST_EXPLAINED = 100
# A list of more bytes than this is built in turns with other work.
_LONG_LIST = 2**18
_CALLERS_REMEMBERED = 32_768
# A vendor method's name is whatever the caller sent.
_ROUTES_REMEMBERED, _LONGEST_REMEMBERED = 4096, 200


class _Derived:
    """Values that are built from lists, each kept until one of its lists is gone."""

    def __init__(self) -> None:
        self._values: dict[object, tuple[object, list[weakref.ref[Items]]]] = {}

    def get(self, key: object, sources: list[Items]) -> object:
        found = self._values.get((key, *map(id, sources)))
        return found[0] if found else None

    def put(self, key: object, sources: list[Items], value: object) -> None:
        key, owner = (key, *map(id, sources)), weakref.ref(self)

        def drop(_: object) -> None:
            if derived := owner():
                derived._values.pop(key, None)

        self._values[key] = value, [weakref.ref(items, drop) for items in sources]


class Catalog:
    """The backends of the running config, and each caller's view of what they offer."""

    def __init__(self, turns: Turns, watch: Callable[[], "ToolWatch"]) -> None:
        self._turns = turns
        self._watch = watch
        self._preparing = asyncio.Lock()
        self.backends: dict[str, Backend] = {}
        self.discovery: Mapping[str, DiscoveryBackend] = {}
        # Backends that have left the config, and are finishing their tasks.
        self.retired: list[Backend] = []
        self.endpoints = Endpoints()
        self.replace(Config(), {}, {})

    def replace(
        self, config: Config, backends: dict[str, Backend], discovery: Mapping[str, DiscoveryBackend]
    ) -> None:
        self.retired += [old for name, old in self.backends.items() if backends.get(name) is not old]
        self.backends, self.discovery = backends, discovery
        self.endpoints.adopt(config)
        self.name_limit = config.max_name_length
        self.always_list = config.always_list
        self.mcp_servers = [each for each in backends.values() if isinstance(each, McpBackend)]
        self._pinned = [backend for backend in backends.values() if backend.config.pin]
        self.by_tag: dict[str, list[Backend]] = {}
        for backend in backends.values():
            self.by_tag.setdefault(backend.tag, []).append(backend)
        self.header_names = {name.encode() for each in backends.values() for name in each.header_names}
        self._per_session = [backend for backend in backends.values() if backend.per_session]
        self._views: BoundedDict[object, CatalogView] = BoundedDict(_CALLERS_REMEMBERED)
        self._derived = _Derived()
        self._routes = lru_cache(_ROUTES_REMEMBERED)(Route)
        self._reported: set[str] = set()

    @property
    def all_backends(self) -> list[Backend]:
        return [*self.backends.values(), *self.discovery.values()]

    def forget_retired(self, backend: Backend) -> None:
        if backend in self.retired:
            self.retired.remove(backend)

    def outdate(self) -> None:
        """Some caller's listing has changed."""
        self._views.clear()

    def visible(self, caller: Caller) -> list[Backend]:
        return [backend for name, backend in self.backends.items() if caller.sees(name)]

    def alone(self, caller: Caller, method: str) -> Backend | None:
        """A server's own methods work where it stands alone, and nothing of it is hidden from the caller."""
        backends = self.visible(caller)
        if len(backends) != 1 or caller.endpoint.shown(backends[0].config.prefix) or caller.restrictions:
            return None
        return backends[0] if is_vendor_method(method) else None

    def route(self, backend: Backend, method: str) -> Route:
        """Return the route of a method that is not about one listed tool or prompt."""
        return (self._routes if len(method) <= _LONGEST_REMEMBERED else Route)(method, backend)

    def listing(self, backend: Backend, caller: Caller) -> Listing | None:
        """Return what a backend offers the caller, without what its `pin` withholds."""
        listing = backend.listing(caller)
        if listing is not None and backend.config.pin:
            listing = self._watch().pins_for(backend, caller).filter(listing)
        return backend.with_gateway_tools(caller, listing)

    async def review_pins(self, caller: Caller) -> None:
        """Wait until it is known what the caller's pinned servers may offer them."""
        for backend in self._pinned:
            if caller.sees(backend.name):
                await self._watch().review(backend, caller)

    def withheld(self, backend: Backend, caller: Caller) -> list[str]:
        """Return a backend's own names for the tools that its `pin` withholds."""
        return [entry.original for entry in self._withheld(backend, caller)]

    def _withheld(self, backend: Backend, caller: Caller) -> list[CatalogEntry]:
        if not backend.config.pin or not (listing := backend.listing(caller)):
            return []
        withheld = Items(self._watch().pins_for(backend, caller).withheld(listing)[:_MOST_EXPLAINED])
        untouched = caller.endpoint.server is not None
        return self.server_catalog(backend, "tools", withheld, untouched=untouched).entries

    def refuse_withheld(self, caller: Caller, backend: Backend, name: str) -> None:
        """Raise `Refused` if only its `pin` keeps the caller from a backend's tool of this exposed name."""
        for entry in self._withheld(backend, caller):
            if entry.exposed == name and caller.may_use(backend.name, entry.original, entry.merged):
                raise Refused(
                    f"{name} is withheld: it is new or has changed since it was approved, or its pin cannot "
                    "be read. Nothing was run. The gateway's operator can review it with `trunkline approve`."
                )

    # Views

    def find(self, caller: Caller, kind: str, name: str) -> CatalogEntry | None:
        """None may also mean that a long list needs `prepare` first."""
        if self.discovery and (view := self.discovery_view(caller, kind)) and name in view.entries:
            return view.entries[name]
        view = self._views.get(self._key(caller, kind))
        if view is None:
            if self._unbuilt(caller, kind):
                return None
            view = self.view(caller, kind)
        return view.entries.get(name)

    def _key(self, caller: Caller, kind: str) -> object:
        session = caller.session if self._per_session else None
        headers = tuple(caller.headers.items()) if caller.headers else ()
        return kind, caller.principal.rules, caller.endpoint, caller.user, session, headers

    def ready_view(self, caller: Caller, kind: str) -> CatalogView | None:
        """Return the caller's view if it has been built, so that it needs no `prepare`."""
        return self._views.get(self._key(caller, kind))

    def view(self, caller: Caller, kind: str) -> CatalogView:
        """Return everything of a kind that the caller may use."""
        view = self._views.get(key := self._key(caller, kind))
        if view is None:
            view = self._remember(key, self._merge(caller, kind, self.visible(caller)))
        return view

    def discovery_at(self, caller: Caller, kind: str) -> DiscoveryBackend | None:
        """Return the backend whose tools stand in for the caller's list, if there is one."""
        return self.discovery.get(self.endpoints.discovery_at(caller.endpoint)) if kind == "tools" else None

    def discovery_view(self, caller: Caller, kind: str) -> CatalogView | None:
        """Return the tools of that backend."""
        if (backend := self.discovery_at(caller, kind)) is None:
            return None
        key = (backend, caller.principal.rules, caller.endpoint)
        return self._views.get(key) or self._remember(key, self._merge(caller, kind, [backend]))

    def _remember(self, key: object, view: CatalogView) -> CatalogView:
        self._views[key] = view
        return view

    def _merge(self, caller: Caller, kind: str, backends: list[Backend]) -> CatalogView:
        sources = {
            backend: items
            for backend in backends
            if (listing := self.listing(backend, caller)) and (items := listing.items.get(kind))
        }
        untouched = caller.endpoint.server is not None
        key, lists = (kind, caller.restrictions, untouched, *sources), list(sources.values())
        if isinstance(view := self._derived.get(key, lists), CatalogView):
            return view
        view = CatalogView(
            entry
            for backend, items in sources.items()
            for entry in self.server_catalog(backend, kind, items, untouched=untouched).entries
            # Roles apply to the calls that a delegating tool makes.
            if backend.delegates
            or caller.may_use(backend.name, entry.original, entry.merged)
            or entry.route.source in backend.gateway_tools
        )
        if lists:
            self._derived.put(key, lists, view)
        for collision in {advice for _, advice in view.collisions} - self._reported:
            self._reported.add(collision)
            logger.warning("Name collision: %s", collision)
        return view

    def server_catalog(
        self, backend: Backend, kind: str, items: Items, *, untouched: bool = False
    ) -> ServerCatalog:
        key = (backend, kind, untouched)
        if not isinstance(built := self._derived.get(key, [items]), ServerCatalog):
            built = finish(build_server_catalog(backend, kind, items, self.name_limit, untouched=untouched))
            self._derived.put(key, [items], built)
        return built

    def _unbuilt(self, caller: Caller, kind: str) -> tuple[Backend, Items] | None:
        """Return one of the caller's long lists that has no `ServerCatalog` yet."""
        for backend in self.visible(caller):
            if (listing := self.listing(backend, caller)) and (items := listing.items.get(kind)):
                is_built = self._derived.get((backend, kind, caller.endpoint.server is not None), [items])
                if not is_built and sum(map(len, items.raws)) > _LONG_LIST:
                    return backend, items
        return None

    async def prepare(self, caller: Caller, kind: str) -> None:
        """Build the caller's long lists in turns with other work, so that `view` finds them ready."""
        if self._pinned and kind == "tools":
            await self.review_pins(caller)
        untouched = caller.endpoint.server is not None
        # Bounded, or a list that changes without pause would keep its callers waiting for ever.
        for _ in range(len(self.backends) + 1):
            if self.ready_view(caller, kind) or not self._unbuilt(caller, kind):
                return
            async with self._preparing:
                if unbuilt := self._unbuilt(caller, kind):
                    await self.server_catalog_in_turns(unbuilt[0], kind, unbuilt[1], untouched=untouched)

    async def server_catalog_in_turns(
        self, backend: Backend, kind: str, items: Items, *, untouched: bool = False
    ) -> ServerCatalog:
        key, derived = (backend, kind, untouched), self._derived
        if not isinstance(built := derived.get(key, [items]), ServerCatalog):
            steps = build_server_catalog(backend, kind, items, self.name_limit, untouched=untouched)
            derived.put(key, [items], built := await self._turns.run(steps))
        return built

    async def settle(
        self, caller: Caller, kind: str, backends: Iterable[Backend], *, missed: bool = False
    ) -> None:
        """Wait for these backends' lists, as long as a list may."""
        if waits := [wait for each in backends if (wait := each.expect(caller, kind, missed=missed))]:
            await asyncio.gather(*waits)
        await self.prepare(caller, kind)

    # Instances

    def running_for(self, caller: Caller) -> list[Instance]:
        """Return the instances of MCP servers that the caller has, old ones too, without making any."""
        return [
            instance
            for backend in (*self.mcp_servers, *self.retired)
            if isinstance(backend, McpBackend) and caller.sees(backend.name)
            for instance in backend.pool.working_for(caller)
        ]

    def end_session(self, session: str) -> None:
        for backend in (*self._per_session, *self.retired):
            backend.end_session(session)

    def has_instances(self, session: str) -> bool:
        return any(each.pool.has_session(session) for each in self.mcp_servers if each.per_session)
