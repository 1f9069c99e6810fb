"""An MCP server as a backend: each caller's request goes to their instance of it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

import anyio

from trunkline.config.models import ServerConfig
from trunkline.core.call import Backend, Call
from trunkline.core.caller import Caller
from trunkline.core.listing import BackendStatus, Freshness, Listing
from trunkline.protocol.errors import LimitReached, NotDelivered, SessionRequired
from trunkline.protocol.wire import Fields, text_of
from trunkline.upstream.instance import Instance
from trunkline.upstream.instance_key import LAUNCH_KEYS
from trunkline.upstream.lifecycle import State
from trunkline.upstream.oauth.source import TokenSource
from trunkline.upstream.pool import InstancePool
from trunkline.upstream.resource_watcher import ResourceWatcher
from trunkline.upstream.runtime import Runtime

# These decide what a server is told, or whom it serves, only where there are many clients.
_SHARING_KEYS = ("scope", "roots")
_TASK_METHODS = frozenset(("tasks/get", "tasks/result", "tasks/update", "tasks/cancel"))
# A server that works is in the best state that any of its instances is in.
_BEST_FIRST = (State.READY, State.STARTING, State.STOPPED)


class McpBackend(Backend):
    """A server of the config that is reached by stdio or HTTP."""

    def __init__(
        self, config: ServerConfig, runtime: Runtime, account_of: Callable[[str], TokenSource] | None = None
    ) -> None:
        super().__init__(config)
        self.pool = InstancePool(config, runtime, account_of)
        self.header_names = self.pool.header_names
        self.names_caller = self.pool.is_personal
        self.per_session = self.pool.per_session
        self._runtime = runtime
        self._has_users = runtime.has_users
        self._is_replaced = False
        self._protected = runtime.protected_things.for_all if config.sandbox else frozenset()
        self._watcher = ResourceWatcher()

    def listing(self, caller: Caller) -> Listing | None:
        instance = self.pool.shown_to(caller)
        return instance.listing if instance else self.pool.listing_for_refused(caller)

    def request(self, call: Call) -> Awaitable[Fields]:
        if call.method in _TASK_METHODS and (
            holder := self.task_holder(call.caller, call.target, call.record.name)
        ):
            return holder.request(call)
        if "requestState" in call.params:
            for instance in self.pool.working_for(call.caller):
                if instance.sender.open_rounds.find(call, text_of(call.params["requestState"])):
                    return instance.request(call)
        return self.pool.instance_for(call.caller).request(call)

    def task_holder(self, caller: Caller, original: str, exposed: str) -> Instance | None:
        """Return the running instance that started a task, though new calls may go to another by now."""
        for instance in self.pool.working_for(caller):
            if instance.lifecycle.connection and instance.tasks.issued(original, exposed, caller.user):
                return instance
        return None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self.pool.running():
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True):
                    await self._watcher.close()

    def reconfigure(self, config: ServerConfig) -> bool:
        noticed = LAUNCH_KEYS if self._runtime.client_profile.single else (*LAUNCH_KEYS, *_SHARING_KEYS)
        self._is_replaced = self._has_users != self._runtime.has_users or any(
            getattr(config, key) != getattr(self.config, key) for key in noticed
        )
        if config.sandbox:
            # A running process cannot be told of a new secret file or of new folders of users.
            protected = self._runtime.protected_things.for_all
            self._is_replaced |= not protected <= self._protected
            self._protected = protected
        if not self._is_replaced:
            self._adopt(config)
            self.pool.reconfigure(config)
        return not self._is_replaced

    async def drained(self) -> None:
        if self._is_replaced:
            self.pool.hand_over()
        await self.pool.drained()

    def restart(self) -> None:
        self.pool.restart()
        self._runtime.events.results_outdated(self.name)

    def expect(self, caller: Caller, kind: str, *, missed: bool = False) -> Awaitable[None] | None:
        if self.pool.is_personal:
            try:
                self.pool.instance_for(caller)
            except LimitReached:
                return self.pool.preview(caller)
            except (NotDelivered, SessionRequired):
                pass
        if (instance := self.pool.shown_to(caller)) is None:
            return None
        if instance.has_untried_login:
            return instance.try_login(kind)
        instance.lists.recheck(kind, missed=missed)
        return instance.lists.settled(kind) if instance.lists.is_awaited(kind, missed=missed) else None

    def announced_change(self, caller: Caller) -> Awaitable[None] | None:
        instance = self.pool.running_for(caller)
        is_read = instance and instance.lists.is_confirmed and instance.lists.is_awaited("tools")
        return instance.lists.settled("tools") if instance and is_read else None

    async def await_listing(self, caller: Caller, kind: str) -> None:
        instance = self.pool.shown_to(caller) or self.pool.instance_for(caller)
        if instance.listing is None or instance.lifecycle.is_starting:
            await instance.lifecycle.ready(instance.timeout)
        if instance.listing is None or kind not in instance.listing.items:
            await instance.lists.read(kind)
            if problem := instance.lists.problems.get(kind):
                raise NotDelivered(problem)
        elif not instance.lists.is_confirmed:
            await instance.lists.read(kind)

    def renew_listing(self, caller: Caller) -> None:
        if (instance := self.pool.shown_to(caller)) and instance.lifecycle.state is State.STOPPED:
            instance.start(only_to_list=True)

    def listed(self, caller: Caller, kind: str) -> Freshness:
        if (instance := self.pool.shown_to(caller)) is None:
            return Freshness()
        instance.lists.shown(kind)
        is_public = kind in instance.lists.public and instance is self.pool.shared
        return Freshness(instance.lists.expires.get(kind, 0), is_public)

    def is_up(self, caller: Caller) -> bool:
        instance = self.pool.shown_to(caller)
        return instance is not None and instance.lifecycle.state is State.READY

    def failure_for(self, caller: Caller) -> str | None:
        instance = self.pool.running_for(caller) or self.pool.template
        return instance.lifecycle.error_for_callers if instance else None

    @property
    def is_starting(self) -> bool:
        """Whether a list would wait for its start."""
        template = self.pool.template
        return bool(template and template.lifecycle.is_starting and template.lists.is_awaited("tools"))

    def may_ask(self, caller: Caller) -> bool:
        instance = self.pool.running_for(caller)
        connection = instance.lifecycle.connection if instance else None
        return not (connection and connection.modern)

    def cache_key(self, caller: Caller) -> str:
        return self.pool.instance_for(caller).key

    async def watch(self, caller: Caller, uri: str, seconds: float) -> None:
        with suppress(NotDelivered):
            await self._watcher.follow(self.pool.instance_for(caller), uri, seconds)

    def end_session(self, session: str) -> None:
        self.pool.end_session(session)

    def end_user(self, user: str) -> None:
        self.pool.end_user(user)

    def status(self) -> BackendStatus:
        instances, failure = list(self.pool.instances()), self.pool.health()
        states = [
            State.STARTING if each.lifecycle.is_starting else each.lifecycle.state for each in instances
        ]
        state: str = next((state for state in _BEST_FIRST if state in states), State.STOPPED)
        if failure:
            state = State.BACKOFF if State.BACKOFF in states else "failing"
        failures = filter(None, (each.lifecycle.last_failure for each in instances))
        last = failure or max(failures, key=lambda each: each.time, default=None)
        return BackendStatus(
            str(state),
            "\n".join([last.cause, *last.output]) if last else None,
            sum(state in (State.READY, State.STARTING) for state in states),
            next((instance.listing for instance in instances if instance.listing), None),
            failure,
        )
