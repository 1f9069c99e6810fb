"""From the URIs that clients use to a server's own, and back."""

from msgspec import Struct

from trunkline.protocol.errors import RESOURCE_NOT_FOUND
from trunkline.protocol.names import expose_uri, fits_template, is_web_link, split_uri
from trunkline.routing.catalog import Catalog
from trunkline.routing.lookup import Unknown
from trunkline.routing.viewer import Viewer
from trunkline.upstream.server import Server

_LINKS_REMEMBERED = 10_000
_LONGEST_REMEMBERED = 2048


class Located(Struct):
    server: Server
    original: str


class Uris:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # Links that went out without a tag, by user and URI: the server that each came from.
        self._handed_out: dict[tuple[str, str], str] = {}

    def expose(self, viewer: Viewer, server: Server, uri: str) -> str:
        tag = viewer.tag(server)
        # A client may well fetch a web link itself, so only one that the server lists is tagged.
        if tag and (not is_web_link(uri) or server in self._claimants(viewer, uri)):
            return expose_uri(tag, uri)
        if viewer.only is None and len(uri) <= _LONGEST_REMEMBERED:
            self._handed_out.pop((viewer.user, uri), None)
            self._handed_out[viewer.user, uri] = server.name
            if len(self._handed_out) > _LINKS_REMEMBERED:
                del self._handed_out[next(iter(self._handed_out))]
        return uri

    async def locate(self, viewer: Viewer, uri: str) -> Located:
        """Raises `Unknown`."""
        found = await self._find(viewer, uri)
        if found is None or not self.may_read(viewer, found.server, found.original):
            raise Unknown(RESOURCE_NOT_FOUND, f"Resource not found: {uri[:200]}", {"uri": uri})
        return found

    def may_read(self, viewer: Viewer, server: Server, original: str) -> bool:
        return viewer.may_use(server, original, expose_uri(server.tag, original))

    async def _find(self, viewer: Viewer, uri: str) -> Located | None:
        catalog = self._catalog
        if entry := catalog.table(viewer, "resources").entries.get(uri):
            return Located(entry.server, entry.original)
        tag, original = split_uri(uri) if viewer.only is None else ("", uri)
        servers = [server for server in catalog.by_tag.get(tag, []) if viewer.sees(server)] if tag else []
        if servers and "" in catalog.by_tag and not self._choose(viewer, original, servers):
            # What looks like a tag may be part of a scheme, as in an unprefixed server's `git+https:`.
            bare = [server for server in catalog.by_tag[""] if viewer.sees(server)]
            if server := self._choose(viewer, uri, bare):
                return Located(server, uri)
        if not servers:
            original, servers = uri, catalog.visible(viewer)
        if len(servers) == 1 and (original != uri or not viewer.tag(servers[0])):
            return Located(servers[0], original)
        server = self._choose(viewer, original, servers)
        if server is None:
            await catalog.settle(viewer, "resources", servers)
            await catalog.settle(viewer, "resourceTemplates", servers)
            bare = [server for server in servers if not server.tag]
            server = self._choose(viewer, original, servers)
            if server is None and len(bare) == 1:
                server = bare[0]
        return Located(server, original) if server else None

    def _choose(self, viewer: Viewer, original: str, servers: list[Server]) -> Server | None:
        claimants = [server for server in self._claimants(viewer, original) if server in servers]
        # An untagged URI is exactly how a server without a prefix shows its own.
        claimants = [server for server in claimants if not server.tag][:1] or claimants
        if len(claimants) == 1:
            return claimants[0]
        origin = self._handed_out.get((viewer.user, original))
        return next((server for server in servers if server.name == origin), None)

    def _claimants(self, viewer: Viewer, original: str) -> list[Server]:
        listed = self._catalog.table(viewer, "resources").originals.get(original)
        entries = listed or [
            entry
            for entry in self._catalog.table(viewer, "resourceTemplates").in_order
            if fits_template(entry.original, original)
        ]
        return list(dict.fromkeys(entry.server for entry in entries))
