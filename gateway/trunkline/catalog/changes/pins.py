"""What is approved of one pinned server, as a running gateway knows it.

A listing is filtered at once, by the bytes of the definitions that are known to be approved. So whatever has
not been judged yet, or cannot be since the store is down, is withheld. `review` does the judging: it reads
the record, finds the definitions that differ from the approved ones only in form, and writes down the rest.
"""

import asyncio
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from msgspec import Raw
from msgspec.structs import replace

from trunkline.catalog.changes.definitions import (
    INSTRUCTIONS,
    ToolChange,
    definitions_of,
    is_same,
    of_instructions,
    subject_of,
)
from trunkline.catalog.changes.records import (
    PinRecord,
    Withheld,
    pin_key,
    read_record,
    tell_gateways,
    withheld_change,
)
from trunkline.config.models import ServerConfig
from trunkline.core.listing import Items, Listing
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import Store
from trunkline.protocol.wire import encode
from trunkline.util import clock

# A list of tools, and the instructions that came with it.
_Seen = tuple[Items, str | None]


class Pins:
    """The pins of one server, or of one user of it."""

    def __init__(self, store: Store, server: ServerConfig, user: str, exempt: Iterable[Raw]) -> None:
        """`exempt` are the tools that the gateway itself adds to the server's list."""
        self.server, self.user = server, user
        # Whether another process has changed the record since the latest review, and whether that failed.
        self.is_behind = self.has_failed = False
        # How many changes waited for approval at the latest review.
        self.waiting = 0
        # Whether something has come to be withheld that an old snapshot alone may still hold.
        self._doubts_listing = False
        self._store = store
        self._approved = self._exempt = frozenset(map(bytes, exempt))
        # The lists that callers are shown, each with its instructions and whether it has been reviewed.
        self._seen: WeakKeyDictionary[Items, dict[str | None, bool]] = WeakKeyDictionary()
        # None where all of a list is approved.
        self._filtered: WeakKeyDictionary[Items, Items | None] = WeakKeyDictionary()
        self._turn = asyncio.Lock()

    def filter(self, listing: Listing) -> Listing:
        info, items = listing.server_info, listing.items
        if info.instructions and bytes(of_instructions(info.instructions)) not in self._approved:
            info = replace(info, instructions=None)
        if tools := items.get("tools"):
            if tools not in self._filtered:
                kept = [raw for raw in tools.raws if bytes(raw) in self._approved]
                self._filtered[tools] = Items(kept) if len(kept) < len(tools.raws) else None
            items = {**items, "tools": self._filtered[tools] or tools}
        return Listing(info, items)

    def withheld(self, listing: Listing) -> list[Raw]:
        tools = listing.items.get("tools")
        return [raw for raw in tools.raws if bytes(raw) not in self._approved] if tools else []

    def needs_review(self, listing: Listing) -> bool:
        """Take note of a listing, and tell whether it has yet to be reviewed."""
        if (tools := listing.items.get("tools")) is None:
            return False
        if len(tools.raws) == 1 and bytes(tools.raws[0]) in self._exempt:
            # It stands in for the list of a server that has yet to give one.
            return False
        return not self._seen.setdefault(tools, {}).setdefault(listing.server_info.instructions, False)

    def take_doubt(self) -> bool:
        """Tell, once for each change of what is approved, whether to ask the server itself for its list."""
        doubts, self._doubts_listing = self._doubts_listing, False
        return doubts

    def forget(self, listing: Listing) -> None:
        """A listing has been replaced, so what only it had no longer waits for approval."""
        tools, text = listing.items.get("tools"), listing.server_info.instructions
        if tools and self._seen.get(tools, {}).get(text):
            del self._seen[tools][text]

    async def review(self) -> tuple[bool, list[ToolChange]]:
        """Return whether other things are approved now, and the changes that nobody had recorded before.

        Raises `StoreUnavailable`.
        """
        async with self._turn:
            seen = [(tools, text) for tools, texts in self._seen.items() for text in texts]
            is_new = not all(self._seen[tools][text] for tools, text in seen)
            if not (seen and (is_new or self.is_behind or self.has_failed)):
                return False, []
            self.is_behind = False
            try:
                approved, changes = await self._update(seen, is_new=is_new)
            except StoreUnavailable:
                self.has_failed = True
                raise
            self.has_failed = False
            for tools, text in seen:
                if text in self._seen[tools]:
                    self._seen[tools][text] = True
            if has_changed := approved != self._approved:
                self._approved = approved
                self._filtered.clear()
                self._doubts_listing = self.waiting > 0
            return has_changed, changes

    async def _update(self, seen: list[_Seen], *, is_new: bool) -> tuple[frozenset[bytes], list[ToolChange]]:
        key = pin_key(self.server, self.user)
        while True:
            stored = await self._store.get(key)
            new, approved, changes, has_dropped = await asyncio.to_thread(self._judge, stored, seen, is_new)
            if new is None or await self._store.compare_and_set(key, stored, new):
                if has_dropped:
                    # Another replica may still be offered what this one no longer is.
                    await tell_gateways(self._store)
                return approved, changes

    def _judge(
        self, stored: bytes | None, seen: list[_Seen], is_new: bool
    ) -> tuple[bytes | None, frozenset[bytes], list[ToolChange], bool]:
        """Return the new record if it differs, what is approved, new changes, and whether any is over."""
        first = seen[0]
        record = read_record(stored) if stored else PinRecord(definitions_of(first[0].raws, first[1]))
        approved, before = {*self._exempt, *map(bytes, record.approved.values())}, record.withheld
        differing: dict[str, Raw] = {}
        for tools, text in seen:
            own = [(subject_of(raw), raw) for raw in tools.raws if bytes(raw) not in approved]
            for subject, raw in [*own, *([(INSTRUCTIONS, of_instructions(text))] if text else [])]:
                if is_same(record.approved.get(subject), raw):
                    approved.add(bytes(raw))
                else:
                    differing[subject] = raw
        # Only a new listing is news. Replicas that overwrote each other at every reading would never rest.
        record.withheld = {
            subject: each for subject, each in before.items() if subject in differing or not is_new
        }
        added = [
            subject
            for subject, raw in differing.items()
            if subject not in before or (is_new and not is_same(before[subject].definition, raw))
        ]
        record.withheld |= {subject: Withheld(differing[subject], clock.wall()) for subject in added}
        self.waiting = len(record.withheld)
        has_dropped = bool(before.keys() - record.withheld.keys())
        changes = [withheld_change(self.server, self.user, record, subject) for subject in added]
        new = encode(record) if added or has_dropped or stored is None else None
        return new, frozenset(approved), changes, has_dropped
