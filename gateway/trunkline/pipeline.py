"""Builds the chains of middleware, and starts each call down its own."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from trunkline.core.call import Call, Handler, Middleware, Route
from trunkline.protocol.errors import METHOD_NOT_FOUND, RpcError
from trunkline.protocol.methods import LEGACY_ONLY, MODERN_ONLY
from trunkline.protocol.wire import Fields

# A step that comes before a call has a route, and so is built once for each method.
MethodMiddleware = Callable[[str, Handler], Handler]


class Pipeline:
    """Each method's first steps, and the steps that follow on each route."""

    def __init__(self, first_steps: Sequence[MethodMiddleware], route_steps: Sequence[Middleware]) -> None:
        self._first_steps = first_steps
        self._route_steps = route_steps
        self._legacy: dict[str, Handler] = {}
        self._modern: dict[str, Handler] = {}
        self._fallback: Handler

    def serve(self, handlers: Mapping[str, Handler]) -> None:
        """Have these methods end in these handlers, in the eras that have them."""
        for method, handler in handlers.items():
            self._legacy[method] = self._entry(method, _not_in_era if method in MODERN_ONLY else handler)
            self._modern[method] = self._entry(method, _not_in_era if method in LEGACY_ONLY else handler)

    def serve_all_others(self, handler: Handler) -> None:
        self._fallback = self._entry("", handler)

    def _entry(self, method: str, handler: Handler) -> Handler:
        for step in reversed(self._first_steps):
            handler = step(method, handler)
        return handler

    def build_chain(self, route: Route) -> Handler:
        handler: Handler = route.backend.request
        for step in reversed(self._route_steps):
            handler = step(route, handler)
        return handler

    def handle(self, call: Call) -> Awaitable[Fields]:
        """Answer a call, or raise `RpcError`."""
        return (self._modern if call.client.modern else self._legacy).get(call.method, self._fallback)(call)


async def _not_in_era(call: Call) -> Fields:
    raise RpcError(METHOD_NOT_FOUND, f"Protocol {call.client.revision} has no {call.method}.")
