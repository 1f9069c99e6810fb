"""What each viewer can see and call. Viewers who see the same share one table."""

import asyncio
from collections.abc import Hashable, Iterable
from contextlib import suppress
from time import monotonic
from weakref import WeakKeyDictionary, WeakValueDictionary

from trunkline.observe.log import logger
from trunkline.protocol.errors import LimitReached, NotDelivered
from trunkline.protocol.wire import Fields
from trunkline.routing.shelf import Shelf, shelve
from trunkline.routing.table import Table
from trunkline.routing.viewer import Viewer
from trunkline.upstream.instance import Instance
from trunkline.upstream.listing import Items
from trunkline.upstream.server import Server

_VIEWS_KEPT = 4096
_LONGEST_HINT = 3600.0


class Catalog:
    def __init__(self) -> None:
        self._generation = 0
        self.replace({}, 0)

    def replace(self, servers: dict[str, Server], name_limit: int) -> None:
        self.servers = servers
        self.name_limit = name_limit
        self.by_tag: dict[str, list[Server]] = {}
        for server in servers.values():
            self.by_tag.setdefault(server.tag, []).append(server)
        self.header_names = {name.encode() for server in servers.values() for name in server.header_names}
        self.per_session = [server for server in servers.values() if server.per_session]
        self._views: dict[Hashable, tuple[int, Table]] = {}
        self._tables: WeakValueDictionary[Hashable, Table] = WeakValueDictionary()
        self._shelves: WeakKeyDictionary[Items, dict[bool, Shelf]] = WeakKeyDictionary()
        self._reported: set[str] = set()

    def outdate(self) -> None:
        self._generation += 1

    def visible(self, viewer: Viewer) -> list[Server]:
        return [server for server in self.servers.values() if viewer.sees(server)]

    def table(self, viewer: Viewer, kind: str) -> Table:
        session = viewer.session if self.per_session else None
        view = (kind, viewer.principal.rules, viewer.only, viewer.user, session, *viewer.headers.items())
        known = self._views.get(view)
        if known is not None and known[0] == self._generation:
            return known[1]
        table = self._merge(viewer, kind)
        if len(self._views) >= _VIEWS_KEPT:
            self._views.clear()
        self._views[view] = self._generation, table
        return table

    def _merge(self, viewer: Viewer, kind: str) -> Table:
        sources = [
            (server, items) for server in self.visible(viewer) if (items := _items(server, viewer, kind))
        ]
        key = (kind, viewer.principal.rules, viewer.only, *(items for _, items in sources))
        if (table := self._tables.get(key)) is None:
            table = self._tables[key] = Table(
                entry
                for server, items in sources
                for entry in self.shelf(server, kind, items, untouched=viewer.only is not None).entries
                if viewer.may_use(server, entry.original, entry.merged)
            )
            for collision in {advice for _, advice in table.collisions} - self._reported:
                self._reported.add(collision)
                logger.warning("Name collision: %s", collision)
        return table

    def shelf(self, server: Server, kind: str, items: Items, *, untouched: bool = False) -> Shelf:
        shelves = self._shelves.setdefault(items, {})
        if untouched not in shelves:
            shelves[untouched] = shelve(server, kind, items, self.name_limit, untouched=untouched)
        return shelves[untouched]

    async def settle(
        self, viewer: Viewer, kind: str, servers: Iterable[Server], *, missed: bool = False
    ) -> list[Instance]:
        """Wait, as long as a list may, for these servers' lists. Return the instances that they come from."""
        instances = []
        for server in servers:
            if server.is_personal:
                with suppress(NotDelivered, LimitReached):
                    server.instance_for(viewer)
            if instance := server.shown_to(viewer):
                instance.lists.recheck(kind, missed=missed)
                instances.append(instance)
        if waits := [
            instance.lists.settled(kind) for instance in instances if instance.lists.is_awaited(kind)
        ]:
            await asyncio.gather(*waits)
        return instances

    async def result(self, viewer: Viewer, kind: str, *, modern: bool) -> Fields:
        servers = None
        # A reload may replace the servers that the list is waiting for.
        while servers is not self.servers:
            servers = self.servers
            instances = await self.settle(viewer, kind, self.visible(viewer))
        for instance in instances:
            instance.lists.shown(kind)
        table = self.table(viewer, kind)
        if not modern:
            return {kind: table.legacy}
        now = monotonic()
        life = min((instance.lists.expires.get(kind, now) - now for instance in instances), default=0)
        is_public = viewer.principal.rules is None and all(
            kind in instance.lists.public and instance is self.servers[instance.config.name].only
            for instance in instances
        )
        return {
            kind: table.modern,
            "ttlMs": int(max(0, min(life, _LONGEST_HINT)) * 1000),
            "cacheScope": "public" if is_public else "private",
        }


def _items(server: Server, viewer: Viewer, kind: str) -> Items | None:
    instance = server.shown_to(viewer)
    return instance.listing.items.get(kind) if instance and instance.listing else None
