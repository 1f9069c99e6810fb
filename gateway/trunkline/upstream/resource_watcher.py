"""Subscribes to cached resources, since a server announces updates only to those who asked."""

import asyncio
from contextlib import suppress
from weakref import WeakKeyDictionary, ref

from msgspec import Struct

from trunkline.protocol.errors import RpcError, ServerFailure
from trunkline.protocol.wire import Fields
from trunkline.upstream.instance import Instance
from trunkline.upstream.subscriptions import RESOURCES
from trunkline.util import clock
from trunkline.util.tasks import BackgroundTasks, wait_for_all

# For each instance. A modern server is sent the whole list whenever it changes.
MOST = 256
# Seconds by which a subscription outlasts its entry, so that a resource in steady use needs only one.
_GRACE = 60
# Seconds that a read waits for the server to confirm.
_CONFIRMATION = 1


class _Lease(Struct):
    """One subscription, and the timer that ends it."""

    subscribing: asyncio.Task[None]
    end: clock.Timer


class ResourceWatcher:
    """Holds a subscription to each cached resource for as long as its entry lasts."""

    def __init__(self) -> None:
        # Weak, like the timers' references: a lease may outlast a session's instance by hours.
        self._leases: WeakKeyDictionary[Instance, dict[str, _Lease]] = WeakKeyDictionary()
        self._tasks = BackgroundTasks()

    async def follow(self, instance: Instance, uri: str, seconds: float) -> None:
        """Have the server announce updates to `uri` for at least `seconds` more, if it can."""
        listing = instance.listing
        if listing is None or not listing.server_info.offers("resources", "subscribe"):
            return
        leases = self._leases.setdefault(instance, {})
        lease = leases.get(uri)
        if lease is None and len(leases) >= MOST:
            return
        seconds += _GRACE
        if instance.config.idle:
            # A subscription keeps the server running.
            seconds = min(seconds, instance.config.idle)
        end = clock.Timer(seconds, self._end, ref(instance), uri)
        if lease is None:
            leases[uri] = lease = _Lease(self._tasks.start(_subscribe(instance, uri)), end)
            await wait_for_all([lease.subscribing], _CONFIRMATION)
        else:
            earlier, lease.end = sorted((lease.end, end), key=lambda timer: timer.when)
            earlier.cancel()

    async def close(self) -> None:
        await self._tasks.close()

    def _end(self, weak: ref[Instance], uri: str) -> None:
        if instance := weak():
            del self._leases[instance][uri]
            instance.subscriptions.remove(RESOURCES, uri, _heard)


async def _subscribe(instance: Instance, uri: str) -> None:
    with suppress(RpcError, ServerFailure):
        await instance.subscriptions.add(RESOURCES, uri, _heard)


def _heard(method: str, params: Fields) -> None:
    """Nothing is left to do: an instance outdates its results at any update, whoever subscribed."""
