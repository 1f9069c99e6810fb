"""The gateway without its fronts: the servers of a config, and the way each method takes to them."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from trunkline.access.rates import Rates
from trunkline.cache.cache import Cache
from trunkline.config.models import Config
from trunkline.observe.audit import Audit
from trunkline.observe.log import logger
from trunkline.observe.metrics import Metrics
from trunkline.protocol.call import Call
from trunkline.protocol.errors import (
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    RpcError,
)
from trunkline.protocol.revisions import UNCACHED
from trunkline.protocol.wire import Fields, text_of
from trunkline.routing.audience import Audience
from trunkline.routing.catalog import Catalog
from trunkline.routing.dispatch import Dispatch
from trunkline.routing.results import presenting_errors
from trunkline.routing.search import tools as search
from trunkline.routing.skills import SkillRoutes
from trunkline.routing.status import ServerStatus, status_of
from trunkline.routing.tasks import TaskRoutes
from trunkline.routing.uris import Uris
from trunkline.routing.viewer import Viewer
from trunkline.upstream.background import Background
from trunkline.upstream.instance import Instance
from trunkline.upstream.listing import KINDS
from trunkline.upstream.server import Server
from trunkline.upstream.site import Site, SoleClient
from trunkline.upstream.subscriptions import FAMILIES

Handler = Callable[[Call, Viewer], Awaitable[Fields]]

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


class Router:
    def __init__(self, config: Config, sole: SoleClient | None) -> None:
        """Starts the servers. `sole` is None behind the HTTP front. Raises `ConfigError`."""
        self.draining = False
        self.metrics = Metrics()
        self.site = Site(config, self, self.metrics, sole)
        self.cache = Cache(config, self.metrics)
        self.catalog = Catalog()
        self._rates = Rates(config)
        uris = Uris(self.catalog)
        tasks = TaskRoutes(self.catalog, uris, self.site.sealer)
        skills = SkillRoutes(self.catalog, uris)
        self.audience = Audience(self.catalog, uris, tasks)
        self.dispatch = Dispatch(self.site, self.catalog, uris, self.cache, self._rates)
        self.dispatch.audit = Audit(config.audit) if config.audit else None
        self._retiring = Background()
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
        return self.site.config

    def handle(self, call: Call, viewer: Viewer) -> Awaitable[Fields]:
        """Answer a request, or raise `RpcError`."""
        handlers = self._modern if call.client.modern else self._legacy
        return handlers.get(call.method, self._pass_on)(call, viewer)

    async def _list(self, kind: str, call: Call, viewer: Viewer) -> Fields:
        if text_of(call.params.get("cursor")):
            raise RpcError(INVALID_PARAMS, "Invalid cursor: every list is one page. Ask without a cursor.")
        if kind == "tools" and self.config.discovery == "search" and viewer.only is None:
            hints = UNCACHED if call.client.modern else {}
            return {"tools": search.stand_ins(self.catalog, viewer), **hints}
        return await self.catalog.result(viewer, kind, modern=call.client.modern)

    def _alone(self, viewer: Viewer, method: str) -> Server | None:
        """A server's own methods work where it stands alone, and nothing of it is hidden from the caller."""
        servers = self.catalog.visible(viewer)
        if len(servers) != 1 or viewer.prefix(servers[0]) or viewer.principal.rules:
            return None
        return None if method.casefold().startswith(_STANDARD) else servers[0]

    async def _pass_on(self, call: Call, viewer: Viewer) -> Fields:
        server = self._alone(viewer, call.method)
        if server is None:
            raise RpcError(METHOD_NOT_FOUND, f"Method not found: {call.method[:200]}")
        try:
            with presenting_errors(server, lambda uri: uri):
                return await server.instance_for(viewer).request(call)
        finally:
            self.cache.invalidate(server.name)

    def pass_on_notice(self, viewer: Viewer, method: str, params: Fields) -> None:
        """Relay a legacy client's notification that Trunkline does not know, if its server is running."""
        server = self._alone(viewer, method)
        instance = server.running_for(viewer) if server else None
        if instance and instance.notify(method, params):
            instance.outdate_results()

    def running_for(self, viewer: Viewer) -> list[Instance]:
        return [
            instance for server in self.catalog.visible(viewer) if (instance := server.running_for(viewer))
        ]

    def end_session(self, session: str) -> None:
        for server in self.catalog.per_session:
            server.end_session(session)

    def has_instances(self, session: str) -> bool:
        return any(server.has_session(session) for server in self.catalog.per_session)

    @property
    def ready(self) -> bool:
        """True once a list would not have to wait for any server's start."""
        models = [server.model for server in self.catalog.servers.values() if server.model]
        starting = any(
            each.supervisor.state == "starting" and each.lists.is_awaited("tools") for each in models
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
            self.site.leavers.start(asyncio.to_thread(old_audit.close))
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
        self.audience.follow_reload()
        changed = sorted((old.keys() | self.catalog.servers.keys()) - kept.keys())
        looks = [(each.discovery, each.max_name_length, each.roles) for each in (before, config)]
        if changed or looks[0] != looks[1]:
            self.audience.announce(FAMILIES)
        logger.info("Applied the new config; servers changed: %s", ", ".join(changed) or "none")

    def _adopt(self, config: Config, kept: dict[str, Server]) -> None:
        self._is_first_config = config is self.site.config
        self.site.config = config
        enabled = {name: server for name, server in config.servers.items() if not server.disabled}
        servers = {name: kept.get(name) or Server(server, self.site) for name, server in enabled.items()}
        self.catalog.replace(servers, config.max_name_length)
        self.metrics.keep(servers)
        for name, server in servers.items():
            if name not in kept:
                server.start()

    async def close(self) -> None:
        await self.audience.close()
        await asyncio.gather(
            self._retiring.close(), *(server.close() for server in self.catalog.servers.values())
        )
        await self.site.leavers.join()
        await asyncio.gather(self.cache.close(), self._rates.close())
        if self.dispatch.audit:
            self.dispatch.audit.close()
        self.site.reaper.close()

    # What instances report

    def listing_replaced(self) -> None:
        self.catalog.outdate()

    def list_changed(self, source: Instance, family: str) -> None:
        self.audience.announce([family], source)

    def results_outdated(self, server: str) -> None:
        self.cache.invalidate(server)
