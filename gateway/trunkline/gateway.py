"""The gateway without its fronts: the order of its middleware, its backends, and their lifetime."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import anyio
from anyio.abc import TaskStatus

from trunkline.access.rates import Rates
from trunkline.cache.cache import Cache
from trunkline.catalog.catalog import Catalog
from trunkline.catalog.instructions import with_instructions
from trunkline.catalog.lists import list_handlers
from trunkline.catalog.status import ServerStatus, status_in_turns, status_of
from trunkline.catalog.subscriptions import SubscriptionHub
from trunkline.catalog.tasks import TaskRoutes
from trunkline.catalog.uris import Uris
from trunkline.config.load import config_from, load_config
from trunkline.config.models import Config, ServerConfig
from trunkline.core.call import Backend, Client, Handler, Middleware, Route
from trunkline.core.caller import Caller
from trunkline.core.listing import Failure, Listing
from trunkline.middleware.arguments import check_arguments
from trunkline.middleware.cache import use_cache
from trunkline.middleware.caller_limits import limit_caller
from trunkline.middleware.confirm import confirm
from trunkline.middleware.indirect import check_indirect_call
from trunkline.middleware.mirror_headers import check_mirrored_headers
from trunkline.middleware.observe import Observer
from trunkline.middleware.pin import check_pin
from trunkline.middleware.redact import redact
from trunkline.middleware.resolve import Resolver
from trunkline.middleware.retry_after import Pauses
from trunkline.middleware.server_limits import ServerLimits
from trunkline.middleware.suspend import SuspendedCalls
from trunkline.middleware.trace import Tracing
from trunkline.middleware.translate import translate
from trunkline.observe.audit import Audit
from trunkline.observe.log import logger
from trunkline.observe.metrics import Metrics
from trunkline.pipeline import Pipeline
from trunkline.providers.kinds import Provided, adapter_for, create_backend, create_discovery
from trunkline.upstream.client_profile import ClientProfile
from trunkline.upstream.runtime import Runtime
from trunkline.upstream.subscriptions import FAMILIES
from trunkline.util import clock
from trunkline.util.tasks import first_of

if TYPE_CHECKING:
    from trunkline.access.authenticator import Authenticator
    from trunkline.catalog.changes.watch import ToolWatch
    from trunkline.session import ClientSession


class Gateway:
    """Many servers as one. It serves inside `async with`, to fronts or to sessions from `connect`."""

    def __init__(
        self,
        config: Config | Mapping[str, Any],
        *,
        middleware: Iterable[Middleware] = (),
        backends: Mapping[str, Provided] = {},
        client_profile: ClientProfile | None = None,
    ) -> None:
        """`config` has the form of a config file. Raises `ConfigError`."""
        config = config if isinstance(config, Config) else config_from(config, provided=backends)
        self._middleware = list(middleware)
        self._provided = dict(backends)
        self._plugins = self._load_plugins(config)
        self.metrics = Metrics()
        self.runtime = Runtime(config, self, self.metrics, client_profile or ClientProfile(), adapter_for)
        self.catalog = Catalog(self.runtime.turns, lambda: self._watch)
        self.quotas = self.runtime.quotas
        self.observer = Observer(self.metrics)
        self.quotas.total.elsewhere = lambda: self.observer.audit.waiting if self.observer.audit else 0
        self.suspended = SuspendedCalls(self.runtime.sealer, lambda: self.config.limits, self.quotas)
        self._server_limits = ServerLimits(self.runtime)
        self.uris = Uris(self.catalog)
        self._tasks = TaskRoutes(self.catalog, self.runtime.sealer)
        self.subscriptions = SubscriptionHub(self.catalog, self.uris, self._tasks, self.quotas)
        self._stop_events: dict[Backend, asyncio.Event] = {}
        self._has_been_ready = self._draining = False
        # Set by the HTTP front, so that the console finds it on any address.
        self.authenticator: Authenticator | None = None
        # Why the config file, as it is now, is not what runs.
        self.config_problem: Failure | None = None
        # Lasts while the gateway serves. It fails if any of the gateway's long-lived tasks does.
        self.running: asyncio.Task[None] | None = None

    @classmethod
    def from_file(
        cls,
        path: str | os.PathLike[str],
        *,
        middleware: Iterable[Middleware] = (),
        backends: Mapping[str, Provided] = {},
    ) -> Self:
        config = load_config(os.fspath(path), provided=backends)
        return cls(config, middleware=middleware, backends=backends)

    @property
    def config(self) -> Config:
        return self.runtime.config

    def _build_pipeline(self) -> None:
        """The way of a call. Each step is absent from the chains of the routes that do not use it."""
        self.pipeline = Pipeline(
            [
                self.observer.observe,
                self._tracing.trace_request,
                partial(limit_caller, self.quotas, self._rates),
            ],
            # Here a call is resolved to its route. Lists, handshakes and subscriptions are answered instead.
            [
                partial(check_pin, self.catalog),
                check_mirrored_headers,
                self.suspended.suspend,
                self._require_account,
                lambda route, forward: self._plugins(route, forward),
                partial(check_indirect_call, lambda: self.config),
                partial(check_arguments, self.runtime),
                partial(confirm, self.runtime.turns),
                partial(translate, self.uris),
                partial(use_cache, self.cache),
                partial(redact, self.runtime.turns),
                self._server_limits.limit_server,
                Pauses().obey_retry_after,
                self._tracing.trace_backend,
            ],
        )
        resolver = Resolver(self.catalog, self.uris, self._tasks, self.suspended, self.pipeline.build_chain)
        handlers = resolver.handlers | list_handlers(self.catalog, self.uris, self._tasks)
        self.pipeline.serve(with_instructions(self.catalog, handlers))
        self.pipeline.serve_all_others(resolver.vendor_method)
        self._call_tool = resolver.handlers["tools/call"]

    def _require_account(self, route: Route, forward: Handler) -> Handler:
        if not route.config.has_accounts:
            return forward
        from trunkline.middleware.accounts import require_account

        return require_account(route, forward)

    def _load_plugins(self, config: Config) -> Middleware:
        if not config.plugins and not self._middleware:
            return lambda route, forward: forward
        from trunkline.middleware.plugins import checked_plugin, load_plugins, run_plugins

        given = [checked_plugin(each, f"middleware: {each!r}") for each in self._middleware]
        return partial(run_plugins, [*load_plugins(config), *given])

    def connect(
        self,
        *,
        user: str | None = None,
        roles: Sequence[str] = (),
        headers: Mapping[str, str] = {},
        answer: Callable[[str, dict[str, Any]], Any] | None = None,
        on_notification: Callable[[str, dict[str, Any]], object] | None = None,
    ) -> AbstractAsyncContextManager["ClientSession"]:
        """Open a session in this process. With a `user`, `roles` decide what it may use."""
        from trunkline.session import caller_for, open_session

        if self.running is None or self.running.done():
            raise RuntimeError("The gateway is not running. Connect inside `async with gateway:`.")
        caller = caller_for(self.config, user, roles, headers)
        return open_session(self.pipeline, self.catalog, self.subscriptions, caller, answer, on_notification)

    # Lifetime

    async def __aenter__(self) -> Self:
        """Start the servers, without waiting for them. Raises `ConfigError`."""
        if self.running is not None:
            raise RuntimeError("A gateway runs once. Make a new one.")
        self._closing = asyncio.Event()
        started = asyncio.get_running_loop().create_future()
        # A task of its own keeps the gateway's task group from wrapping the errors of the caller's block.
        self.running = asyncio.create_task(self._run(started), name="gateway")
        clock.notice_pauses_during(self.running)
        try:
            await asyncio.wait([started, self.running], return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not started.done():
                await self.__aexit__()
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self.running is not None
        self._draining = True
        self._closing.set()
        with anyio.CancelScope(shield=True):
            await asyncio.shield(self.running)

    async def _run(self, started: asyncio.Future[None]) -> None:
        config = self.config
        self.cache = Cache(config, self.metrics, has_siblings=self.runtime.client_profile.single)
        self._rates = Rates(config)
        self._tracing = Tracing()
        self.is_traced = self._tracing.is_on
        try:
            self.observer.audit = Audit(config.audit) if config.audit else None
            await self._require_store(config)
            self._build_pipeline()
            backends = self._backends_for(config, {})
            async with anyio.create_task_group() as self.task_group:
                await self._adopt(config, backends)
                started.set_result(None)
                await self._closing.wait()
                self.suspended.drop_all()
                await self.subscriptions.close()
                for stop in list(self._stop_events.values()):
                    stop.set()
        finally:
            await self._server_limits.close()
            if "_watch" in vars(self):
                await self._watch.close()
            await asyncio.gather(
                self.cache.close(), self._rates.close(), self._tracing.close(), self.runtime.close_store()
            )
            if self.observer.audit:
                await asyncio.to_thread(self.observer.audit.close)
            await asyncio.to_thread(self.runtime.reaper.close)

    async def _require_store(self, config: Config) -> None:
        """Pins and quotas must not be lost. In an outage of the store they hold calls back."""
        if any((each.pin or each.rate) and not each.disabled for each in config.servers.values()):
            from trunkline.core.store.database import StoreUnavailable

            try:
                await self.runtime.store.require()
            except StoreUnavailable as error:
                logger.warning("%s Until that is mended, servers with `pin` or `rate` take no calls.", error)

    async def _run_backend(
        self, backend: Backend, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED
    ) -> None:
        stop = self._stop_events[backend] = asyncio.Event()
        try:
            async with backend.running():
                task_status.started()
                await stop.wait()
        finally:
            del self._stop_events[backend]

    async def _retire(self, backend: Backend) -> None:
        """Stop a backend that has left the config, once its calls, tasks and questions are done."""
        stop = self._stop_events[backend]
        await first_of(backend.drained(), stop.wait())
        stop.set()
        self.catalog.forget_retired(backend)

    def run_while_serving(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run work that is cancelled when the gateway closes."""
        self.task_group.start_soon(lambda: first_of(work(), self._closing.wait()))

    def begin_drain(self) -> None:
        self._draining = True

    @property
    def ready(self) -> bool:
        """True once a list would not have to wait for any server's first start."""
        self._has_been_ready = self._has_been_ready or not any(
            backend.is_starting for backend in self.catalog.mcp_servers
        )
        return self._has_been_ready and not self._draining

    def status(self) -> list[ServerStatus]:
        return [status_of(self.catalog, config) for config in self.config.servers.values()]

    async def status_in_turns(self) -> list[ServerStatus]:
        return [await status_in_turns(self.catalog, config) for config in self.config.servers.values()]

    def changes_to_approve(self) -> Mapping[str, int]:
        return self._watch.waiting() if "_watch" in vars(self) else {}

    def introduce(self, client: Client) -> None:
        """Take note of what a client declares, and tell the servers if it is the only one."""
        if self.runtime.client_profile.introduce(client):
            for backend in self.catalog.mcp_servers:
                backend.pool.follow_client()

    def end_user(self, user: str) -> None:
        """End the instances, suspended calls and cached results of a user who has lost their access."""
        self.suspended.drop_all(user)
        for name, server in self.config.servers.items():
            # The name may go to someone else. An account's entries end with its connection.
            if server.scope != "shared" and not server.has_accounts:
                self.cache.invalidate(name)
        for backend in (*self.catalog.all_backends, *self.catalog.retired):
            backend.end_user(user)

    # Reloading

    async def reconfigure(self, config: Config) -> None:
        """Apply a new config, or raise `ConfigError` and change nothing."""
        before, old_audit, old = self.config, self.observer.audit, self.catalog.backends
        plugins = self._load_plugins(config)
        await self._require_store(config)
        audit = old_audit if config.audit == before.audit else Audit(config.audit) if config.audit else None
        self.cache.reconfigure(config)
        self._rates.reconfigure(config)
        self.quotas.reconfigure(config.limits)
        self._plugins, self.observer.audit, self._has_been_ready = plugins, audit, True
        if old_audit and old_audit is not audit:
            self.task_group.start_soon(asyncio.to_thread, old_audit.close)
        self.runtime.config = config
        await self._adopt(config, self._backends_for(config, old))
        changed = sorted(
            name
            for name in old.keys() | self.catalog.backends.keys()
            if old.get(name) is not self.catalog.backends.get(name)
            or before.servers.get(name) != config.servers.get(name)
        )
        for name in changed:
            self.cache.invalidate(name)
        self.subscriptions.move_subscriptions()
        looks = [
            (each.discovery, each.always_list, each.max_name_length, each.roles, each.toolsets)
            for each in (before, config)
        ]
        if changed or looks[0] != looks[1]:
            self.subscriptions.announce(FAMILIES)
        logger.info("Applied the new config; servers changed: %s", ", ".join(changed) or "none")

    def note_config_problem(self, cause: str | None) -> None:
        if cause != (self.config_problem and self.config_problem.cause):
            self.config_problem = Failure(cause, clock.wall()) if cause else None

    def _backends_for(self, config: Config, old: Mapping[str, Backend]) -> dict[str, Backend]:
        def backend_for(server: ServerConfig) -> Backend:
            if server.name in old and old[server.name].reconfigure(server):
                return old[server.name]
            return create_backend(server, self.runtime, self._provided.get(server.name))

        return {name: backend_for(server) for name, server in config.servers.items() if not server.disabled}

    async def _adopt(self, config: Config, backends: dict[str, Backend]) -> None:
        discovery = create_discovery(self.runtime, self.catalog, self._call_tool, self.pipeline.handle)
        wanted, running = [*backends.values(), *discovery.values()], self.catalog.all_backends
        for backend in wanted:
            if backend not in self._stop_events:
                await self.task_group.start(self._run_backend, backend)
        self.catalog.replace(config, backends, discovery)
        self.metrics.keep(backends)
        for backend in running:
            if backend not in wanted:
                self.task_group.start_soon(self._retire, backend)

    # What backends report

    def listing_replaced(self) -> None:
        self.catalog.outdate()

    def tools_listed(self, server: str, owner: Caller, before: Listing | None, after: Listing) -> None:
        backend = self.catalog.backends.get(server)
        if backend and (backend.config.pin or (before and "tools" in before.items)):
            self._watch.listed(backend, owner, before, after)

    @cached_property
    def _watch(self) -> "ToolWatch":
        from trunkline.catalog.changes.watch import ToolWatch

        return ToolWatch(self.runtime, self.observer.tool_changed)

    def list_changed(
        self, server: str, family: str, concerns: Callable[[Caller], bool], user: str | None = None
    ) -> None:
        self.subscriptions.announce([family], lambda caller: caller.sees(server) and concerns(caller), user)

    def account_changed(self, user: str, server: str, action: str, outcome: str) -> None:
        if audit := self.observer.audit:
            audit.record(user, f"account/{action}", server, server, outcome, 0, False)

    def instance_retired(self, user: str | None) -> None:
        self.subscriptions.move_subscriptions(user)

    def results_outdated(self, server: str) -> None:
        self.cache.invalidate(server)
