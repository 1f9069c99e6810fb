"""What the `list` and `call` commands do."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from trunkline.app.check import await_start
from trunkline.app.terminal import request, terminal_gateway
from trunkline.catalog.lookup import resolve_missing
from trunkline.config.models import Config
from trunkline.core.caller import local_caller
from trunkline.core.listing import KINDS
from trunkline.protocol.errors import INVALID_PARAMS, RpcError, ServerFailure
from trunkline.protocol.names import may_expose
from trunkline.protocol.wire import Fields, fields_of, value_of
from trunkline.providers.search.tools import CALL, SEARCH, meta_tools


async def list_everything(config: Config) -> tuple[Fields, dict[str, str]]:
    """Return each kind's list, and why any server is missing from them."""
    async with terminal_gateway(replace(config, audit=None)) as gateway:
        instances = gateway.running_for(local_caller())
        errors = await asyncio.gather(*map(await_start, instances))
        lists = {kind: (await request(gateway, method, {}))[kind] for kind, (method, _) in KINDS.items()}
    return lists, {
        instance.config.name: error for instance, error in zip(instances, errors, strict=True) if error
    }


async def call_tool(config: Config, name: str, arguments_for: Callable[[Any], Fields]) -> Fields:
    """`arguments_for` is given the tool's input schema. Raises `RpcError`."""
    stands_in = config.discovery == "search" and name in (SEARCH, CALL)
    fitting = {
        key: each
        for key, each in config.servers.items()
        if not stands_in and may_expose(each.prefix, name, config.max_name_length)
    }
    if fitting and all(each.disabled and each.prefix for each in fitting.values()):
        raise RpcError(INVALID_PARAMS, f'The server "{min(fitting)}" is disabled. Enable it in {config.path}')
    # With no server that fits, all are started: for the nearest names, or for a search.
    async with terminal_gateway(replace(config, servers=fitting or config.servers)) as gateway:
        caller, schema = local_caller(), None
        if not fitting:
            await asyncio.gather(*map(await_start, gateway.running_for(caller)))
        if stands_in:
            schema = next(t["inputSchema"] for t in meta_tools(gateway.catalog, caller) if t["name"] == name)
        elif fitting:
            with suppress(ServerFailure, RpcError):
                entry = await resolve_missing(gateway.catalog, caller, "tools", name)
                schema = value_of(fields_of(entry.modern).get("inputSchema"))
        return await request(gateway, "tools/call", {"name": name, "arguments": arguments_for(schema)})
