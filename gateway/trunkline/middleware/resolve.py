"""Finds each call's route, and hands the call to that route's chain.

A caller's view of the catalog holds only what their roles allow, so the look-up is the authorisation.
"""

from collections.abc import Awaitable, Callable

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.names import resolve_missing, unlisted_route
from trunkline.catalog.tasks import TaskRoutes, require_extension
from trunkline.catalog.uris import Uris
from trunkline.core.call import Call, Handler, Route
from trunkline.middleware.suspend import SuspendedCalls
from trunkline.protocol.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    NotFound,
    RouteOutdated,
    RpcError,
    ServerDown,
)
from trunkline.protocol.params import refuse_lookalikes, required_text
from trunkline.protocol.questions import opening_params
from trunkline.protocol.wire import Fields, fields_of, readable, text_of

# Each needs another reload, or another change to the server's list, while the call is on its way.
_MOST_RESOLUTIONS = 4


class Resolver:
    """Finds the route of each call that goes to a backend, with one handler for each method."""

    def __init__(
        self,
        catalog: Catalog,
        uris: Uris,
        tasks: TaskRoutes,
        suspended: SuspendedCalls,
        build_chain: Callable[[Route], Handler],
    ) -> None:
        self._catalog = catalog
        self._uris = uris
        self._tasks = tasks
        self._suspended = suspended
        self._build_chain = build_chain
        handlers: dict[str, Handler] = {
            "tools/call": self._by_name,
            "prompts/get": self._by_name,
            "completion/complete": self._by_reference,
            **dict.fromkeys(("resources/read", "resources/directory/read", "skills/get"), self._by_uri),
            **dict.fromkeys(("tasks/get", "tasks/result", "tasks/update", "tasks/cancel"), self._by_task),
        }
        self.handlers = {method: _resolving_anew(handler) for method, handler in handlers.items()}
        self.vendor_method = _resolving_anew(self._by_vendor_method)

    def _follow(self, call: Call, route: Route, target: str) -> Awaitable[Fields]:
        call.record.server = route.backend.name
        refuse_lookalikes(call.params)
        call.route, call.target = route, target
        if route.handler is None:
            route.handler = self._build_chain(route)
        return route.handler(call)

    def _by_name(self, call: Call) -> Awaitable[Fields]:
        kind = "tools" if call.method == "tools/call" else "prompts"
        entry = self._catalog.find(call.caller, kind, call.record.name)
        if (entry is None or self._catalog.retired) and (asked := self._open_round(call)):
            return self._follow(call, *asked)
        if entry:
            return self._follow(call, entry.route, entry.original)
        return self._by_missing_name(call, kind)

    def _open_round(self, call: Call) -> tuple[Route, str] | None:
        """Return where a child's question came from, since a reload may have sent new calls elsewhere."""
        if not call.client.modern or "requestState" not in call.params:
            return None
        state = self._suspended.server_state_of(call)
        for instance in self._catalog.running_for(call.caller):
            found = instance.sender.open_rounds.find(call, state)
            if found and call.caller.may_use(found[0].server, found[1], found[0].merged or call.record.name):
                return found
        return None

    async def _by_missing_name(self, call: Call, kind: str) -> Fields:
        try:
            route = self._suspended.route_of(call) or await self._missing(call, kind, call.params)
        except NotFound:
            if (unlisted := unlisted_route(self._catalog, call.caller, call.record.name)) is None:
                raise
            route = unlisted
        return await self._follow(call, route, route.name)

    async def _missing(self, call: Call, kind: str, params: Fields) -> Route:
        try:
            name = required_text(params, "name")
            return (await resolve_missing(self._catalog, call.caller, kind, name)).route
        except ServerDown as failure:
            call.record.server = failure.server
            raise

    async def _by_uri(self, call: Call) -> Fields:
        if self._catalog.retired and (asked := self._open_round(call)):
            return await self._follow(call, *asked)
        try:
            found = await self._uris.locate(call.caller, required_text(call.params, "uri"))
        except NotFound:
            if route := self._suspended.route_of(call):
                return await self._follow(call, route, "")
            raise
        return await self._follow(call, self._catalog.route(found.backend, call.method), found.original)

    async def _by_reference(self, call: Call) -> Fields:
        ref = fields_of(call.params.get("ref"))
        refuse_lookalikes(ref)
        kind = text_of(ref.get("type"))
        if kind == "ref/prompt":
            entry = self._catalog.find(call.caller, "prompts", required_text(ref, "name"))
            prompt = entry.route if entry else await self._missing(call, "prompts", ref)
            backend, target = prompt.backend, prompt.name
        elif kind == "ref/resource":
            found = await self._uris.locate(call.caller, required_text(ref, "uri"))
            backend, target = found.backend, found.original
        else:
            raise RpcError(INVALID_PARAMS, '"ref" needs a "type" of "ref/prompt" or "ref/resource".')
        return await self._follow(call, self._catalog.route(backend, call.method), target)

    def _by_task(self, call: Call) -> Awaitable[Fields]:
        require_extension(call)
        backend, original = self._tasks.locate(call.caller, required_text(call.params, "taskId"))
        return self._follow(call, self._catalog.route(backend, call.method), original)

    def _by_vendor_method(self, call: Call) -> Awaitable[Fields]:
        """Resolve a method that the gateway does not know."""
        backend = self._catalog.alone(call.caller, call.method)
        if backend is None:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {readable(call.method, 200)}")
        return self._follow(call, self._catalog.route(backend, call.method), "")


def _resolving_anew(resolve: Handler) -> Handler:
    """Take a call that was never sent down its new route, as it came, if its old one turns out outdated."""

    async def handle(call: Call) -> Fields:
        params, meta, tries = call.params.copy(), call.meta, 1
        while True:
            try:
                return await resolve(call)
            except RouteOutdated:
                if tries == _MOST_RESOLUTIONS:
                    raise
            if call.record.resumed:
                # The answers were about the old route, so its successor asks for itself.
                params, call.record.resumed = opening_params(params), False
            call.params, call.meta, call.on_sending, tries = params.copy(), meta, None, tries + 1

    return handle
