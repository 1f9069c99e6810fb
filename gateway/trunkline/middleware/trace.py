"""The two steps that make OpenTelemetry spans. Both are absent unless `OTEL_` variables ask for spans."""

from trunkline.core.call import Handler, Route
from trunkline.observe.tracing import start_tracing, stop_tracing
from trunkline.version import __version__


class Tracing:
    """Traces each request as its server, and each call to a backend as that backend's client."""

    def __init__(self) -> None:
        self._provider = start_tracing()
        self._tracer = self._provider.get_tracer("trunkline", __version__) if self._provider else None
        self.is_on = self._provider is not None

    def trace_request(self, method: str, forward: Handler) -> Handler:
        if self._tracer is None:
            return forward
        from trunkline.observe.spans import with_server_span

        return with_server_span(self._tracer, method, forward)

    def trace_backend(self, route: Route, forward: Handler) -> Handler:
        if self._tracer is None or route.backend.delegates:
            return forward
        from trunkline.observe.spans import with_client_span

        return with_client_span(self._tracer, route, forward)

    async def close(self) -> None:
        if self._provider is not None:
            await stop_tracing(self._provider)
