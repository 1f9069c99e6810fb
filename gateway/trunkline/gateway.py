"""The gateway without its fronts: the servers of a config, and the way each method takes to them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from trunkline.access.rates import Rates
from trunkline.cache.cache import Cache
from trunkline.catalog.catalog import Catalog
from trunkline.catalog.skills import SkillRoutes
from trunkline.catalog.status import ServerStatus, status_of
from trunkline.catalog.subscriptions import SubscriptionHub
from trunkline.catalog.tasks import TaskRoutes
from trunkline.catalog.translation import translating_errors
from trunkline.catalog.uris import Uris
from trunkline.config.models import Config
from trunkline.core.call import Call
from trunkline.core.caller import Caller
from trunkline.core.listing import KINDS
from trunkline.middleware.dispatch import Dispatch
from trunkline.observe.audit import Audit
from trunkline.observe.log import logger
from trunkline.observe.metrics import Metrics
from trunkline.protocol.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    RpcError,
)
from trunkline.protocol.revisions import UNCACHED
from trunkline.protocol.wire import Fields, text_of
from trunkline.providers.search import tools as search
from trunkline.upstream.instance import Instance
from trunkline.upstream.pool import InstancePool
from trunkline.upstream.runtime import Runtime, SoleClient
from trunkline.upstream.subscriptions import FAMILIES
from trunkline.util.tasks import BackgroundTasks

Handler = Callable[[Call, Caller], Awaitable[Fields]]

# How the methods begin that only the gateway itself may send to a server.
_STANDARD = (
    "tools/",
    "prompts/",
    "resources/",
    "tasks/",
    "completion/",
    "logging/",
    "subscriptions/",
    "initialize",
    "notifications/initialized",
    "notifications/cancelled",
    "notifications/progress",
    "notifications/roots/",
)


class Gateway:
    def __init__(self, config: Config, sole: SoleClient | None) -> None:
        """Starts the servers. `sole` is None behind the HTTP front. Raises `ConfigError`."""
        self.draining = False
        self.metrics = Metrics()
        self.runtime = Runtime(config, self, self.metrics, sole)
        self.cache = Cache(config, self.metrics)
        self.catalog = Catalog()
        self._rates = Rates(config)
        uris = Uris(self.catalog)
        tasks = TaskRoutes(self.catalog, uris, self.runtime.sealer)
        skills = SkillRoutes(self.catalog, uris)
        self.subscriptions = SubscriptionHub(self.catalog, uris, tasks)
        self.dispatch = Dispatch(self.runtime, self.catalog, uris, self.cache, self._rates)
        self.dispatch.audit = Audit(config.audit) if config.audit else None
        self._retiring = BackgroundTasks()
        either: dict[str, Handler] = {
            "tools/call": self.dispatch.counted,
            "prompts/get": self.dispatch.counted,
            "resources/read": self.dispatch.counted,
            "completion/complete": self.dispatch.complete,
            "tasks/get": tasks.relay,
            "tasks/cancel": tasks.relay,
            "skills/list": skills.list_all,
            "skills/get": skills.relay,
            "resources/directory/read": skills.relay,
            **{method: partial(self._list, kind) for kind, (method, _) in KINDS.items()},
        }
        self._legacy = {**either, "tasks/result": tasks.relay, "tasks/list": tasks.list_all}
        self._modern = {**either, "tasks/update": tasks.relay}
        self._adopt(config, {})

    @property
    def config(self) -> Config:
        return self.runtime.config

    def handle(self, call: Call, caller: Caller) -> Awaitable[Fields]:
        """Answer a request, or raise `RpcError`."""
        handlers = self._modern if call.client.modern else self._legacy
        return handlers.get(call.method, self._pass_on)(call, caller)

    async def _list(self, kind: str, call: Call, caller: Caller) -> Fields:
        if text_of(call.params.get("cursor")):
            raise RpcError(INVALID_PARAMS, "Invalid cursor: every list is one page. Ask without a cursor.")
        if kind == "tools" and self.config.discovery == "search" and caller.endpoint.server is None:
            hints = UNCACHED if call.client.modern else {}
            return {"tools": search.meta_tools(self.catalog, caller), **hints}
        return await self.catalog.result(caller, kind, modern=call.client.modern)

    def _alone(self, caller: Caller, method: str) -> InstancePool | None:
        """A server's own methods work where it stands alone, and nothing of it is hidden from the caller."""
        servers = self.catalog.visible(caller)
        if len(servers) != 1 or caller.endpoint.shown(servers[0].config.prefix) or caller.principal.rules:
            return None
        return None if method.casefold().startswith(_STANDARD) else servers[0]

    async def _pass_on(self, call: Call, caller: Caller) -> Fields:
        server = self._alone(caller, call.method)
        if server is None:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {call.method[:200]}")
        try:
            with translating_errors(server, lambda uri: uri):
                return await server.instance_for(caller).request(call)
        finally:
            self.cache.invalidate(server.name)

    def pass_on_notice(self, caller: Caller, method: str, params: Fields) -> None:
        """Relay a legacy client's notification that Trunkline does not know, if its server is running."""
        server = self._alone(caller, method)
        instance = server.running_for(caller) if server else None
        if instance and instance.notify(method, params):
            instance.outdate_results()

    def running_for(self, caller: Caller) -> list[Instance]:
        return [
            instance for server in self.catalog.visible(caller) if (instance := server.running_for(caller))
        ]

    def end_session(self, session: str) -> None:
        for server in self.catalog.per_session:
            server.end_session(session)

    def has_instances(self, session: str) -> bool:
        return any(server.has_session(session) for server in self.catalog.per_session)

    @property
    def ready(self) -> bool:
        """True once a list would not have to wait for any server's start."""
        templates = [server.template for server in self.catalog.servers.values() if server.template]
        starting = any(
            each.lifecycle.state == "starting" and each.lists.is_awaited("tools") for each in templates
        )
        return not self.draining and not (starting and self._is_first_config)

    def status(self) -> list[ServerStatus]:
        return [status_of(self.catalog, config) for config in self.config.servers.values()]

    def reconfigure(self, config: Config) -> None:
        """Apply a new config, or raise `ConfigError` and change nothing."""
        before, old_audit = self.config, self.dispatch.audit
        audit = old_audit if config.audit == before.audit else Audit(config.audit) if config.audit else None
        self.cache.reconfigure(config)
        self._rates.reconfigure(config)
        self.dispatch.audit = audit
        if old_audit and old_audit is not audit:
            self.runtime.closing_tasks.start(asyncio.to_thread(old_audit.close))
        old = self.catalog.servers
        same_users = config.authenticates == before.authenticates
        kept = {
            name: each for name, each in old.items() if same_users and config.servers.get(name) == each.config
        }
        self._adopt(config, kept)
        for server in kept.values():
            server.follow_limits()
        for name in old.keys() - kept.keys():
            self.cache.invalidate(name)
            self._retiring.start(old[name].close(after_calls=True))
        self.subscriptions.follow_reload()
        changed = sorted((old.keys() | self.catalog.servers.keys()) - kept.keys())
        looks = [(each.discovery, each.max_name_length, each.roles) for each in (before, config)]
        if changed or looks[0] != looks[1]:
            self.subscriptions.announce(FAMILIES)
        logger.info("Applied the new config; servers changed: %s", ", ".join(changed) or "none")

    def _adopt(self, config: Config, kept: dict[str, InstancePool]) -> None:
        self._is_first_config = config is self.runtime.config
        self.runtime.config = config
        enabled = {name: server for name, server in config.servers.items() if not server.disabled}
        servers = {
            name: kept.get(name) or InstancePool(server, self.runtime) for name, server in enabled.items()
        }
        self.catalog.replace(servers, config.max_name_length)
        self.metrics.keep(servers)
        for name, server in servers.items():
            if name not in kept:
                server.start()

    async def close(self) -> None:
        await self.subscriptions.close()
        await asyncio.gather(
            self._retiring.close(), *(server.close() for server in self.catalog.servers.values())
        )
        await self.runtime.closing_tasks.join()
        await asyncio.gather(self.cache.close(), self._rates.close())
        if self.dispatch.audit:
            self.dispatch.audit.close()
        self.runtime.reaper.close()

    # What instances report

    def listing_replaced(self) -> None:
        self.catalog.outdate()

    def list_changed(self, source: Instance, family: str) -> None:
        self.subscriptions.announce([family], source)

    def results_outdated(self, server: str) -> None:
        self.cache.invalidate(server)
