"""One running copy of a server. Calls go in and results come out; which era it speaks ends here."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Any

from trunkline.config.models import ServerConfig
from trunkline.core.call import Call
from trunkline.core.caller import Caller
from trunkline.core.listing import Listing
from trunkline.protocol import revisions
from trunkline.protocol.questions import (
    USUAL_OFFER,
)
from trunkline.protocol.revisions import MODERN
from trunkline.protocol.wire import Fields
from trunkline.upstream.bridge.sender import CallSender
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
        self.lists = ListSync(config, runtime.events.listing_replaced, self._announce)
        self.subscriptions = Subscriptions(self._missed_notices)
        self.lifecycle = Lifecycle(self)
        self.sender = CallSender(config, runtime, self.lifecycle, self.lists, self.subscriptions)
        self.calls, self.tasks, self.inbox = self.sender.calls, self.sender.tasks, self.sender.inbox
        self.timeout = self.sender.timeout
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

    def request(self, call: Call) -> Awaitable[Fields]:
        """Raises `RpcError` for the server's own errors, and `ServerFailure` when it gives no answer."""
        self._only_listing = False
        return self.sender.request(call)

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
            return self.sender.passed_on(sole.client.capabilities, tasks=False), sole.client.info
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
        await self.sender.send_log_level(run.connection)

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
        return self.calls.last_used + idle - monotonic()

    async def close(self) -> None:
        await self.lifecycle.close()
        await self.save_snapshot()
        self.lists.listing = self._saved = None
