"""Keeps one instance's listing current, and says how long a client's list should wait for it.

Clients are answered from the listing, never by the server itself. A kind is read when the server starts, when
it announces a change, and when a client asks while a change could have gone unannounced. A client's list
waits for such a reading only briefly. If it was shown the old list, it is told when the new one differs.
"""

import asyncio
import hashlib
import math
from collections.abc import Callable
from time import monotonic
from weakref import WeakValueDictionary

from msgspec import Raw
from msgspec.structs import replace

from trunkline.config.models import ServerConfig
from trunkline.core.call import Route
from trunkline.core.listing import KINDS, Items, Listing, ServerInfo
from trunkline.observe.log import logger, redact
from trunkline.protocol.errors import METHOD_NOT_FOUND, NotDelivered, RouteOutdated, RpcError, ServerFailure
from trunkline.protocol.wire import Fields, items_of, text_of, value_of
from trunkline.upstream.connection import Connection
from trunkline.upstream.pagination import read_pages
from trunkline.util import clock
from trunkline.util.tasks import BackgroundTasks, wait_for_all

_PAGE_TIMEOUT = 60.0
# How long a list waits for a running server that has announced a change, or that might have one.
_AFTER_NOTICE = 2.0
_WITHOUT_NOTICE = 0.25
# A server that announces no changes is asked again no sooner than this.
_RECHECK = 1.0
# Most stateless servers promise announcements that they cannot make, and many are metered. After a burst of
# readings, such a server gets one in so many seconds.
_UNHEARD_BURST, _UNHEARD_RECHECK = 10, 30.0
_MOST_COMPARED = 2**18
_KIND_CALLED = {"tools/call": "tools", "prompts/get": "prompts"}

# Equal lists are one object, so that whatever is built from a list is built once for all who have it.
_lists: WeakValueDictionary[bytes, Items] = WeakValueDictionary()


def _interned(raws: list[Raw]) -> Items:
    return _lists.setdefault(hashlib.sha256(b",".join(raws)).digest(), Items(raws))


class ListSync:
    """Reads one instance's lists, at its start and whenever they change."""

    def __init__(
        self,
        config: ServerConfig,
        snapshot: Listing | None,
        on_change: Callable[[], None],
        on_tools: Callable[[Listing | None, Listing], None],
        announce: Callable[[str], None],
    ) -> None:
        self.listing = snapshot and Listing(
            snapshot.server_info, {kind: _interned(items.raws) for kind, items in snapshot.items.items()}
        )
        # Whether the running server has been asked for its tools and prompts, so that calls need no check.
        self.is_confirmed = False
        self._unconfirmed = set(KINDS)
        self._has_snapshot = snapshot is not None
        # What could not be listed, and why.
        self.problems: dict[str, str] = {}
        # The server's own caching hints.
        self.expires: dict[str, float] = {}
        self.public: set[str] = set()
        self._name = config.name
        self._timeout = config.timeout or _PAGE_TIMEOUT
        self._is_blanked, self._is_pinned = config.patterns is not None, config.pin
        self._on_tools = on_tools
        self._on_change = on_change
        self._announce = announce
        self._connection: Connection | None = None
        self._meta: Fields = {}
        self._readers = BackgroundTasks()
        self._outdated: set[str] = set()
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._read_at: dict[str, float] = {}
        # For each kind, when a whole burst of readings is allowed again.
        self._rested_at: dict[str, float] = {}
        # For each kind that is awaited: what to wait on, and until when.
        self._awaited: dict[str, tuple[asyncio.Future[None], float]] = {}
        # Kinds that some client was shown as they stand, and so must be told about.
        self._shown: set[str] = set()

    @property
    def is_whole(self) -> bool:
        """Whether every kind has been listed, by this run or an earlier one."""
        return self._has_snapshot or len(self._read_at) == len(KINDS)

    def reconfigure(self, config: ServerConfig) -> None:
        self._timeout = config.timeout or _PAGE_TIMEOUT
        if (self._is_blanked, self._is_pinned) != (guards := (config.patterns is not None, config.pin)):
            self._is_blanked, self._is_pinned = guards
            if self._connection and self.listing:
                self._connection.redaction.follow(config.patterns)
                self.attach(self._connection, self.listing.server_info, None, self._meta)

    def inherit(self, other: "ListSync") -> None:
        """Show another instance's listing until this one's is known, and tell of any difference."""
        if other.listing is not None and other.is_whole:
            self.listing, self._has_snapshot = other.listing, True
        self._shown |= other._shown

    def close(self) -> None:
        self.listing = None

    def expect(self, seconds: float) -> None:
        """The server is starting: have lists wait for it."""
        for kind in KINDS:
            self._hold(kind, seconds)

    def _hold(self, kind: str, seconds: float) -> None:
        future = (
            self._awaited[kind][0] if kind in self._awaited else asyncio.get_running_loop().create_future()
        )
        self._awaited[kind] = (future, clock.now() + seconds)

    def _release(self, kind: str) -> None:
        if awaited := self._awaited.pop(kind, None):
            awaited[0].set_result(None)

    def give_up(self) -> None:
        for kind in KINDS:
            self._release(kind)

    def is_awaited(self, kind: str, *, missed: bool = False) -> bool:
        """A snapshot is listed at once. Only a caller who has `missed` a name in it waits for the server."""
        if self._has_snapshot and kind in self._unconfirmed and not missed:
            return False
        return kind in self._awaited and self._awaited[kind][1] > clock.now()

    async def settled(self, kind: str) -> None:
        while self.is_awaited(kind, missed=True):
            future, deadline = self._awaited[kind]
            await wait_for_all([future], deadline - clock.now())

    def shown(self, kind: str) -> None:
        self._shown.add(kind)

    async def read(self, kind: str, *, anew: bool = False) -> None:
        """Wait for the reading of a list that is under way. Raises `NotDelivered` after the timeout."""
        if anew:
            self._read_again(kind)
        if reading := self._reading.get(kind):
            await wait_for_all([reading], self._timeout)
            if not reading.done() and (anew or kind in self._unconfirmed):
                raise NotDelivered(f"it timed out after {self._timeout:g} s (`timeout`) listing its {kind}")

    async def confirm(self, route: Route | None) -> None:
        """Wait for a server's first list. Raises `NotDelivered` without one, or `RouteOutdated`."""
        if route is None or route.source is None or (kind := _KIND_CALLED.get(route.method)) is None:
            return
        if kind in self._unconfirmed:
            await self.read(kind, anew=kind not in self._reading)
            if kind in self._unconfirmed:
                # Or else it has gone away, and the caller finds that out.
                if self._connection and not self._connection.ended.done():
                    raise NotDelivered(self.problems.get(kind, f"it has not listed its {kind}"))
                return
        items = self.listing.items.get(kind) if self.listing else None
        if items is None or route.source not in items.raws:
            raise RouteOutdated

    def read_with(self, meta: Fields) -> None:
        """Read every list again, for a client that has declared other capabilities."""
        self._meta = meta
        for kind in KINDS:
            self._read_again(kind)

    async def complete(self) -> None:
        await self._readers.join()

    def attach(
        self, connection: Connection, server_info: ServerInfo, seen_so_far: Listing | None, meta: Fields
    ) -> None:
        """Read all lists from a new connection. `seen_so_far` is what stood in for this listing."""
        self._connection, self._meta = connection, meta
        if server_info.instructions and (blanker := connection.redaction.credentials_only):
            server_info = replace(server_info, instructions=blanker.blank_text(server_info.instructions))
        if self.listing is None and seen_so_far is not None:
            self.listing = seen_so_far
            self._shown.update(KINDS)
        if self.listing is None or self.listing.server_info != server_info:
            before, self.listing = (
                self.listing,
                Listing(server_info, self.listing.items if self.listing else {}),
            )
            if before and before.server_info.instructions != server_info.instructions:
                self._on_tools(before, self.listing)
        for kind in KINDS:
            self._read_again(kind)

    async def detach(self) -> None:
        self._connection, self.is_confirmed = None, False
        self._unconfirmed = set(KINDS)
        await self._readers.close()
        self._reading.clear()
        self._outdated.clear()

    def changed(self, family: str) -> None:
        """The server has announced a change. Clients hear at once; their lists wait for the new one."""
        kinds = [kind for kind in KINDS if KINDS[kind][1] == family]
        if self._connection is None or self._outdated.issuperset(kinds):
            return
        if any(kind in self._read_at or kind in self._shown for kind in kinds):
            self._announce(family)
        for kind in kinds:
            self._shown.discard(kind)
            if kind not in self._awaited:
                self._hold(kind, _AFTER_NOTICE)
            self._read_again(kind)

    def recheck(self, kind: str, *, missed: bool = False) -> None:
        """Read a list again if it may have changed unannounced, or if a caller `missed` a name in it."""
        if self._connection is None or self.listing is None or kind in self._reading:
            return
        family, read_at = KINDS[kind][1], self._read_at.get(kind, -math.inf)
        if family not in self.listing.server_info.capabilities or clock.now() - read_at < _RECHECK:
            return
        if not (missed or kind in self.problems):
            if monotonic() < self.expires.get(kind, 0):
                return
            if self.listing.server_info.offers(family, "listChanged"):
                if self._connection.has_listened_since(read_at):
                    return
                if not (self._connection.has_listened_since(clock.now()) or self._take_reading(kind)):
                    return
        self._hold(kind, _WITHOUT_NOTICE)
        self._read_again(kind)

    def _take_reading(self, kind: str) -> bool:
        now = clock.now()
        rested_at = max(self._rested_at.get(kind, now), now) + _UNHEARD_RECHECK
        if is_allowed := rested_at - now <= _UNHEARD_BURST * _UNHEARD_RECHECK:
            self._rested_at[kind] = rested_at
        return is_allowed

    def read_announced_tools(self) -> None:
        """A client that relies on announcements never asks again, and guards go by the definitions."""
        if self.listing and self.listing.server_info.offers("tools", "listChanged"):
            self._read_again("tools")

    def _read_again(self, kind: str) -> None:
        self._outdated.add(kind)
        if kind not in self._reading and self._connection is not None:
            self._reading[kind] = self._readers.start(self._read(self._connection, kind))

    async def _read(self, connection: Connection, kind: str) -> None:
        while kind in self._outdated:
            self._outdated.discard(kind)
            try:
                self._publish(kind, await self._fetch_items(connection, kind))
                self.problems.pop(kind, None)
                self._unconfirmed.discard(kind)
            except (RpcError, ServerFailure) as error:
                if connection.ended.done():
                    return
                self.problems[kind] = redact(f"{KINDS[kind][0]} failed: {error}", connection.secrets)
                logger.warning("%s: %s", self._name, self.problems[kind])
                if not (self.listing and self.listing.items.get(kind)):
                    # There is no old definition that a call could rest on.
                    self._unconfirmed.discard(kind)
            self.is_confirmed = self._unconfirmed.isdisjoint(_KIND_CALLED.values())
            if kind in self._outdated:
                # A server that announces changes without pause must not be read without pause.
                await asyncio.sleep(0.02)
        self._read_at[kind] = clock.now()
        del self._reading[kind]
        self._release(kind)

    async def _fetch_items(self, connection: Connection, kind: str) -> list[Raw]:
        assert self.listing is not None
        method, family = KINDS[kind]
        capabilities = self.listing.server_info.capabilities
        # A server that declares nothing at all has most likely forgotten to declare its tools.
        if family not in capabilities and (capabilities or kind != "tools"):
            self.expires[kind] = float("inf")
            self.public.add(kind)
            return []
        began, timeout = monotonic(), max(self._timeout, _PAGE_TIMEOUT)

        async def fetch(params: Fields) -> Fields:
            try:
                return await connection.wait(connection.send(method, params, self._meta, timeout))
            except RpcError as error:
                if error.code != METHOD_NOT_FOUND:
                    raise
                return {}

        pages: list[Fields] = []
        is_whole = await read_pages(fetch, pages, connection.limit)
        raws = [raw for page in pages for raw in items_of(page.get(kind))]
        if blanker := connection.redaction.credentials_only:
            raws = await asyncio.to_thread(blanker.blank_items, raws)
        if not is_whole:
            logger.warning("%s: %s goes on without end; keeping the first %d", self._name, method, len(raws))
        self.expires[kind] = began + min(map(_lifetime, pages))
        public = connection.modern and all(text_of(page.get("cacheScope")) == "public" for page in pages)
        (self.public.add if public else self.public.discard)(kind)
        return raws

    def _publish(self, kind: str, raws: list[Raw]) -> None:
        assert self.listing is not None
        before = self.listing.items.get(kind)
        # A first list is the one that a pin approves, even if it is empty.
        is_first_pinned = before is None and kind == "tools" and self._is_pinned
        if raws == (before.raws if before else []) and not is_first_pinned:
            return
        old, self.listing = (
            self.listing,
            Listing(self.listing.server_info, {**self.listing.items, kind: _interned(raws)}),
        )
        self._on_change()
        if kind == "tools":
            self._on_tools(old, self.listing)
        if kind in self._shown and not (before and _differ_only_in_key_order(raws, before.raws)):
            self._shown.discard(kind)
            self._announce(KINDS[kind][1])


def _differ_only_in_key_order(ones: list[Raw], others: list[Raw]) -> bool:
    """The Python SDK orders keys by era, and a needless announcement costs a client its prompt cache."""
    if list(map(len, ones)) != list(map(len, others)) or sum(map(len, ones)) > _MOST_COMPARED:
        return False
    pairs = ((value_of(one), value_of(other)) for one, other in zip(ones, others, strict=True))
    return all(one is not None and one == other for one, other in pairs)


def _lifetime(page: Fields) -> float:
    ttl = value_of(page.get("ttlMs"))
    return min(ttl, 1e12) / 1000 if isinstance(ttl, int | float) else 0
