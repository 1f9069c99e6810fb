"""One configured server, and which of its instances a caller gets."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from time import monotonic

from msgspec.structs import replace

from trunkline.config.launch.prepare import caller_inputs
from trunkline.config.models import ServerConfig
from trunkline.core.caller import SESSION_OMITTED, Caller
from trunkline.protocol.errors import LimitReached, NotDelivered, SessionRequired
from trunkline.protocol.names import tag_of
from trunkline.upstream.instance import Instance
from trunkline.upstream.instance_key import NOBODY
from trunkline.upstream.runtime import Runtime

_LONG_IDLE = 3600.0


class InstancePool:
    def __init__(self, config: ServerConfig, runtime: Runtime) -> None:
        self.config = config
        self.name = config.name
        self.tag = tag_of(config.prefix)
        self._runtime = runtime
        names_user, self.header_names = caller_inputs(config)
        self.is_personal = runtime.sole is None and bool(names_user or self.header_names)
        self.per_session = runtime.sole is None and config.scope == "session"
        is_divided = self.is_personal or self.per_session or (runtime.has_users and config.scope == "user")
        self._instances: dict[Hashable, Instance] = {}
        # The instance that everyone calls, if there is just one.
        self.shared = None if is_divided else self._create(NOBODY, on_demand=config.lazy)
        # What a caller without an instance is shown. Unless it is `shared`, it never takes a call.
        self.template = self.shared or (None if self.is_personal else self._create(NOBODY, on_demand=True))

    def start(self) -> None:
        if (template := self.template) and not (self.config.lazy and template.listing):
            template.start(only_to_list=template.on_demand)

    def instances(self) -> Iterator[Instance]:
        if self.template:
            yield self.template
        yield from self._instances.values()

    def follow_limits(self) -> None:
        for instance in self.instances():
            if run := instance.lifecycle.run:
                run.follow_limits()

    def _slot(self, caller: Caller) -> Hashable:
        session = caller.session if self.per_session else None
        return caller.user, session, *(caller.headers.get(name) for name in self.header_names)

    def running_for(self, caller: Caller) -> Instance | None:
        """Return the caller's instance without making one."""
        return self.shared or self._instances.get(self._slot(caller))

    def shown_to(self, caller: Caller) -> Instance | None:
        """Return the instance whose listing the caller sees."""
        own = self.running_for(caller)
        return own if own and (own.lists.listing or self.template is None) else self.template

    def instance_for(self, caller: Caller) -> Instance:
        """Raises `NotDelivered` for a missing header, and `LimitReached` when there is no room."""
        if found := self.running_for(caller):
            return found
        if self.per_session and caller.session == SESSION_OMITTED:
            raise SessionRequired
        for name in self.header_names:
            if name not in caller.headers:
                raise NotDelivered(f"the request has no {name} header, which this server's settings need")
        headers = {name: caller.headers[name] for name in self.header_names}
        session = caller.session if self.per_session else None
        instance = self._create(replace(NOBODY, user=caller.user, session=session, headers=headers))
        self._make_room(caller.user)
        self._instances[self._slot(caller)] = instance
        self._runtime.events.listing_replaced()
        if self.is_personal and not (self.config.lazy and instance.listing):
            instance.start(only_to_list=self.config.lazy)
        return instance

    def _create(self, owner: Caller, *, on_demand: bool = True) -> Instance:
        template = None if owner is NOBODY else self.template
        return Instance(
            self.config,
            self._runtime,
            owner,
            on_demand=on_demand,
            template=template,
            on_list_change=self._announce,
        )

    def _announce(self, source: Instance, family: str) -> None:
        self._runtime.events.list_changed(self.name, family, lambda caller: self.shown_to(caller) is source)

    def _make_room(self, user: str) -> None:
        limit = self._runtime.config.limits.instances
        if len(self._instances) < limit:
            return
        held = Counter(instance.owner.user for instance in self._instances.values())
        long_ago = monotonic() - _LONG_IDLE
        spare = [
            (instance.calls.last_used, number, slot)
            for number, (slot, instance) in enumerate(self._instances.items())
            if not instance.calls
            and (
                (instance.calls.last_used < long_ago and not instance.subscriptions)
                or instance.lifecycle.state == "stopped"
                # One user must not be able to keep the others out.
                or held[instance.owner.user] > held[user] + 1
            )
        ]
        if not spare:
            raise LimitReached(f'The server "{self.name}" runs {limit} instances already (limits.instances).')
        self._drop(min(spare)[2])

    def end_session(self, session: str) -> None:
        if self.per_session:
            for slot in [
                slot for slot, instance in self._instances.items() if instance.owner.session == session
            ]:
                self._drop(slot)

    def has_session(self, session: str) -> bool:
        return self.per_session and any(each.owner.session == session for each in self._instances.values())

    def _drop(self, slot: Hashable) -> None:
        self._runtime.closing_tasks.start(self._instances.pop(slot).close())
        self._runtime.events.listing_replaced()

    async def close(self) -> None:
        await asyncio.gather(*(instance.close() for instance in self.instances()))
