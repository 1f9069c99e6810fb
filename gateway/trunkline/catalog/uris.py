"""From the URIs that clients use to a server's own, and back."""

from msgspec import Struct

from trunkline.catalog.catalog import Catalog
from trunkline.core.call import Backend
from trunkline.core.caller import Caller
from trunkline.observe.recent import shortened
from trunkline.protocol.errors import RESOURCE_NOT_FOUND, NotFound
from trunkline.protocol.names import expose_uri, fits_template, is_web_link, split_uri
from trunkline.util.bounded import BoundedDict

_LINKS_REMEMBERED = 10_000
_LONGEST_REMEMBERED = 2048


class Located(Struct):
    """A URI's backend, and that backend's own form of it."""

    backend: Backend
    original: str


class Uris:
    """Exposes URIs under their server's tag, and finds the server of a URI that a client brings."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # Links that went out without a tag, by user and URI: the server that each came from.
        self._handed_out: BoundedDict[tuple[str, str], str] = BoundedDict(_LINKS_REMEMBERED)

    def expose(self, caller: Caller, backend: Backend, uri: str) -> str:
        tag = caller.endpoint.shown(backend.tag)
        # A client may well fetch a web link itself, so only one that the server lists is tagged.
        if tag and (not is_web_link(uri) or backend in self._claimants(caller, uri)):
            return expose_uri(tag, uri)
        if caller.endpoint.server is None and len(uri) <= _LONGEST_REMEMBERED:
            self._handed_out[caller.user, uri] = backend.name
        return uri

    async def locate(self, caller: Caller, uri: str) -> Located:
        """Raises `NotFound`."""
        found = await self._find(caller, uri)
        if found is None or not self.may_read(caller, found.backend, found.original):
            raise NotFound(RESOURCE_NOT_FOUND, f"Resource not found: {shortened(uri)}", {"uri": uri})
        return found

    def may_read(self, caller: Caller, backend: Backend, original: str) -> bool:
        return caller.may_use(backend.name, original, expose_uri(backend.tag, original))

    async def _find(self, caller: Caller, uri: str) -> Located | None:
        catalog = self._catalog
        if (view := catalog.ready_view(caller, "resources")) is None:
            await catalog.prepare(caller, "resources")
            view = catalog.view(caller, "resources")
        if entry := view.entries.get(uri):
            return Located(entry.route.backend, entry.original)
        tag, original = split_uri(uri) if caller.endpoint.server is None else ("", uri)
        backends = (
            [backend for backend in catalog.by_tag.get(tag, []) if caller.sees(backend.name)] if tag else []
        )
        if backends and "" in catalog.by_tag and not self._choose(caller, original, backends):
            # What looks like a tag may be part of a scheme, as in an unprefixed server's `git+https:`.
            bare = [backend for backend in catalog.by_tag[""] if caller.sees(backend.name)]
            if backend := self._choose(caller, uri, bare):
                return Located(backend, uri)
        if not backends:
            original, backends = uri, catalog.visible(caller)
        if len(backends) == 1 and (original != uri or not caller.endpoint.shown(backends[0].tag)):
            return Located(backends[0], original)
        backend = self._choose(caller, original, backends)
        if backend is None:
            await catalog.settle(caller, "resources", backends, missed=True)
            await catalog.settle(caller, "resourceTemplates", backends, missed=True)
            bare = [backend for backend in backends if not backend.tag]
            backend = self._choose(caller, original, backends)
            if backend is None and len(bare) == 1:
                backend = bare[0]
        return Located(backend, original) if backend else None

    def _choose(self, caller: Caller, original: str, backends: list[Backend]) -> Backend | None:
        claimants = [backend for backend in self._claimants(caller, original) if backend in backends]
        # An untagged URI is exactly how a server without a prefix shows its own.
        claimants = [backend for backend in claimants if not backend.tag][:1] or claimants
        if len(claimants) == 1:
            return claimants[0]
        origin = self._handed_out.get((caller.user, original))
        return next((backend for backend in backends if backend.name == origin), None)

    def _claimants(self, caller: Caller, original: str) -> list[Backend]:
        listed = self._catalog.view(caller, "resources").originals.get(original)
        entries = listed or [
            entry
            for entry in self._catalog.view(caller, "resourceTemplates").in_order
            if fits_template(entry.original, original)
        ]
        return list(dict.fromkeys(entry.route.backend for entry in entries))
