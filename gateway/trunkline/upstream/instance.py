"""One copy of a server: its calls, lists and subscriptions, and the lifecycle that keeps it running."""

import asyncio
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from trunkline.config.models import ServerConfig
from trunkline.core.caller import Caller
from trunkline.core.listing import Failure, Listing
from trunkline.protocol import envelope, revisions
from trunkline.protocol.errors import NotDelivered, RouteOutdated, RpcError, ServerFailure
from trunkline.protocol.questions import USUAL_OFFER
from trunkline.protocol.revisions import MODERN, TRUNKLINE
from trunkline.upstream.bridge.sender import CallSender
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.handshake import modern_meta
from trunkline.upstream.health import end_when_hung
from trunkline.upstream.instance_key import SecretFiles, instance_key
from trunkline.upstream.lifecycle import Lifecycle, State
from trunkline.upstream.list_sync import ListSync
from trunkline.upstream.oauth.source import TokenSource
from trunkline.upstream.runtime import Runtime
from trunkline.upstream.server_run import ServerRun
from trunkline.upstream.snapshots import (
    LatestSnapshot,
    Snapshot,
    claim_renewal,
    load_snapshot,
    mark_renewed,
    save_snapshot,
    shipped_listing,
)
from trunkline.upstream.subscriptions import Subscriptions
from trunkline.util import clock

# How long a list waits for a server on its very first start, which may be a download, and on later ones.
FIRST_START, _LATER_START = 8.0, 3.0
# Long enough for `npx` or `uvx` to download a server.
_START_LIMIT = 120.0
# How long a retired instance may go on with its calls, tasks and questions.
LONGEST_DRAIN = 3600.0
# How long it then keeps the result of a finished task that nobody has fetched.
_RESULTS_KEPT = 300.0
_DRAIN_POLL = 0.1
_GREETING_TIMEOUT = 10.0


class Instance:
    """One owner's copy of a server, across its restarts. No part of it refers back to it."""

    def __init__(
        self,
        config: ServerConfig,
        runtime: Runtime,
        owner: Caller,
        *,
        credentials: TokenSource | None,
        template: "Instance | None",
        is_shared: bool,
        keeps_snapshot: bool,
        on_list_change: Callable[["weakref.ref[Instance]", str], None],
    ) -> None:
        """`template` is the fresh instance whose listing stands in for this one's until it has run."""
        self.config = config
        self.owner = owner
        self.template = template
        self.credentials = credentials
        # Whether new calls go to another instance, while this one finishes its work.
        self.is_retired = False
        self.secret_files = SecretFiles(config, owner)
        self._runtime = runtime
        self._is_shared = is_shared
        self._key = instance_key(config, owner)
        # `install` starts a server from a terminal, and its snapshot must serve the client's own start.
        self._snapshot_key = instance_key(config, owner, ambient=False) if keeps_snapshot else None
        if self._snapshot_key and config.patterns is not None:
            # A list that was saved as it came may hold a credential.
            self._snapshot_key += " blanked"
        self._key_at_start = ""
        self._is_personal = bool(owner.user or owner.headers)
        self._saved = None
        if self._snapshot_key:
            self._saved = load_snapshot(self._with_login(self._snapshot_key), personal=self._is_personal)
        saved = self._saved or Snapshot()
        self._initialize_first = saved.initialize_first
        shipped = shipped_listing(config) if keeps_snapshot else None
        self._is_shipped = shipped is not None
        on_tools = partial(runtime.events.tools_listed, config.name, owner)
        self._latest = None
        if keeps_snapshot and runtime.config.path and not (self._is_personal or shipped):
            entry = repr((runtime.config.path, config.name, config.patterns is None))
            self._latest = LatestSnapshot(entry, on_tools)
        self.lists = ListSync(
            config,
            shipped or saved.listing,
            runtime.events.listing_replaced,
            self._latest.tools_listed if self._latest else on_tools,
            partial(on_list_change, weakref.ref(self)),
        )
        self.subscriptions = Subscriptions(partial(_missed_notices, runtime, config.name, self.lists))
        self.lifecycle = Lifecycle(
            config.name,
            is_remote=config.command is None,
            tells_output=not runtime.has_users,
            failure=saved.failure,
        )
        self.sender = CallSender(config, runtime, self.lifecycle, self.lists, self.subscriptions)
        self.calls, self.tasks, self.inbox = self.sender.calls, self.sender.tasks, self.sender.inbox
        self.request = self.sender.request
        self._only_listing = self._has_listed = False
        self._start_wait = self._worked_at = 0.0
        self._predecessor_closed: asyncio.Event | None = None
        # The capabilities that the running server was told, and whether the client was a legacy one.
        self._told: tuple[dict[str, Any], bool] | None = None

    @property
    def key(self) -> str:
        return self._with_login(self._key)

    def _with_login(self, key: str) -> str:
        return f"{key} {stamp}" if self.credentials and (stamp := self.credentials.stamp()) else key

    @property
    def timeout(self) -> float | None:
        return self.sender.timeout

    @property
    def listing(self) -> Listing | None:
        return self.lists.listing or (self.template.listing if self.template else None)

    @property
    def revision(self) -> str:
        listing = self.listing
        return listing.server_info.revision if listing else revisions.NEWEST_LEGACY

    @property
    def modern(self) -> bool:
        return self.revision == MODERN

    @property
    def is_busy(self) -> bool:
        return bool(self.calls or self.tasks.running or self.calls.open_questions or self.sender.open_rounds)

    def health(self) -> tuple[float, Failure | None]:
        """Return when the server last showed whether it works, and the failure if it did not."""
        connection = self.lifecycle.connection
        if failure := connection.failure if connection else self.lifecycle.failure:
            return failure.time, failure
        worked = max(self._worked_at, self.calls.last_used) if self._worked_at else 0
        return worked and time.time() - clock.now() + worked, None

    def outdate_results(self) -> None:
        self._runtime.events.results_outdated(self.config.name)

    # What the pool decides

    async def live(self) -> None:
        """The instance's task. It ends after `lifecycle.dismiss`."""
        await self.lifecycle.live(self)
        await self._save_snapshot()
        self.lists.close()

    def start(self, *, only_to_list: bool = False) -> None:
        """Start the server now, and have lists wait for it unless a snapshot stands in."""
        self._only_listing = only_to_list
        self._start_wait = _LATER_START if self._saved else FIRST_START
        self.lists.expect(self._start_wait)
        self.lifecycle.start()

    @property
    def has_untried_login(self) -> bool:
        return self.lifecycle.state is State.BACKOFF and self.key != self._key_at_start

    async def try_login(self, kind: str) -> None:
        """End the pause after failed starts, and wait for a list as long as a list may."""
        with suppress(NotDelivered, RouteOutdated, TimeoutError):
            async with clock.timeout(_LATER_START):
                await self.lifecycle.ready(None)
                await self.lists.read(kind)

    async def renew_old_snapshot(self) -> None:
        """A lazy server that nobody calls would be listed as it once was for ever."""
        if self._snapshot_key is None or self._is_shipped or self.lifecycle.state is not State.STOPPED:
            return
        is_ours = await asyncio.to_thread(claim_renewal, self._with_login(self._snapshot_key))
        if is_ours and self.lifecycle.state is State.STOPPED:
            self.start(only_to_list=True)

    def succeed(self, predecessor: "Instance") -> None:
        """Take over from an instance of the same settings, and list what it listed until the server runs."""
        self.lists.inherit(predecessor.lists)
        self._initialize_first = predecessor._initialize_first
        if self.config.command and not (predecessor.is_busy or predecessor.tasks.unclaimed):
            # It may need the same port or lock file.
            self._predecessor_closed = predecessor.lifecycle.closed
        if predecessor.lifecycle.is_starting or predecessor.lifecycle.connection:
            self.start(only_to_list=predecessor._is_only_listing)

    def reconfigure(self, config: ServerConfig) -> None:
        """Take settings that the server does not notice, and the gateway's limits."""
        was_lazy, self.config = self.config.lazy, config
        self.sender.reconfigure(config)
        self.lists.reconfigure(config)
        if self.lifecycle.run:
            self.lifecycle.run.follow_limits()
            self.lifecycle.run.connection.redaction.follow(config.patterns)
        if self._is_shared and was_lazy and not config.lazy:
            self.start()
        self.lifecycle.reconsider_idle()

    async def drained(self) -> None:
        """Wait until its calls, tasks and questions are done, or for `LONGEST_DRAIN`."""
        last_busy = began = clock.now()
        while not self.lifecycle.closed.is_set() and (now := clock.now()) - began < LONGEST_DRAIN:
            if self.is_busy:
                last_busy = now
            elif not self.tasks.unclaimed or now - last_busy > _RESULTS_KEPT:
                return
            await asyncio.sleep(_DRAIN_POLL)
        if self.is_busy:
            self.lifecycle.warn(f"stopping an old instance that is still busy after {LONGEST_DRAIN:g} s")

    # The client's capabilities

    def has_old_offer(self) -> bool:
        """Tell whether the server was greeted for a client that has declared something else since."""
        if self._told is None:
            return False
        capabilities, was_legacy = self._told
        connection = self.lifecycle.connection
        if connection and connection.modern and not self.calls.is_unused:
            # Each request carries its own, so only the lists are behind.
            self.lists.read_with(modern_meta(*self._offer()))
            return False
        has_turned_legacy = self._runtime.client_profile.prefers_legacy and not was_legacy
        may_be_modern = not self.config.protocol and (connection is None or connection.modern)
        return capabilities != self._offer()[0] or (has_turned_legacy and may_be_modern)

    def initialize_again(self) -> Pending | None:
        """Tell a child that may hold state the new capabilities, ahead of the next call."""
        connection = self.lifecycle.connection
        if connection is None or self.calls.is_unused or self.config.url or self.config.openapi:
            return None
        offer, info = self._offer()
        params = {
            "protocolVersion": connection.revision,
            "capabilities": offer,
            "clientInfo": info or TRUNKLINE,
        }
        try:
            request = connection.send("initialize", params, {}, _GREETING_TIMEOUT)
        except ServerFailure:
            return None
        connection.post(envelope.notification("notifications/initialized", {}))
        self.sender.hold_calls_for(request.reply)
        self._told = offer, self._runtime.client_profile.prefers_legacy
        return request

    async def accepts(self, initialize: Pending) -> bool:
        try:
            await initialize.reply
        except RpcError:
            return False
        except ServerFailure:
            # A server that is started anew is greeted anew.
            return True
        self.lists.read_with({})
        return True

    def _eras(self) -> tuple[str, ...]:
        if self.config.protocol:
            return (self.config.protocol,)
        if self._initialize_first or self._runtime.client_profile.prefers_legacy:
            return "legacy", "modern"
        return "modern", "legacy"

    def _offer(self) -> tuple[dict[str, Any], Any]:
        profile = self._runtime.client_profile
        # A server lists its tools by the offer, so a command on a team's config makes the team's. Any other
        # list would count as a change of tools.
        is_for_team = self._runtime.has_users or (profile.is_command and self._runtime.config.authenticates)
        # Without `auth` either front may serve the config, and a pin would withhold what only a command sees.
        is_as_http = profile.is_command and self.config.pin and not profile.is_for_installed
        if profile.client and not (is_for_team or is_as_http):
            return self.sender.passed_on(profile.capabilities, tasks=False), profile.client.info
        is_common = is_for_team and self.config.scope == "shared"
        # Some callers may show apps, and the others pass over a tool's link to one.
        if is_common and (self.config.url is None or self.config.transport == "sse"):
            return revisions.WITH_APPS, None
        roots = {"roots": {"listChanged": True}} if self.config.roots else {}
        return {**USUAL_OFFER, **revisions.WITH_APPS, **roots}, None

    # What the lifecycle needs

    async def new_run(self) -> ServerRun:
        if self._predecessor_closed:
            await self._predecessor_closed.wait()
        self._key_at_start = self.key
        return ServerRun(self.config, self.owner, self._runtime, self.inbox, self.credentials)

    async def attach(self, run: ServerRun) -> None:
        await run.start()
        profile = self._runtime.client_profile
        if profile.single and not profile.known.is_set():
            await profile.known.wait()
            self.lists.expect(self._start_wait)
        limit = max(_START_LIMIT, self.config.timeout or 0)
        # Lists have stopped waiting for it by then.
        slow = clock.Timer(
            min(FIRST_START, self.timeout or FIRST_START),
            self.lifecycle.warn,
            "it has not answered since it was started",
        )
        try:
            async with clock.timeout(limit):
                await self._greet(run)
        except TimeoutError:
            raise ServerFailure(f"it did not answer within {limit:g} s of starting") from None
        finally:
            slow.cancel()

    async def _greet(self, run: ServerRun) -> None:
        if self._saved is None and not self._is_personal:
            await self._save_snapshot()
        offer = self._offer()
        self._told = offer[0], self._runtime.client_profile.prefers_legacy
        server_info = await run.greet(self._eras(), *offer)
        await self.subscriptions.attach(run.connection, server_info)
        # A server may list some things only for clients that can use them, such as apps.
        meta = modern_meta(*offer) if run.connection.modern else {}
        self.lists.attach(run.connection, server_info, self.listing, meta)
        await self.sender.send_log_level(run.connection)
        self._worked_at, self._has_listed = clock.now(), False

    async def while_ready(self, run: ServerRun) -> None:
        await self.lists.complete()
        await self._save_snapshot()
        if self._snapshot_key:
            mark_renewed(key := self._with_login(self._snapshot_key), personal=self._is_personal)
            if self._latest and not self.is_retired:
                await asyncio.to_thread(self._latest.set, key)
        self._has_listed = True
        self.lifecycle.reconsider_idle()
        await end_when_hung(run.connection, self._runtime, is_child=run.child is not None)

    async def detach(self) -> None:
        self._told = None
        self.tasks.detach()
        self.sender.open_rounds.clear()
        await asyncio.gather(self.lists.detach(), self.subscriptions.detach(), self.inbox.detach())

    def excuse_failure(self, run: ServerRun) -> bool:
        """The era probe may have been the cause, so leave it out from now on."""
        if run.connection.revision or not run.probed or self.config.url or self._initialize_first:
            return False
        self._initialize_first = True
        return True

    async def record_failure(self) -> None:
        self._runtime.metrics.server(self.config.name).count_restart()
        # The same failure over and over is written once.
        if not (self._saved and self._saved.failure and self._saved.failure.cause == self.lifecycle.error):
            await self._save_snapshot()

    def stop_holding_lists(self) -> None:
        if not self.lifecycle.is_starting:
            self.lists.give_up()

    @property
    def _is_only_listing(self) -> bool:
        return self._only_listing and self.calls.is_unused

    def is_needed(self) -> bool:
        runs_always = self._is_shared and not self.config.lazy
        return bool(runs_always or self.calls or self.subscriptions or self._is_only_listing)

    def idle_in(self) -> float | None:
        idle = 0 if self._is_only_listing else self.config.idle
        if idle is None or not self._has_listed:
            return None
        if self.is_busy or self.subscriptions:
            return idle or None
        self._only_listing = False
        return self.calls.last_used + idle - clock.now()

    async def settled(self) -> None:
        """Wait until the server has either listed everything or failed."""
        connection: Connection | None = None
        while connection is None or connection.ended.done():
            await self.lifecycle.settled()
            if (connection := self.lifecycle.connection) is None:
                return
            await self.lists.complete()

    async def _save_snapshot(self) -> None:
        if self._snapshot_key is None or self.is_retired:
            return
        failure = self.lifecycle.failure
        snapshot = Snapshot(
            listing=self.lists.listing if self.lists.is_whole else None,
            initialize_first=self._initialize_first,
            # A user's instance may have written what is theirs alone.
            failure=Failure(failure.cause, failure.time) if failure and self._runtime.has_users else failure,
        )
        if snapshot != self._saved:
            self._saved, key = snapshot, self._with_login(self._snapshot_key)
            # It counts as saved by now, so the end of the run must not cancel the write.
            await asyncio.shield(asyncio.to_thread(save_snapshot, key, snapshot, personal=self._is_personal))


def _missed_notices(runtime: Runtime, server: str, lists: ListSync, families: list[str]) -> None:
    runtime.events.results_outdated(server)
    for family in families:
        lists.changed(family)
