"""What the `list` and `call` commands do."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from trunkline.app.check import await_start
from trunkline.app.terminal import request, terminal_gateway
from trunkline.catalog.names import resolve_missing
from trunkline.config.models import Config
from trunkline.core.caller import local_caller
from trunkline.core.listing import KINDS
from trunkline.protocol.errors import INVALID_PARAMS, RpcError, ServerFailure
from trunkline.protocol.names import may_expose
from trunkline.protocol.wire import Fields


async def list_everything(config: Config) -> tuple[Fields, dict[str, str]]:
    """Return each kind's list, and why any server is missing from them."""
    async with terminal_gateway(replace(config, audit=None)) as gateway:
        instances = gateway.catalog.running_for(local_caller())
        errors = await asyncio.gather(*map(await_start, instances))
        lists = {kind: (await request(gateway, method, {}))[kind] for kind, (method, _) in KINDS.items()}
    return lists, {
        instance.config.name: error for instance, error in zip(instances, errors, strict=True) if error
    }


async def call_tool(
    config: Config, name: str, arguments_for: Callable[[Any], Fields], on_link: Callable[[str], object]
) -> Fields:
    """`arguments_for` is given the tool's input schema. Raises `RpcError`."""
    fitting = {
        key: each
        for key, each in config.servers.items()
        if may_expose(each.prefix, name, config.max_name_length)
    }
    if fitting and all(each.disabled and each.prefix for each in fitting.values()):
        raise RpcError(INVALID_PARAMS, f'The server "{min(fitting)}" is disabled. Enable it in {config.path}')
    # With no server that fits, all are started: for the nearest names, or for a tool that calls others.
    needs_all = not fitting or (config.discovery != "list" and "__" not in name)
    async with terminal_gateway(config if needs_all else replace(config, servers=fitting)) as gateway:
        catalog, caller = gateway.catalog, local_caller()
        if needs_all:
            await asyncio.gather(*map(await_start, catalog.running_for(caller)))
        schema = None
        with suppress(ServerFailure, RpcError):
            entry = catalog.find(caller, "tools", name) or await resolve_missing(
                catalog, caller, "tools", name
            )
            schema = entry.route.definition.get("inputSchema")
        params = {"name": name, "arguments": arguments_for(schema)}
        return await request(gateway, "tools/call", params, on_link)
