"""What each caller can see and call. Callers who see the same share one table."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic
from weakref import WeakKeyDictionary, WeakValueDictionary

from trunkline.catalog.server_catalog import ServerCatalog, build_server_catalog
from trunkline.catalog.view import CatalogView
from trunkline.core.caller import Caller
from trunkline.core.listing import Items
from trunkline.observe.log import logger
from trunkline.protocol.errors import LimitReached, NotDelivered, SessionRequired
from trunkline.protocol.wire import Fields
from trunkline.upstream.instance import Instance
from trunkline.upstream.pool import InstancePool

_VIEWS_KEPT = 4096
_LONGEST_HINT = 3600.0


class Catalog:
    def __init__(self) -> None:
        self._generation = 0
        self.replace({}, 0)

    def replace(self, servers: dict[str, InstancePool], name_limit: int) -> None:
        self.servers = servers
        self.name_limit = name_limit
        self.by_tag: dict[str, list[InstancePool]] = {}
        for server in servers.values():
            self.by_tag.setdefault(server.tag, []).append(server)
        self.header_names = {name.encode() for server in servers.values() for name in server.header_names}
        self.per_session = [server for server in servers.values() if server.per_session]
        self._views: dict[object, tuple[int, CatalogView]] = {}
        self._tables: WeakValueDictionary[object, CatalogView] = WeakValueDictionary()
        self._server_catalogs: WeakKeyDictionary[Items, dict[bool, ServerCatalog]] = WeakKeyDictionary()
        self._reported: set[str] = set()

    def outdate(self) -> None:
        self._generation += 1

    def visible(self, caller: Caller) -> list[InstancePool]:
        return [server for server in self.servers.values() if caller.sees(server.name)]

    def table(self, caller: Caller, kind: str) -> CatalogView:
        session = caller.session if self.per_session else None
        view = (kind, caller.principal.rules, caller.endpoint, caller.user, session, *caller.headers.items())
        known = self._views.get(view)
        if known is not None and known[0] == self._generation:
            return known[1]
        table = self._merge(caller, kind)
        if len(self._views) >= _VIEWS_KEPT:
            self._views.clear()
        self._views[view] = self._generation, table
        return table

    def _merge(self, caller: Caller, kind: str) -> CatalogView:
        sources = [
            (server, items) for server in self.visible(caller) if (items := _items(server, caller, kind))
        ]
        key = (kind, caller.principal.rules, caller.endpoint, *(items for _, items in sources))
        if (table := self._tables.get(key)) is None:
            table = self._tables[key] = CatalogView(
                entry
                for server, items in sources
                for entry in self.server_catalog(
                    server, kind, items, untouched=caller.endpoint.server is not None
                ).entries
                if caller.may_use(server.name, entry.original, entry.merged)
            )
            for collision in {advice for _, advice in table.collisions} - self._reported:
                self._reported.add(collision)
                logger.warning("Name collision: %s", collision)
        return table

    def server_catalog(
        self, server: InstancePool, kind: str, items: Items, *, untouched: bool = False
    ) -> ServerCatalog:
        server_catalogs = self._server_catalogs.setdefault(items, {})
        if untouched not in server_catalogs:
            server_catalogs[untouched] = build_server_catalog(
                server, kind, items, self.name_limit, untouched=untouched
            )
        return server_catalogs[untouched]

    async def settle(
        self, caller: Caller, kind: str, servers: Iterable[InstancePool], *, missed: bool = False
    ) -> list[Instance]:
        """Wait, as long as a list may, for these servers' lists. Return the instances that they come from."""
        instances = []
        for server in servers:
            if server.is_personal:
                with suppress(NotDelivered, LimitReached, SessionRequired):
                    server.instance_for(caller)
            if instance := server.shown_to(caller):
                instance.lists.recheck(kind, missed=missed)
                instances.append(instance)
        if waits := [
            instance.lists.settled(kind) for instance in instances if instance.lists.is_awaited(kind)
        ]:
            await asyncio.gather(*waits)
        return instances

    async def result(self, caller: Caller, kind: str, *, modern: bool) -> Fields:
        servers = None
        # A reload may replace the servers that the list is waiting for.
        while servers is not self.servers:
            servers = self.servers
            instances = await self.settle(caller, kind, self.visible(caller))
        for instance in instances:
            instance.lists.shown(kind)
        table = self.table(caller, kind)
        if not modern:
            return {kind: table.legacy}
        now = monotonic()
        life = min((instance.lists.expires.get(kind, now) - now for instance in instances), default=0)
        is_public = caller.principal.rules is None and all(
            kind in instance.lists.public and instance is self.servers[instance.config.name].shared
            for instance in instances
        )
        return {
            kind: table.modern,
            "ttlMs": int(max(0, min(life, _LONGEST_HINT)) * 1000),
            "cacheScope": "public" if is_public else "private",
        }


def _items(server: InstancePool, caller: Caller, kind: str) -> Items | None:
    instance = server.shown_to(caller)
    return instance.listing.items.get(kind) if instance and instance.listing else None
