"""An MCP server as a backend: each caller's request goes to their instance of it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress

import anyio

from trunkline.config.models import ServerConfig
from trunkline.core.call import Backend, Call
from trunkline.core.caller import Caller
from trunkline.core.listing import BackendStatus, Freshness, Listing
from trunkline.protocol.errors import LimitReached, NotDelivered, SessionRequired
from trunkline.protocol.wire import Fields
from trunkline.upstream.pool import InstancePool
from trunkline.upstream.resource_watcher import ResourceWatcher
from trunkline.upstream.runtime import Runtime

# A server is in the best state that any of its instances is in.
_BEST_FIRST = ("ready", "starting", "backoff", "stopped")


class McpBackend(Backend):
    """A server of the config that is reached by stdio or HTTP."""

    def __init__(self, config: ServerConfig, runtime: Runtime) -> None:
        super().__init__(config)
        self.pool = InstancePool(config, runtime)
        self.header_names = self.pool.header_names
        self.names_caller = self.pool.is_personal
        self.per_session = self.pool.per_session
        self._runtime = runtime
        self._has_users = runtime.has_users
        self._watcher = ResourceWatcher()

    def listing(self, caller: Caller) -> Listing | None:
        instance = self.pool.shown_to(caller)
        return instance.listing if instance else None

    def request(self, call: Call) -> Awaitable[Fields]:
        return self.pool.instance_for(call.caller).request(call)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.pool.start()
        try:
            yield
        finally:
            with anyio.CancelScope(shield=True):
                await self._watcher.close()
                await self.pool.close()

    def reconfigure(self, config: ServerConfig) -> bool:
        if config != self.config or self._has_users != self._runtime.has_users:
            return False
        self.pool.follow_limits()
        return True

    async def drained(self) -> None:
        while any(instance.calls for instance in self.pool.instances()):
            await asyncio.sleep(0.05)

    def expect(self, caller: Caller, kind: str, *, missed: bool = False) -> Awaitable[None] | None:
        if self.pool.is_personal:
            with suppress(NotDelivered, LimitReached, SessionRequired):
                self.pool.instance_for(caller)
        if (instance := self.pool.shown_to(caller)) is None:
            return None
        instance.lists.recheck(kind, missed=missed)
        return instance.lists.settled(kind) if instance.lists.is_awaited(kind) else None

    async def await_listing(self, caller: Caller, kind: str) -> None:
        instance = self.pool.shown_to(caller) or self.pool.instance_for(caller)
        if instance.listing is None or instance.lifecycle.state == "starting":
            await instance.lifecycle.ready(instance.timeout)
        if instance.listing is None or kind not in instance.listing.items:
            await instance.lists.read(kind)
            if problem := instance.lists.problems.get(kind):
                raise NotDelivered(problem)

    def listed(self, caller: Caller, kind: str) -> Freshness:
        if (instance := self.pool.shown_to(caller)) is None:
            return Freshness()
        instance.lists.shown(kind)
        is_public = kind in instance.lists.public and instance is self.pool.shared
        return Freshness(instance.lists.expires.get(kind, 0), is_public)

    def is_up(self, caller: Caller) -> bool:
        instance = self.pool.shown_to(caller)
        return instance is not None and instance.lifecycle.state == "ready"

    @property
    def is_starting(self) -> bool:
        """Whether a list would wait for its start."""
        template = self.pool.template
        return bool(
            template and template.lifecycle.state == "starting" and template.lists.is_awaited("tools")
        )

    def may_ask(self, caller: Caller) -> bool:
        instance = self.pool.running_for(caller)
        connection = instance.lifecycle.connection if instance else None
        return not (connection and connection.modern)

    def cache_key(self, caller: Caller) -> str:
        return self.pool.instance_for(caller).key

    async def watch(self, caller: Caller, uri: str, seconds: float) -> None:
        await self._watcher.follow(self.pool.instance_for(caller), uri, seconds)

    def end_session(self, session: str) -> None:
        self.pool.end_session(session)

    def status(self) -> BackendStatus:
        instances = list(self.pool.instances())
        states = [instance.lifecycle.state for instance in instances]
        return BackendStatus(
            min(states, key=_BEST_FIRST.index, default="stopped"),
            next(filter(None, (each.lifecycle.last_error for each in instances)), None),
            sum(state in ("ready", "starting") for state in states),
            next((instance.listing for instance in instances if instance.listing), None),
        )
