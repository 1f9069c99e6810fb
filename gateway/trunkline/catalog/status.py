"""How each server is doing, for the console and the metrics."""

import msgspec

from trunkline.catalog.catalog import Catalog
from trunkline.config.models import ServerConfig


class ServerStatus(msgspec.Struct):
    """One server of the config, with its state and the tools that it offers."""

    name: str
    transport: str
    state: str
    revision: str | None = None
    error: str | None = None
    instances: int = 0
    tools: list[dict[str, str]] = []
    # While it is failing: when it last did, in seconds since the epoch.
    failed_at: float | None = None


def status_of(catalog: Catalog, config: ServerConfig) -> ServerStatus:
    backend = catalog.backends.get(config.name)
    if backend is None:
        return ServerStatus(config.name, config.transport, "disabled")
    own = backend.status()
    status = ServerStatus(config.name, config.transport, own.state, error=own.error, instances=own.instances)
    status.failed_at = own.failure.time if own.failure else None
    if own.listing:
        status.revision = own.listing.server_info.revision
        if tools := own.listing.items.get("tools"):
            status.tools = catalog.server_catalog(backend, "tools", tools).summaries
    return status
