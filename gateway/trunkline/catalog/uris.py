"""From the URIs that clients use to a server's own, and back."""

from msgspec import Struct

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.lookup import Unknown
from trunkline.core.caller import Caller
from trunkline.protocol.errors import RESOURCE_NOT_FOUND
from trunkline.protocol.names import expose_uri, fits_template, is_web_link, split_uri
from trunkline.upstream.pool import InstancePool

_LINKS_REMEMBERED = 10_000
_LONGEST_REMEMBERED = 2048


class Located(Struct):
    server: InstancePool
    original: str


class Uris:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # Links that went out without a tag, by user and URI: the server that each came from.
        self._handed_out: dict[tuple[str, str], str] = {}

    def expose(self, caller: Caller, server: InstancePool, uri: str) -> str:
        tag = caller.endpoint.shown(server.tag)
        # A client may well fetch a web link itself, so only one that the server lists is tagged.
        if tag and (not is_web_link(uri) or server in self._claimants(caller, uri)):
            return expose_uri(tag, uri)
        if caller.endpoint.server is None and len(uri) <= _LONGEST_REMEMBERED:
            self._handed_out.pop((caller.user, uri), None)
            self._handed_out[caller.user, uri] = server.name
            if len(self._handed_out) > _LINKS_REMEMBERED:
                del self._handed_out[next(iter(self._handed_out))]
        return uri

    async def locate(self, caller: Caller, uri: str) -> Located:
        """Raises `Unknown`."""
        found = await self._find(caller, uri)
        if found is None or not self.may_read(caller, found.server, found.original):
            raise Unknown(RESOURCE_NOT_FOUND, f"Resource not found: {uri[:200]}", {"uri": uri})
        return found

    def may_read(self, caller: Caller, server: InstancePool, original: str) -> bool:
        return caller.may_use(server.name, original, expose_uri(server.tag, original))

    async def _find(self, caller: Caller, uri: str) -> Located | None:
        catalog = self._catalog
        if entry := catalog.table(caller, "resources").entries.get(uri):
            return Located(entry.server, entry.original)
        tag, original = split_uri(uri) if caller.endpoint.server is None else ("", uri)
        servers = (
            [server for server in catalog.by_tag.get(tag, []) if caller.sees(server.name)] if tag else []
        )
        if servers and "" in catalog.by_tag and not self._choose(caller, original, servers):
            # What looks like a tag may be part of a scheme, as in an unprefixed server's `git+https:`.
            bare = [server for server in catalog.by_tag[""] if caller.sees(server.name)]
            if server := self._choose(caller, uri, bare):
                return Located(server, uri)
        if not servers:
            original, servers = uri, catalog.visible(caller)
        if len(servers) == 1 and (original != uri or not caller.endpoint.shown(servers[0].tag)):
            return Located(servers[0], original)
        server = self._choose(caller, original, servers)
        if server is None:
            await catalog.settle(caller, "resources", servers)
            await catalog.settle(caller, "resourceTemplates", servers)
            bare = [server for server in servers if not server.tag]
            server = self._choose(caller, original, servers)
            if server is None and len(bare) == 1:
                server = bare[0]
        return Located(server, original) if server else None

    def _choose(self, caller: Caller, original: str, servers: list[InstancePool]) -> InstancePool | None:
        claimants = [server for server in self._claimants(caller, original) if server in servers]
        # An untagged URI is exactly how a server without a prefix shows its own.
        claimants = [server for server in claimants if not server.tag][:1] or claimants
        if len(claimants) == 1:
            return claimants[0]
        origin = self._handed_out.get((caller.user, original))
        return next((server for server in servers if server.name == origin), None)

    def _claimants(self, caller: Caller, original: str) -> list[InstancePool]:
        listed = self._catalog.table(caller, "resources").originals.get(original)
        entries = listed or [
            entry
            for entry in self._catalog.table(caller, "resourceTemplates").in_order
            if fits_template(entry.original, original)
        ]
        return list(dict.fromkeys(entry.server for entry in entries))
