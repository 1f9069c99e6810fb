"""From a tool's or prompt's exposed name to its server."""

import asyncio
import difflib

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.core.caller import Caller
from trunkline.protocol.errors import INVALID_PARAMS, NotDelivered, RpcError, ServerFailure
from trunkline.protocol.names import may_expose
from trunkline.upstream.pool import InstancePool

_COMPARED = 20


class Unknown(RpcError):
    """There is no such thing, or none that this caller may use: the two must look alike."""


class Unavailable(ServerFailure):
    """The name belongs under a server that cannot say what it has."""

    def __init__(self, server: InstancePool, failure: NotDelivered) -> None:
        super().__init__(*failure.args)
        self.server = server


def failure_text(server: InstancePool | None, failure: ServerFailure) -> str:
    server = failure.server if isinstance(failure, Unavailable) else server
    return f'The server "{server.name if server else ""}" failed: {str(failure).rstrip(".")}.'


async def resolve_missing(catalog: Catalog, caller: Caller, kind: str, name: str) -> CatalogEntry:
    """Find a name that the caller's table lacks: its server may be starting, or have just added it."""
    visible = catalog.visible(caller)
    servers = [
        server
        for server in visible
        if may_expose(caller.endpoint.shown(server.config.prefix), name, catalog.name_limit)
    ]
    # A server that is still starting must not hold up a name that a running one has.
    servers.sort(
        key=lambda server: (not _is_up(server, caller), not caller.endpoint.shown(server.config.prefix))
    )
    unavailable = None
    for server in servers:
        try:
            await _await_name(catalog, server, caller, kind, name)
        except NotDelivered as failure:
            if caller.endpoint.shown(server.config.prefix) or len(visible) == 1:
                unavailable = unavailable or Unavailable(server, failure)
        if entry := catalog.table(caller, kind).entries.get(name):
            return entry
        if catalog.servers.get(server.name) is not server:
            # A reload has replaced it meanwhile.
            return await resolve_missing(catalog, caller, kind, name)
    raise unavailable or _unknown(catalog, caller, kind, name)


async def _await_name(catalog: Catalog, server: InstancePool, caller: Caller, kind: str, name: str) -> None:
    try:
        async with asyncio.timeout(timeout := server.config.timeout):
            await catalog.settle(caller, kind, [server], missed=True)
            if name not in catalog.table(caller, kind).entries:
                await _await_first_list(server, caller, kind)
    except TimeoutError:
        raise NotDelivered(f"it timed out after {timeout:g} s (`timeout`) while starting") from None


def _is_up(server: InstancePool, caller: Caller) -> bool:
    instance = server.shown_to(caller)
    return instance is not None and instance.lifecycle.state == "ready"


async def _await_first_list(server: InstancePool, caller: Caller, kind: str) -> None:
    instance = server.shown_to(caller) or server.instance_for(caller)
    if instance.listing is None or instance.lifecycle.state == "starting":
        await instance.lifecycle.ready(instance.timeout)
    if instance.listing is None or kind not in instance.listing.items:
        await instance.lists.read(kind)
        if problem := instance.lists.problems.get(kind):
            raise NotDelivered(problem)


def _unknown(catalog: Catalog, caller: Caller, kind: str, name: str) -> Unknown:
    table, name = catalog.table(caller, kind), name[:200]
    nearest = [entry.exposed for entry in table.originals.get(name, [])][:3]
    if not nearest:
        # difflib is slow, so in a large catalog it only gets the names that share the most letter pairs.
        pairs = {name[at : at + 2] for at in range(min(len(name), 64) - 1)}
        likely = sorted(table.entries, key=lambda known: -sum(pair in known for pair in pairs))[:_COMPARED]
        nearest = difflib.get_close_matches(name, likely, n=3, cutoff=0.5)
    advice = f"Did you mean {', '.join(nearest)}?" if nearest else f"List or search the {kind}."
    return Unknown(INVALID_PARAMS, f"Unknown {kind.removesuffix('s')}: {name}. {advice}")
