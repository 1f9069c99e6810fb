"""What a running gateway answers on its control channel."""

import os
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import anyio

from trunkline.catalog.server_catalog import why_hidden
from trunkline.catalog.status import ServerStatus
from trunkline.core.caller import local_caller
from trunkline.core.control import Command, serving
from trunkline.core.listing import tool_names
from trunkline.gateway import Gateway
from trunkline.observe.log import logger
from trunkline.protocol.wire import fields_of, text_of
from trunkline.upstream.backend import McpBackend
from trunkline.util.descriptors import shortage
from trunkline.version import __version__

if TYPE_CHECKING:
    from trunkline.front.console.local import LocalConsole


def commands_of(gateway: Gateway, address: tuple[str, int] | None) -> dict[str, Command]:
    @cache
    def local_console() -> "LocalConsole":
        from trunkline.front.console.local import LocalConsole

        return LocalConsole(gateway)

    return {
        "status": partial(status_of_gateway, gateway, address),
        "ui": lambda asked: local_console().new_link(own_account=bool(asked.get("ownAccount"))),
    }


async def answer_commands(gateway: Gateway, address: tuple[str, int] | None) -> None:
    try:
        async with serving(commands_of(gateway, address), gateway.config.path):
            await anyio.sleep_forever()
    except OSError as error:
        if shortage(error):
            raise
        logger.info(
            "`status` will not find this gateway: %s. Set TRUNKLINE_HOME to a writable folder.", error
        )


async def status_of_gateway(
    gateway: Gateway, address: tuple[str, int] | None, _: dict[str, Any]
) -> dict[str, Any]:
    client = gateway.runtime.client_profile.client
    await gateway.catalog.review_pins(local_caller())
    return {
        "config": gateway.config.path,
        "configError": gateway.config_problem.cause if gateway.config_problem else None,
        "version": __version__,
        "transport": "http" if address else "stdio",
        "client": text_of(fields_of(client.info).get("name")) if client else None,
        "folder": _folder(),
        "servers": {server.name: _server(gateway, server) for server in await gateway.status_in_turns()},
    }


def _folder() -> str | None:
    try:
        return os.fsencode(os.getcwd()).decode(errors="replace")
    except OSError:
        return None


def _server(gateway: Gateway, status: ServerStatus) -> dict[str, Any]:
    config, backend = gateway.config.servers[status.name], gateway.catalog.backends.get(status.name)
    runs = (
        [each.lifecycle.run for each in backend.pool.instances()] if isinstance(backend, McpBackend) else []
    )
    live = [run for run in runs if run and not run.closed.is_set()]
    listing = backend.status().listing if backend else None
    names = tool_names(listing)
    withheld = gateway.catalog.withheld(backend, local_caller()) if backend else []
    return {
        "state": status.state,
        "error": status.error,
        "failedAt": status.failed_at,
        "reason": config.disabled_reason,
        "tools": len(status.tools),
        "hiddenTools": {name: why for name in names if (why := why_hidden(config, name))}
        | dict.fromkeys(withheld, '"pin" withholds it until it is approved'),
        # Before a server has been listed, only the rules are known.
        "hiddenByRules": [] if listing else list(config.hidden_tools.values()),
        "singleton": next((run.holder for run in live if run.holder), None),
        "pids": [run.pid for run in live if run.pid],
    }
