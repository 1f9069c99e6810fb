"""Keeps a call from a pinned tool whose definition is not the approved one.

A withheld tool is in no view, so few calls get here with one: those that were resolved just before the
server announced a change, and those that resume after a question.
"""

from collections.abc import Awaitable

from trunkline.catalog.catalog import Catalog
from trunkline.core.call import Call, Handler, Route
from trunkline.protocol.errors import RouteOutdated
from trunkline.protocol.wire import Fields


def check_pin(catalog: Catalog, route: Route, forward: Handler) -> Handler:
    backend = route.backend
    if route.method != "tools/call" or not backend.config.pin or route.source in backend.gateway_tools:
        return forward

    async def after_change(call: Call, change: Awaitable[None] | None) -> Fields:
        if change:
            await change
        await catalog.prepare(call.caller, "tools")
        listing = catalog.listing(backend, call.caller)
        tools = listing and listing.items.get("tools")
        # A server that has left the config finishes the calls that it began.
        if backend not in catalog.retired and not (tools and route.source in tools.raws):
            catalog.refuse_withheld(call.caller, backend, call.record.name)
            raise RouteOutdated
        return await forward(call)

    def handle(call: Call) -> Awaitable[Fields]:
        change = backend.announced_change(call.caller)
        return after_change(call, change) if change or "requestState" in call.params else forward(call)

    return handle
