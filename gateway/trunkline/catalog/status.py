"""How each server is doing, for the console and the metrics."""

import msgspec

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.config.models import ServerConfig
from trunkline.core.listing import BackendStatus


class ServerStatus(msgspec.Struct):
    """One server of the config, with its state and the tools that it offers."""

    name: str
    transport: str
    state: str
    revision: str | None = None
    error: str | None = None
    instances: int = 0
    tools: list[CatalogEntry] = []
    tokens: int = 0
    # While it is failing: when it last did, in seconds since the epoch.
    failed_at: float | None = None


async def status_in_turns(catalog: Catalog, config: ServerConfig) -> ServerStatus:
    """Like `status_of`, without holding up calls while a new list is read."""
    backend = catalog.backends.get(config.name)
    own = backend.status() if backend else None
    if backend and own and own.listing and (tools := own.listing.items.get("tools")):
        await catalog.server_catalog_in_turns(backend, "tools", tools)
    return status_of(catalog, config, own)


def status_of(catalog: Catalog, config: ServerConfig, own: BackendStatus | None = None) -> ServerStatus:
    backend = catalog.backends.get(config.name)
    if backend is None:
        return ServerStatus(config.name, config.transport, "disabled")
    own = own or backend.status()
    status = ServerStatus(config.name, config.transport, own.state, error=own.error, instances=own.instances)
    status.failed_at = own.failure.time if own.failure else None
    if own.listing:
        status.revision = own.listing.server_info.revision
        if tools := own.listing.items.get("tools"):
            listed = catalog.server_catalog(backend, "tools", tools)
            status.tools, status.tokens = listed.entries, listed.tokens
    return status
