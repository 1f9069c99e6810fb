"""What the gateway says of itself at `initialize` and `server/discover`."""

from contextlib import suppress
from typing import Any

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.instructions import instructions_for
from trunkline.core.call import Client
from trunkline.core.caller import Caller
from trunkline.core.listing import ServerInfo
from trunkline.protocol.revisions import FIRST_WITH_TASKS, MODERN, TASKS_EXTENSION
from trunkline.protocol.wire import Fields, fields_of
from trunkline.util import clock

_WAIT = 1.0
# Declared whatever the servers have now, since one may start late or be added.
_ALWAYS: dict[str, Any] = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
_LEGACY_TASKS: dict[str, Any] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}


async def describe_gateway(catalog: Catalog, caller: Caller, client: Client) -> Fields:
    """Return `capabilities`, and `instructions` if there are any."""
    shown = catalog.visible(caller)
    with suppress(TimeoutError):
        async with clock.timeout(_WAIT):
            starting = [each for each in shown if not each.listing(caller) and not each.names_caller]
            starting += [each for each in shown if each.config.pin and not each.names_caller]
            # One that failed last time may have been mended, and a model would not try it.
            retried = [each for each in shown if not each.names_caller and each.failure_for(caller)]
            await catalog.settle(caller, "tools", starting)
            await catalog.settle(caller, "tools", retried, missed=True)
    infos = [listing.server_info for backend in shown if (listing := backend.listing(caller))]
    result: Fields = {
        "capabilities": _capabilities(infos, client.revision, all_known=len(infos) == len(shown))
    }
    if instructions := instructions_for(catalog, caller, client):
        result["instructions"] = instructions
    return result


def _capabilities(infos: list[ServerInfo], revision: str, *, all_known: bool) -> dict[str, Any]:
    capabilities = dict(_ALWAYS)
    for server_info in infos:
        for group in ("extensions", "experimental"):
            for name, settings in fields_of(server_info.capabilities.get(group)).items():
                merged = capabilities.setdefault(group, {})
                merged[name] = {**fields_of(settings), **merged.get(name, {})}
    if revision == MODERN:
        if not all_known:
            capabilities.setdefault("extensions", {}).setdefault(TASKS_EXTENSION, {})
    else:
        capabilities.get("extensions", {}).pop(TASKS_EXTENSION, None)
        has_tasks = any("tasks" in each.capabilities and each.revision != MODERN for each in infos)
        if revision >= FIRST_WITH_TASKS and (has_tasks or not all_known):
            capabilities["tasks"] = _LEGACY_TASKS
    return capabilities
