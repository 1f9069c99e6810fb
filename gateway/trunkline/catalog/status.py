"""How each server is doing, for the status page and the metrics."""

import msgspec

from trunkline.catalog.catalog import Catalog
from trunkline.config.models import ServerConfig

# A server is in the best state that any of its instances is in.
_BEST_FIRST = ("ready", "starting", "backoff", "stopped")


class ServerStatus(msgspec.Struct):
    name: str
    transport: str
    state: str
    revision: str | None = None
    error: str | None = None
    instances: int = 0
    tools: list[dict[str, str]] = []


def status_of(catalog: Catalog, config: ServerConfig) -> ServerStatus:
    server = catalog.servers.get(config.name)
    if server is None:
        return ServerStatus(config.name, config.transport, "disabled")
    instances = list(server.instances())
    states = [instance.lifecycle.state for instance in instances]
    status = ServerStatus(
        config.name, config.transport, min(states, key=_BEST_FIRST.index, default="stopped")
    )
    status.instances = sum(state in ("ready", "starting") for state in states)
    status.error = next(filter(None, (each.lifecycle.last_error for each in instances)), None)
    if listing := next((instance.listing for instance in instances if instance.listing), None):
        status.revision = listing.server_info.revision
        if tools := listing.items.get("tools"):
            status.tools = catalog.server_catalog(server, "tools", tools).summaries
    return status
