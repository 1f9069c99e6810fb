"""One running copy of a server. Calls go in and results come out; which era it speaks ends here."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from trunkline.config.models import ServerConfig
from trunkline.core.call import Call, Client
from trunkline.core.caller import Caller
from trunkline.core.listing import Listing
from trunkline.protocol import envelope, revisions
from trunkline.protocol.errors import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    URL_ELICITATION_REQUIRED,
    NotDelivered,
    RpcError,
    ServerFailure,
    let_go,
)
from trunkline.protocol.headers import Mirrors, find_mirrors, mirror
from trunkline.protocol.names import tag_of
from trunkline.protocol.questions import (
    USUAL_OFFER,
    gives_roots,
    missing_capability,
    needs_input,
)
from trunkline.protocol.revisions import MODERN, SEVERITY, TASKS_EXTENSION
from trunkline.protocol.wire import Fields, fields_of, text_of, value_of
from trunkline.upstream.bridge.attribution import CallState
from trunkline.upstream.bridge.elicitations import Elicitations
from trunkline.upstream.bridge.inbox import Inbox
from trunkline.upstream.bridge.rounds import in_rounds
from trunkline.upstream.bridge.tasks import Tasks
from trunkline.upstream.connection import Connection
from trunkline.upstream.handshake import modern_meta
from trunkline.upstream.instance_key import instance_key
from trunkline.upstream.lifecycle import Lifecycle
from trunkline.upstream.list_sync import ListSync
from trunkline.upstream.oauth.login import login_for
from trunkline.upstream.runtime import Runtime
from trunkline.upstream.server_run import ServerRun
from trunkline.upstream.snapshots import Snapshot, load_snapshot, save_snapshot
from trunkline.upstream.subscriptions import Subscriptions

# How long a list waits for a server on its very first start, which may be a download, and on later ones.
_FIRST_START, _LATER_START = 8.0, 3.0


class Instance:
    def __init__(
        self,
        config: ServerConfig,
        runtime: Runtime,
        owner: Caller,
        *,
        on_demand: bool,
        template: "Instance | None",
        on_list_change: Callable[["Instance", str], None],
    ) -> None:
        """`template` is the fresh instance whose listing stands in for this one's until it has run."""
        self.config = config
        self._on_list_change = on_list_change
        self.runtime = runtime
        self.owner = owner
        self.login = login_for(config, runtime)
        self._key = instance_key(config, owner)
        self.on_demand = on_demand
        self.template = template
        self.is_common = runtime.has_users and config.scope == "shared"
        self.calls: dict[Call, CallState] = {}
        self.last_used = monotonic()
        self.open_questions = 0
        self.lists = ListSync(config, runtime.events.listing_replaced, self._announce)
        self.subscriptions = Subscriptions(self._missed_notices)
        self.tasks = Tasks(config.name, runtime.sealer, self.outdate_results)
        self.elicitations = Elicitations(tag_of(config.prefix))
        self.inbox = Inbox(self)
        self.lifecycle = Lifecycle(self)
        self.timeout = config.timeout or runtime.default_timeout
        self._last_client: Client | None = None
        self._log_level: str | None = None
        self._only_listing = False
        self._start_wait = 0.0
        # `install` starts a server from a terminal, and its snapshot must serve the client's own start.
        self._snapshot_key = instance_key(config, owner, ambient=False)
        self._keeps_snapshot = template is None and owner.session is None
        self._saved = load_snapshot(self._with_login(self._snapshot_key)) if self._keeps_snapshot else None
        self._initialize_first = bool(self._saved and self._saved.initialize_first)
        self.lists.listing = self._saved.listing if self._saved else None

    @property
    def key(self) -> str:
        return self._with_login(self._key)

    def _with_login(self, key: str) -> str:
        return f"{key} {stamp}" if self.login and (stamp := self.login.stamp()) else key

    @property
    def listing(self) -> Listing | None:
        return self.lists.listing or (self.template.listing if self.template else None)

    @property
    def revision(self) -> str:
        listing = self.lists.listing or self.listing
        return listing.server_info.revision if listing else revisions.NEWEST_LEGACY

    @property
    def modern(self) -> bool:
        return self.revision == MODERN

    def start(self, *, only_to_list: bool = False) -> None:
        """Start the server now, and have lists wait for it."""
        self._only_listing = only_to_list
        self._start_wait = _LATER_START if self._saved else _FIRST_START
        self.lists.expect(self._start_wait)
        self.lifecycle.start()

    # Calls

    async def request(self, call: Call) -> Fields:
        """Raises `RpcError` for the server's own errors, and `ServerFailure` when it gives no answer."""
        call.record.asked |= self.open_questions > 0
        state = self.calls[call] = CallState(monotonic())
        self._last_client, self._only_listing = call.client, False
        answered = False
        try:
            connection = self.lifecycle.connection or await self.lifecycle.ready(self.timeout)
            try:
                result = await self._send(connection, call)
            except NotDelivered as failure:
                if not connection.ended.done():
                    raise
                let_go(failure)
                result = await self._send(await self.lifecycle.ready(self.timeout), call)
            answered = True
            return self.tasks.expose_result(call, result)
        except RpcError as error:
            answered = True
            if error.code == URL_ELICITATION_REQUIRED:
                raise self.elicitations.expose_error(error, call.client) from None
            if state.lacked and call.client.modern:
                raise missing_capability(str(error), state.lacked, {"cause": error.fields}) from None
            raise
        finally:
            del self.calls[call]
            if call.method == "tasks/result":
                self.tasks.finished(call.target)
            self.last_used = monotonic()
            if not answered:
                self.inbox.abandoned(call)

    async def _send(self, connection: Connection, call: Call) -> Fields:
        client = call.client
        if not connection.modern:
            if client.log_level != self._log_level:
                await self.want_logs(client)
            if self.inbox.missed_roots:
                await self.inbox.offer_roots(connection, call)
            if revisions.RELATED_TASK in call.meta:
                call.meta = self.tasks.restore_related(call.meta, client.user)
            request = connection.send(call.method, call.params, call.meta, self.timeout, call)
            if "task" in call.params:
                self.tasks.follow_progress(request.id, call)
            return await connection.wait(request)
        if "inputResponses" in call.params and gives_roots(call.params):
            self.check_roots()
        # Legacy tasks are another protocol, and a server without them runs the call as it is.
        call.params.pop("task", None)
        capabilities = self.passed_on(client.capabilities, tasks=client.modern)
        meta = {**call.meta, **modern_meta(capabilities, client.info)}
        if level := _level_for(client):
            meta[revisions.LOG_LEVEL] = level

        async def send(round: Call) -> Fields:
            if round.route and round.route.mirrors:
                round = round.but(mirrored=_mirrored(round, round.route.mirrors))
            try:
                result = await connection.wait(
                    connection.send(round.method, round.params, meta, self.timeout, round)
                )
            except RpcError as error:
                # The server has run nothing, and its schema may have changed.
                if error.code != HEADER_MISMATCH or (mirrors := await self._new_mirrors(round)) is None:
                    raise
                round = round.but(mirrored=_mirrored(call, mirrors))
                result = await connection.wait(
                    connection.send(round.method, round.params, meta, self.timeout, round)
                )
            call.record.asked |= needs_input(result)
            return result

        takes_rounds = client.modern and not call.record.suspended
        return await (send(call) if takes_rounds else in_rounds(call, capabilities, send))

    async def _new_mirrors(self, call: Call) -> Mirrors | None:
        """Return the headers that a tool's schema calls for now, unless they are the ones that were sent."""
        if call.route is None or call.method != "tools/call":
            return None
        await self.lists.read("tools", anew=True)
        tools = self.listing.items.get("tools") if self.listing else None
        for tool in map(fields_of, tools.raws if tools else ()):
            if text_of(tool.get("name")) == call.target:
                mirrors = find_mirrors(value_of(tool.get("inputSchema")))
                return None if mirrors == call.route.mirrors else mirrors
        return None

    def notify(self, method: str, params: Fields) -> bool:
        """Send a notification, and tell whether it went: only a running legacy server takes any."""
        connection = self.lifecycle.connection
        if connection is None or connection.modern:
            return False
        connection.post(envelope.notification(method, params))
        return True

    def passed_on(self, capabilities: dict[str, Any], *, tasks: bool = True) -> dict[str, Any]:
        """Return the part of a client's capabilities that this server may use."""
        if "roots" in capabilities and self.runtime.sole is None and not self.config.roots:
            capabilities = {key: value for key, value in capabilities.items() if key != "roots"}
        if not tasks and TASKS_EXTENSION in (extensions := fields_of(capabilities.get("extensions"))):
            del extensions[TASKS_EXTENSION]
            capabilities = {**capabilities, "extensions": extensions}
        return capabilities

    def check_roots(self) -> None:
        if not self.passed_on({"roots": {}}):
            raise RpcError(METHOD_NOT_FOUND, 'This server gets no roots unless its entry says "roots": true.')

    async def want_logs(self, client: Client) -> None:
        """Have a legacy server log as much as its most curious client wants; the inbox filters for each."""
        level = _level_for(client)
        if level is None or level == self._log_level:
            return
        is_lower = self._log_level is None or SEVERITY[level] < SEVERITY[self._log_level]
        if is_lower or (self.runtime.sole is not None and not client.modern):
            if client.log_level is None and self._log_level is None:
                return
            self._log_level = level
            if self.lifecycle.connection:
                await self._set_log_level(self.lifecycle.connection)

    async def _set_log_level(self, connection: Connection) -> None:
        listing = self.lists.listing
        if (
            self._log_level
            and not connection.modern
            and listing
            and "logging" in listing.server_info.capabilities
        ):
            with suppress(RpcError, ServerFailure):
                await connection.wait(connection.send("logging/setLevel", {"level": self._log_level}, {}, 1))

    def default_client(self) -> Client | None:
        """Return the client that gets what the server says outside any call."""
        if sole := self.runtime.sole:
            return sole.client if sole.known.is_set() else None
        return None if self.is_common else self._last_client

    def outdate_results(self) -> None:
        self.runtime.events.results_outdated(self.config.name)

    def _missed_notices(self, families: list[str]) -> None:
        self.outdate_results()
        for family in families:
            self.lists.changed(family)

    def _announce(self, family: str) -> None:
        self._on_list_change(self, family)

    # What the supervisor needs

    async def await_client(self) -> None:
        if (sole := self.runtime.sole) and not sole.known.is_set():
            await sole.known.wait()
            self.lists.expect(self._start_wait)

    def _eras(self) -> tuple[str, ...]:
        if self.config.protocol:
            return (self.config.protocol,)
        sole = self.runtime.sole
        if self._initialize_first or (sole and sole.follow_era and not sole.client.modern):
            return "legacy", "modern"
        return "modern", "legacy"

    def fall_back_on_initialize(self) -> bool:
        """After a failed start, tell whether the era probe may have been the cause, and leave it out."""
        run = self.lifecycle.run
        if run is None or not run.probed or self.config.url is not None or self._initialize_first:
            return False
        self._initialize_first = True
        return True

    def _offer(self) -> tuple[dict[str, Any], Any]:
        if sole := self.runtime.sole:
            return self.passed_on(sole.client.capabilities, tasks=False), sole.client.info
        # Some callers may show apps, and the others pass over a tool's link to one.
        if self.is_common and (self.config.url is None or self.config.transport == "sse"):
            return revisions.WITH_APPS, None
        roots = {"roots": {"listChanged": True}} if self.config.roots else {}
        return {**USUAL_OFFER, **revisions.WITH_APPS, **roots}, None

    async def attach(self, run: ServerRun) -> None:
        if self._keeps_snapshot and self._saved is None:
            await self.save_snapshot()
        offer = self._offer()
        server_info = await run.greet(self._eras(), *offer)
        await self.subscriptions.attach(run.connection, server_info)
        # A server may list some things only for clients that can use them, such as apps.
        meta = modern_meta(*offer) if run.connection.modern else {}
        self.lists.attach(run.connection, server_info, self.listing, meta)
        await self._set_log_level(run.connection)

    async def detach(self) -> None:
        self.tasks.detach()
        await asyncio.gather(self.lists.detach(), self.subscriptions.detach(), self.inbox.detach())

    async def save_snapshot(self) -> None:
        snapshot = Snapshot(listing=self.lists.listing, initialize_first=self._initialize_first)
        if self._keeps_snapshot and snapshot != self._saved:
            await asyncio.to_thread(save_snapshot, self._with_login(self._snapshot_key), snapshot)
            self._saved = snapshot

    def is_needed(self) -> bool:
        return bool(self.calls or self.subscriptions or self._only_listing)

    def idle_in(self) -> float | None:
        """Return the seconds until the instance may be stopped, or None if it is to run on."""
        idle = 0 if self._only_listing else self.config.idle
        if idle is None:
            return None
        if self.calls or self.subscriptions or self.tasks.running:
            return idle or None
        self._only_listing = False
        return self.last_used + idle - monotonic()

    async def close(self) -> None:
        await self.lifecycle.close()
        await self.save_snapshot()
        self.lists.listing = self._saved = None


def _mirrored(call: Call, mirrors: Mirrors) -> dict[str, str]:
    return {**call.mirrored, **mirror(mirrors, call.params.get("arguments"))}


def _level_for(client: Client) -> str | None:
    # A legacy client that has set no level gets everything, as it would from the server itself.
    return client.log_level or (None if client.modern else "debug")
