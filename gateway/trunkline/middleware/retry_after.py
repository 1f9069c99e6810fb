"""Leaves an instance alone for as long as its `Retry-After` asks. Its calls fail at once until then."""

import math
from weakref import WeakKeyDictionary

from trunkline.core.call import Backend, Call, Handler, Route
from trunkline.protocol.errors import NotDelivered, RpcError, ServerFailure
from trunkline.protocol.wire import Fields
from trunkline.upstream.transports.http.failures import pause_asked_by
from trunkline.util import clock


class Pauses:
    """Until when each instance wants no calls."""

    def __init__(self) -> None:
        self._until: WeakKeyDictionary[Backend, dict[str, float]] = WeakKeyDictionary()

    def obey_retry_after(self, route: Route, forward: Handler) -> Handler:
        backend = route.backend
        if backend.delegates or (route.config.transport == "stdio" and not route.config.url):
            return forward
        paused = self._until.setdefault(backend, {})

        async def handle(call: Call) -> Fields:
            if paused:
                _refuse_if_paused(paused, backend.cache_key(call.caller))
            try:
                return await forward(call)
            except (ServerFailure, RpcError) as error:
                if seconds := pause_asked_by(error):
                    instance, until = backend.cache_key(call.caller), clock.elapsed() + seconds
                    paused[instance] = max(until, paused.get(instance, until))
                raise

        return handle


def _refuse_if_paused(paused: dict[str, float], instance: str) -> None:
    now = clock.elapsed()
    if (left := paused.get(instance, now) - now) > 0:
        raise NotDelivered(f"it has asked for a pause (Retry-After); retry in {math.ceil(left)} s")
    paused.pop(instance, None)
    if paused and paused[oldest := next(iter(paused))] <= now:
        del paused[oldest]
