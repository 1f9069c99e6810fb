"""Watches servers' lists for one gateway: reports each change, and keeps the pins in step with the store."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from trunkline.access.rules import names_tool
from trunkline.cache.keys import key_of
from trunkline.catalog.changes.definitions import (
    TOOL,
    Definitions,
    Difference,
    ToolChange,
    changes_between,
    definitions_of,
)
from trunkline.catalog.changes.pins import Pins
from trunkline.catalog.changes.records import VERSION_KEY, add_to_history
from trunkline.config.models import Config, ServerConfig
from trunkline.config.remedies import command_line
from trunkline.core.call import Backend
from trunkline.core.caller import Caller
from trunkline.core.listing import Listing
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import lasting_name
from trunkline.observe.log import Allowance, logger
from trunkline.protocol.wire import readable
from trunkline.upstream.runtime import Runtime
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict
from trunkline.util.tasks import BackgroundTasks

_POLL = 0.5
_MOST_PINS, _MOST_REMEMBERED = 50_000, 10_000
# Of one change to a list, so many tools are reported. A server may replace a hundred thousand at once.
_MOST_REPORTED = 100
_CLOSING_PATIENCE = 5.0


class ToolWatch:
    """Reports changes to servers' tools, and reviews their pins.

    Exists only once a server is pinned, or a list has changed.
    """

    def __init__(self, runtime: Runtime, on_change: Callable[[str, str, str, str], None]) -> None:
        """`on_change` takes the user, the server, the tool and a summary."""
        self._runtime = runtime
        self._on_change = on_change
        self._pins: BoundedDict[tuple[str, str], Pins] = BoundedDict(_MOST_PINS)
        # By server and user: the listing that was last compared, and the newest.
        self._uncompared: dict[tuple[str, str], tuple[Listing, Listing]] = {}
        self._reported: BoundedDict[str, None] = BoundedDict(_MOST_REMEMBERED)
        self._lines = Allowance(20)
        self._comparing = asyncio.Lock()
        self._writes, self._poll = BackgroundTasks(), BackgroundTasks()

    # Pins

    def pins_for(self, backend: Backend, caller: Caller) -> Pins:
        server, user = backend.config, _owner(backend, caller)
        pins = self._pins.get((server.name, user))
        if pins is None or (pins.server is not server and _pinned_as(pins.server) != _pinned_as(server)):
            if not self._pins:
                self._poll.start(self._follow_store())
            pins = self._pins[server.name, user] = Pins(
                self._runtime.store, server, user, backend.gateway_tools
            )
        pins.server = server
        return pins

    def waiting(self) -> Counter[str]:
        """Count the changes that wait for approval, by server, without asking the store."""
        counts: Counter[str] = Counter()
        for (name, _), pins in self._pins.items():
            if (server := self._runtime.config.servers.get(name)) and server.pin:
                counts[name] += pins.waiting
        return counts

    async def review(self, backend: Backend, caller: Caller) -> None:
        """Wait until what the caller is offered has been judged, or cannot be."""
        pins = self.pins_for(backend, caller)
        # Bounded, or a list that changes without pause would keep its callers waiting for ever.
        for _ in range(3):
            if (listing := backend.listing(caller)) and pins.needs_review(listing) and not pins.has_failed:
                # In a task, since a caller who leaves must not end a review that others wait for.
                await asyncio.shield(self._writes.start(self._review(pins)))
        if pins.take_doubt():
            backend.renew_listing(caller)

    async def _review(self, pins: Pins, *, announces: bool = False) -> None:
        try:
            has_changed, changes = await pins.review()
        except StoreUnavailable as error:
            if not announces:
                logger.warning(
                    "%s: its pins cannot be read, so tools are withheld. %s", pins.server.name, error
                )
            return
        if has_changed:
            self._runtime.events.listing_replaced()
            if announces:
                self._runtime.events.list_changed(
                    pins.server.name,
                    "tools",
                    lambda caller: not caller.user or pins.user in ("", caller.user),
                )
        self._report(changes)

    async def _follow_store(self) -> None:
        known: object = self
        while True:
            await clock.sleep(_POLL)
            with suppress(StoreUnavailable):
                version = await self._runtime.store.get(VERSION_KEY)
                for pins in list(self._pins.values()):
                    pins.is_behind |= version != known
                    if pins.is_behind or pins.has_failed:
                        await self._review(pins, announces=True)
                known = version

    # Changes

    def listed(self, backend: Backend, owner: Caller, before: Listing | None, after: Listing) -> None:
        """An instance has other tools or instructions than it had."""
        if backend.config.pin:
            pins = self.pins_for(backend, owner)
            if before:
                pins.forget(before)
            if pins.needs_review(after):
                self._writes.start(self._review(pins))
        if before and "tools" in before.items:
            key = backend.name, _owner(backend, owner)
            if key not in self._uncompared:
                self._writes.start(self._compare(backend.config, key))
            self._uncompared[key] = self._uncompared.get(key, (before,))[0], after

    async def _compare(self, server: ServerConfig, key: tuple[str, str]) -> None:
        async with self._comparing:
            before, after = self._uncompared.pop(key)
            changes = await asyncio.to_thread(_changes, self._runtime.config, server, key[1], before, after)
            # Each user's instance of a server meets the same change.
            if changes := [change for change in changes if change.id not in self._reported]:
                for change in changes:
                    self._reported[change.id] = None
                self._report(changes)
                try:
                    await add_to_history(self._runtime.store, server, changes)
                except StoreUnavailable as error:
                    logger.info("%s: a change to its tools is only in this log. %s", server.name, error)

    def _report(self, changes: list[ToolChange]) -> None:
        for change in changes[:_MOST_REPORTED]:
            # Many servers add and remove tools as a matter of course.
            is_notable = change.withheld or change.kind in ("changed", "unmatched")
            if is_notable:
                self._on_change(change.user, change.server, readable(change.tool or "", 200), change.summary)
            if self._lines.take():
                whose = f"{change.server}, for {change.user}" if change.user else change.server
                command = command_line("approve", change.server, config=self._runtime.config.path)
                advice = f"; withheld until you run `{command}`" if change.withheld else ""
                (logger.warning if is_notable else logger.info)("%s: %s%s", whose, change.summary, advice)

    async def close(self) -> None:
        await self._poll.close()
        await self._writes.join(_CLOSING_PATIENCE)
        await self._writes.close()


def _pinned_as(server: ServerConfig) -> object:
    return lasting_name(server), server.acts_as_user


def _owner(backend: Backend, caller: Caller) -> str:
    """Without `auth`, people are told apart by the headers that they send."""
    if not backend.names_caller:
        return ""
    return (
        caller.user or f"headers {key_of([caller.headers.get(name) for name in backend.header_names])[:12]}"
    )


def _changes(
    config: Config, server: ServerConfig, user: str, before: Listing, after: Listing
) -> list[ToolChange]:
    old, new = (
        definitions_of(
            each.items["tools"].raws if "tools" in each.items else (), each.server_info.instructions
        )
        for each in (before, after)
    )
    changes = list(_unmatched_rules(config, server, user, old, new))
    for change in changes_between(server.name, user, old, new, clock.wall()):
        # The pins report what they withhold.
        if change.kind == "removed" or not server.pin:
            changes.append(change)
    return sorted(changes, key=lambda change: change.kind in ("added", "removed"))[:_MOST_REPORTED]


def _unmatched_rules(
    config: Config, server: ServerConfig, user: str, old: Definitions, new: Definitions
) -> Iterator[ToolChange]:
    """A renamed tool slips from under the rules that named it."""

    def matches(key: str, rule: str, tool: str) -> bool:
        if not key.startswith(("roles.", "toolsets.")):
            return fnmatchcase(tool, rule)
        exposed = server.exposed_name(tool, config.max_name_length)
        return names_tool(rule, config.servers, server.name, tool, exposed)

    rules = {"exclude": server.exclude, "arguments": tuple(server.arguments)}
    rules["confirm"] = () if isinstance(server.confirm, str) else server.confirm
    for name, role in config.roles.items():
        rules |= {f"roles.{name}.deny": role.deny, f"roles.{name}.arguments": tuple(role.arguments)}
    rules |= {f"toolsets.{name}.deny": toolset.deny for name, toolset in config.toolsets.items()}
    gone, offered = (
        [subject.removeprefix(TOOL) for subject in subjects if subject.startswith(TOOL)]
        for subjects in (sorted(old.keys() - new.keys()), new)
    )
    for key, rule in ((key, rule) for key, own in rules.items() for rule in own):
        lost = next((tool for tool in gone if matches(key, rule, tool)), None)
        if lost is not None and not any(matches(key, rule, tool) for tool in offered):
            id, difference = (
                key_of(server.name, user, key, rule, lost)[:16],
                Difference(key, json.dumps(rule), None),
            )
            yield ToolChange(id, server.name, user, lost, "unmatched", clock.wall(), [difference])
