"""What the gateway says of itself at `initialize` and `server/discover`."""

import asyncio
from contextlib import suppress
from typing import Any

from trunkline.protocol.names import name_start
from trunkline.protocol.revisions import FIRST_WITH_TASKS, MODERN, TASKS_EXTENSION
from trunkline.protocol.wire import Fields, fields_of
from trunkline.routing.catalog import Catalog
from trunkline.routing.viewer import Viewer
from trunkline.upstream.handshake import Greeting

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


async def overview(catalog: Catalog, viewer: Viewer, revision: str) -> Fields:
    """Return `capabilities`, and `instructions` if there are any."""
    shown = [(server, server.shown_to(viewer)) for server in catalog.visible(viewer)]
    if waits := [
        instance.lists.settled("tools") for _, instance in shown if instance and not instance.listing
    ]:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*waits), _WAIT)
    known = [
        (server, instance.listing.greeting) for server, instance in shown if instance and instance.listing
    ]
    greetings = [greeting for _, greeting in known]
    result: Fields = {"capabilities": _capabilities(greetings, revision, all_known=len(known) == len(shown))}
    sections = []
    for server, greeting in known:
        if greeting.instructions:
            prefix = viewer.prefix(server)
            start = name_start(prefix, catalog.name_limit)
            heading = f"## {prefix} (names start with {start})\n\n" if prefix else ""
            sections.append(heading + greeting.instructions)
    if sections:
        result["instructions"] = "\n\n".join(sections)
    return result


def _capabilities(greetings: list[Greeting], revision: str, *, all_known: bool) -> dict[str, Any]:
    capabilities = dict(_ALWAYS)
    for greeting in greetings:
        for group in ("extensions", "experimental"):
            for name, settings in fields_of(greeting.capabilities.get(group)).items():
                merged = capabilities.setdefault(group, {})
                merged[name] = {**fields_of(settings), **merged.get(name, {})}
    if revision == MODERN:
        if not all_known:
            capabilities.setdefault("extensions", {}).setdefault(TASKS_EXTENSION, {})
    else:
        capabilities.get("extensions", {}).pop(TASKS_EXTENSION, None)
        has_tasks = any("tasks" in each.capabilities and each.revision != MODERN for each in greetings)
        if revision >= FIRST_WITH_TASKS and (has_tasks or not all_known):
            capabilities["tasks"] = _LEGACY_TASKS
    return capabilities
