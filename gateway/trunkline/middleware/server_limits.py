"""Holds the calls that reach a server to its `rate` and `maxConcurrent`. A cache hit never gets here."""

import asyncio
from typing import TYPE_CHECKING

from trunkline.config.models import ServerConfig
from trunkline.config.rates import parse_rate
from trunkline.core.call import Call, Handler, Route
from trunkline.protocol.errors import TurnMissed
from trunkline.protocol.wire import Fields
from trunkline.upstream.runtime import Runtime
from trunkline.util import clock

if TYPE_CHECKING:
    from trunkline.access.server_places import ServerPlaces
    from trunkline.access.server_quota import ServerQuota


class ServerLimits:
    """The servers' counts, which outlast reloads."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._quotas: dict[str, ServerQuota] = {}
        self._places: dict[str, ServerPlaces] = {}

    def limit_server(self, route: Route, forward: Handler) -> Handler:
        config = route.config
        # A task has been paid for, and its result must stay within reach.
        if route.method.startswith("tasks/"):
            return forward
        quota = self._quota(config) if config.rate else None
        places = self._places_of(config, config.max_concurrent) if config.max_concurrent else None
        if quota is None and places is None:
            return forward

        async def handle(call: Call) -> Fields:
            user, is_answered = call.client.party, False
            if places and not places.try_enter(user):
                if quota:
                    quota.refuse_if_spent()
                await self._wait(places, call, config)
            try:
                if quota and not quota.try_take(call):
                    await quota.take(call)
                result = await forward(call)
                is_answered = True
                return result
            finally:
                if quota:
                    quota.end(call, is_answered=is_answered)
                if places:
                    places.leave(user)

        return handle

    async def _wait(self, places: "ServerPlaces", call: Call, config: ServerConfig) -> None:
        timeout = config.timeout or self._runtime.client_profile.default_timeout
        call.record.queued_as = call.client.party
        try:
            async with clock.timeout(timeout):
                await places.enter(call.client.party)
        except TimeoutError:
            raise TurnMissed(
                f"it timed out after {timeout:g} s (`timeout`), waiting for a place (`maxConcurrent`)"
            ) from None
        finally:
            call.record.queued_as = None

    def _quota(self, config: ServerConfig) -> "ServerQuota":
        from trunkline.access.server_quota import ServerQuota
        from trunkline.core.store.store import lasting_name

        limit, period = parse_rate(config.rate or "")
        if (key := f"rate/{lasting_name(config)}/{period:g}") not in self._quotas:
            self._quotas[key] = ServerQuota(self._runtime.store, key, config.name, period)
        self._quotas[key].set_limit(limit)
        return self._quotas[key]

    def _places_of(self, config: ServerConfig, limit: int) -> "ServerPlaces":
        from trunkline.access.server_places import ServerPlaces
        from trunkline.core.store.store import lasting_name

        if (key := f"places/{lasting_name(config)}") not in self._places:
            self._places[key] = ServerPlaces(self._runtime.store, key, limit)
        self._places[key].limit = limit
        return self._places[key]

    async def close(self) -> None:
        await asyncio.gather(
            *(quota.close() for quota in self._quotas.values()),
            *(places.close() for places in self._places.values()),
        )
