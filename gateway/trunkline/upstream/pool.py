"""The instances of one configured server, and which of them a caller gets.

An instance is in a slot, named by its user, session and header values. It leaves the slot by being retired,
after which it finishes its work and ends, or by being dismissed, which ends it at once. Nothing that a
call, a list or a new instance causes here takes longer with more instances.
"""

import asyncio
import weakref
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from trunkline.config.models import ServerConfig
from trunkline.config.variables import caller_inputs
from trunkline.core.caller import SESSION_OMITTED, Caller
from trunkline.core.listing import Failure, Listing
from trunkline.observe.log import logger
from trunkline.protocol.errors import LimitReached, NotDelivered, RouteOutdated, SessionRequired
from trunkline.upstream.connection import Pending
from trunkline.upstream.instance import Instance
from trunkline.upstream.instance_key import NOBODY, instance_key
from trunkline.upstream.lifecycle import State
from trunkline.upstream.oauth.choice import tokens_for
from trunkline.upstream.oauth.source import TokenSource
from trunkline.upstream.previews import Previews
from trunkline.upstream.runtime import Runtime
from trunkline.upstream.subscriptions import FAMILIES
from trunkline.upstream.superseded import Superseded
from trunkline.util import clock
from trunkline.util.tasks import alongside

# Without `limits.instances`. A child costs a process, and a remote instance only some memory.
_MOST_CHILDREN, _MOST_REMOTE = 1000, 10_000
# How many of the least recently used instances are looked at for one that can give way.
_CANDIDATES = 128
# Instances of one user and session that differ only in header values, past which the quiet ones end at once.
_MOST_HEADER_SETS = 8
# Personal instances past this many keep no snapshot.
_MOST_SNAPSHOTS = 500
_WARN_EVERY = 10.0
# The first is after a client's first lists.
_FIRST_RENEWAL_CHECK, _RENEWAL_CHECK_EVERY = 0.5, 3600.0

# The user, the session, and the values of the headers.
Slot = tuple[str, str | None, tuple[str | None, ...]]


class InstancePool:
    """Makes, finds and ends a server's instances, and owns their tasks."""

    def __init__(
        self, config: ServerConfig, runtime: Runtime, account_of: Callable[[str], TokenSource] | None = None
    ) -> None:
        """`account_of` gives a user's connected account, for a server that has those."""
        self.config = config
        self._account_of = account_of
        self._runtime = runtime
        names_user, self.header_names = caller_inputs(config)
        names_user |= runtime.has_users and config.acts_as_user
        has_many = not runtime.client_profile.single
        self.is_personal = has_many and bool(names_user or self.header_names)
        self.per_session = has_many and config.scope == "session"
        self._is_divided = (
            self.is_personal or self.per_session or (runtime.has_users and config.scope == "user")
        )
        # The least recently used comes first.
        self._instances: OrderedDict[Slot, Instance] = OrderedDict()
        self._by_user: dict[str, dict[Slot, None]] = {}
        self._by_session: dict[str, dict[Slot, None]] = {}
        self.retiring: set[Instance] = set()
        self._superseded = Superseded()
        self._quiet_timers: dict[Slot, clock.Timer] = {}
        # The latest word on the server's health from the instances that have left.
        self._past_health: tuple[float, Failure | None] = (0, None)
        self._previews: Previews[Slot] = Previews(_MOST_REMOTE, self._preview_ready)
        self._warn_at = 0.0
        self._tasks: TaskGroup | None = None
        # Set once a reload has put another pool in this one's place.
        self._has_successor = False
        # What a caller without an instance is shown. Unless it is `shared`, it never takes a call.
        self.template: Instance | None = None if self.is_personal else self._create(NOBODY)
        # The instance that everyone calls, if there is just one.
        self.shared = None if self._is_divided else self.template

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._tasks:
            if self.template:
                self._spawn(self.template)
                # One that failed last time is tried again, so that nobody is told of a failure that is over.
                if not (self.config.lazy and self.template.listing) or self.template.lifecycle.failure:
                    self.template.start(only_to_list=self._is_divided or self.config.lazy)
            try:
                async with alongside(self._renew_snapshots):
                    yield
            finally:
                self._tasks = None
                for timer in self._quiet_timers.values():
                    timer.cancel()
                self._previews.close()
                for instance in self.instances():
                    instance.lifecycle.dismiss()
        self._instances.clear()
        self.shared = self.template = None

    async def _renew_snapshots(self) -> None:
        await asyncio.sleep(_FIRST_RENEWAL_CHECK)
        while self.template:
            await self.template.renew_old_snapshot()
            await clock.sleep(_RENEWAL_CHECK_EVERY)

    def instances(self) -> Iterator[Instance]:
        if self.template:
            yield self.template
        yield from self._instances.values()
        yield from self.retiring

    def health(self) -> Failure | None:
        """Return the server's failure, unless any instance has worked since."""
        words = [self._past_health, *(instance.health() for instance in self.instances())]
        return max(words, key=lambda word: word[0])[1]

    def listing_for_refused(self, caller: Caller) -> Listing | None:
        return self._previews.listing(self.slot(caller))

    def preview(self, caller: Caller) -> Awaitable[None] | None:
        """Find out what a personal server offers a caller who got no instance. Returns what to wait for."""
        if self._tasks is None:
            return None
        slot = self.slot(caller)
        return self._previews.expect(slot, partial(self._create, self._owner(slot, caller)), self._tasks)

    def _preview_ready(self, slot: Slot) -> None:
        self._runtime.events.listing_replaced()
        for family in FAMILIES:
            self._runtime.events.list_changed(
                self.config.name, family, lambda caller: self.slot(caller) == slot, slot[0]
            )

    # Finding

    def slot(self, caller: Caller) -> Slot:
        session = caller.session if self.per_session else None
        headers = tuple(map(caller.headers.get, self.header_names)) if self.header_names else ()
        return caller.user, session, headers

    def running_for(self, caller: Caller) -> Instance | None:
        """Return the caller's instance without making one."""
        return self.shared or self._instances.get(self.slot(caller))

    def working_for(self, caller: Caller) -> list[Instance]:
        """Return the caller's instance and the retired ones that may still have work of theirs."""
        own = self.running_for(caller)
        return ([own] if own else []) + [
            each
            for each in self.retiring
            if not self._is_divided or (each.owner.user, each.owner.session) == self.slot(caller)[:2]
        ]

    def shown_to(self, caller: Caller) -> Instance | None:
        """Return the instance whose listing the caller sees."""
        own = self.running_for(caller)
        return own if own and (own.lists.listing or self.template is None) else self.template

    def instance_for(self, caller: Caller) -> Instance:
        """Raises `NotDelivered` for a missing header, and `LimitReached` when there is no room."""
        if self._tasks is None or self._has_successor:
            raise RouteOutdated
        if (instance := self.shared) is None:
            slot = self.slot(caller)
            if self.header_names:
                self._superseded.asked_for(slot)
            if (instance := self._instances.get(slot)) is None:
                return self._add(slot, caller)
            self._instances.move_to_end(slot)
        if instance.secret_files.paths and instance.secret_files.are_renewed():
            logger.info("%s: a file that its settings name has changed; starting it anew", self.config.name)
            return self._replace(instance)
        return instance

    def has_session(self, session: str) -> bool:
        return session in self._by_session

    # Making

    def _add(self, slot: Slot, caller: Caller) -> Instance:
        user, session, _ = slot
        if session == SESSION_OMITTED:
            raise SessionRequired
        for name in self.header_names:
            if name not in caller.headers:
                raise NotDelivered(f"the request has no {name} header, which this server's settings need")
        owner = self._owner(slot, caller)
        # Values that the settings cannot take are refused before another instance gives way to them.
        instance_key(self.config, owner)
        # Without `auth`, other values are other people's.
        if self.header_names and (user or session) and not self._superseded.is_device(slot):
            self._supersede(slot)
        self._make_room(user)
        self._previews.forget(slot)
        self._instances[slot] = instance = self._create(owner)
        self._by_user.setdefault(user, {})[slot] = None
        if session:
            self._by_session.setdefault(session, {})[slot] = None
        self._spawn(instance)
        if self.is_personal:
            self._runtime.events.listing_replaced()
            if not (self.config.lazy and instance.listing):
                instance.start(only_to_list=self.config.lazy)
        return instance

    def _owner(self, slot: Slot, caller: Caller) -> Caller:
        headers = {name: caller.headers[name] for name in self.header_names}
        return replace(NOBODY, user=slot[0], session=slot[1], headers=headers)

    def _create(self, owner: Caller) -> Instance:
        is_template = owner is NOBODY
        has_own_list = self.is_personal and owner.session is None
        return Instance(
            self.config,
            self._runtime,
            owner,
            credentials=self._account_of(owner.user)
            if self._account_of
            else tokens_for(self.config, self._runtime, owner),
            template=None if is_template else self.template,
            is_shared=not self._is_divided,
            keeps_snapshot=is_template or (has_own_list and len(self._instances) < _MOST_SNAPSHOTS),
            on_list_change=self._announce,
        )

    def _spawn(self, instance: Instance) -> None:
        assert self._tasks is not None
        self._tasks.start_soon(instance.live, name=f"instance of {self.config.name}")

    def _announce(self, source: weakref.ref[Instance], family: str) -> None:
        if instance := source():
            self._runtime.events.list_changed(
                self.config.name, family, lambda caller: self.shown_to(caller) is instance, _user_of(instance)
            )

    def _make_room(self, user: str) -> None:
        limit = self._runtime.config.limits.instances or (
            _MOST_CHILDREN if self.config.command else _MOST_REMOTE
        )
        free, own = limit - len(self._instances), self._by_user.get(user, {})
        # One user must not be able to keep the others out, so they get half of what the others leave.
        is_greedy = bool(user) and len(own) > free
        if free > 0 and not is_greedy:
            return
        for _ in range(min(_CANDIDATES, len(own if is_greedy else self._instances))):
            slot = next(iter(own if is_greedy else self._instances))
            if self._may_give_way(self._instances[slot]):
                self._dismiss(slot)
                return
            if is_greedy:
                own[slot] = own.pop(slot)
            else:
                self._instances.move_to_end(slot)
        held = f"{len(own)} instances for you" if is_greedy and free > 0 else f"{limit} instances"
        text = f'The server "{self.config.name}" runs {held} already (limits.instances).'
        if clock.now() >= self._warn_at:
            self._warn_at = clock.now() + _WARN_EVERY
            logger.warning("Refused %r: %s Raise the limit, or set the server's `idle`.", user, text)
        raise LimitReached(text)

    def _may_give_way(self, instance: Instance) -> bool:
        lifecycle = instance.lifecycle
        if instance.is_busy or instance.subscriptions or lifecycle.is_starting:
            return False
        # A child holds its user's state, which only `idle` declares dispensable.
        return not self.config.command or self.config.idle is not None or lifecycle.state is not State.READY

    # Replacing

    def reconfigure(self, config: ServerConfig) -> None:
        self.config = config
        for instance in self.instances():
            instance.reconfigure(config)

    def restart(self) -> None:
        for instance in [*filter(None, [self.template]), *self._instances.values()]:
            successor = self._replace(instance)
            if not successor.lifecycle.is_starting and (successor is self.template or instance.health()[1]):
                successor.start(only_to_list=self._is_divided or self.config.lazy)

    def restart_user(self, user: str) -> None:
        for slot in list(self._by_user.get(user, ()) if self._tasks else ()):
            successor = self._replace(self._instances[slot])
            if not successor.lifecycle.is_starting:
                successor.start(only_to_list=self.config.lazy)

    def follow_client(self) -> None:
        """The single client has declared other capabilities."""
        if self._tasks and self.shared and self.shared.has_old_offer():
            if initialize := self.shared.initialize_again():
                self._tasks.start_soon(self._replace_if_refused, self.shared, initialize)
            else:
                self._replace(self.shared)

    async def _replace_if_refused(self, instance: Instance, initialize: Pending) -> None:
        if not await instance.accepts(initialize) and self._tasks and instance is self.shared:
            self._replace(instance)

    def _replace(self, old: Instance) -> Instance:
        new = self._create(old.owner)
        if old is self.template:
            self.template, self.shared = new, self.shared and new
            for each in self._instances.values():
                each.template = new
        else:
            self._instances[self.slot(old.owner)] = new
        new.succeed(old)
        self._spawn(new)
        self._retire(old)
        return new

    def hand_over(self) -> None:
        """Send the calls that have not reached a server to the pool that a reload has made."""
        self._has_successor = True
        for instance in self.instances():
            instance.lifecycle.hand_over()

    def _retire(self, instance: Instance) -> None:
        assert self._tasks is not None
        instance.is_retired = True
        instance.lifecycle.hand_over()
        self.retiring.add(instance)
        self._tasks.start_soon(self._end_when_drained, instance)
        self._runtime.events.listing_replaced()
        if instance.subscriptions:
            self._runtime.events.instance_retired(_user_of(instance))

    async def _end_when_drained(self, instance: Instance) -> None:
        await instance.drained()
        self.retiring.discard(instance)
        instance.lifecycle.dismiss()

    async def drained(self) -> None:
        """Wait for the work that was begun, and end each instance as soon as it has none."""

        async def end(instance: Instance) -> None:
            await instance.drained()
            instance.lifecycle.hand_over()
            instance.lifecycle.dismiss()

        while unfinished := [each for each in self.instances() if not each.lifecycle.closed.is_set()]:
            await asyncio.gather(*map(end, unfinished))
            await asyncio.gather(*(each.lifecycle.closed.wait() for each in unfinished))

    # Ending

    def _supersede(self, new: Slot) -> None:
        user, session, _ = new
        peers = self._by_session.get(session, {}) if session else self._by_user.get(user, {})
        older = [slot for slot in peers if slot[:2] == new[:2]]
        for slot in older:
            self._superseded.suspect(slot)
            if slot not in self._quiet_timers:
                self._end_if_quiet(slot, at_once=False)
        for slot in sorted(older, key=self._superseded.is_device)[:-_MOST_HEADER_SETS]:
            if not self._instances[slot].is_busy:
                self._retire(self._take_out(slot))

    def _end_if_quiet(self, slot: Slot, *, at_once: bool = True) -> None:
        instance, quiet = self._instances[slot], self._superseded.quiet_needed(slot)
        left = quiet if instance.is_busy or not at_once else instance.calls.last_used + quiet - clock.now()
        if left <= 0:
            self._retire(self._take_out(slot))
        else:
            self._quiet_timers[slot] = clock.Timer(left, self._end_if_quiet, slot)

    def end_session(self, session: str) -> None:
        for slot in list(self._by_session.get(session, ())):
            self._dismiss(slot)
        for instance in self.retiring:
            if instance.owner.session == session:
                instance.lifecycle.dismiss()

    def end_user(self, user: str) -> None:
        for slot in list(self._by_user.get(user, ())):
            self._dismiss(slot)
        for instance in self.retiring:
            if _user_of(instance) == user:
                instance.lifecycle.dismiss()

    def _dismiss(self, slot: Slot) -> None:
        self._take_out(slot).lifecycle.dismiss()
        self._runtime.events.listing_replaced()

    def _take_out(self, slot: Slot) -> Instance:
        instance = self._instances.pop(slot)
        for index, name in ((self._by_user, slot[0]), (self._by_session, slot[1])):
            if name is not None and (slots := index.get(name)):
                del slots[slot]
                if not slots:
                    del index[name]
        if timer := self._quiet_timers.pop(slot, None):
            timer.cancel()
        self._past_health = max(self._past_health, instance.health(), key=lambda word: word[0])
        return instance


def _user_of(instance: Instance) -> str | None:
    return None if instance.owner is NOBODY else instance.owner.user
