"""One configured server, and which of its instances a caller gets."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from time import monotonic

from trunkline.config.launch import caller_inputs
from trunkline.config.models import ServerConfig
from trunkline.protocol.errors import LimitReached, NotDelivered
from trunkline.protocol.names import tag_of
from trunkline.upstream.caller import NOBODY, Caller
from trunkline.upstream.instance import Instance
from trunkline.upstream.site import Site

_LONG_IDLE = 3600.0


class Server:
    def __init__(self, config: ServerConfig, site: Site) -> None:
        self.config = config
        self.name = config.name
        self.tag = tag_of(config.prefix)
        self._site = site
        names_user, self.header_names = caller_inputs(config)
        self.is_personal = site.sole is None and bool(names_user or self.header_names)
        self.per_session = site.sole is None and config.scope == "session"
        is_divided = self.is_personal or self.per_session or (site.has_users and config.scope == "user")
        self._instances: dict[Hashable, Instance] = {}
        # The instance that everyone calls, if there is just one.
        self.only = None if is_divided else self._create(NOBODY, on_demand=config.lazy)
        # What a caller without an instance is shown. Unless it is `only`, it never takes a call.
        self.model = self.only or (None if self.is_personal else self._create(NOBODY, on_demand=True))

    def start(self) -> None:
        if (model := self.model) and not (self.config.lazy and model.listing):
            model.start(only_to_list=model.on_demand)

    def instances(self) -> Iterator[Instance]:
        if self.model:
            yield self.model
        yield from self._instances.values()

    def follow_limits(self) -> None:
        for instance in self.instances():
            if link := instance.supervisor.link:
                link.follow_limits()

    def _slot(self, caller: Caller) -> Hashable:
        session = caller.session if self.per_session else None
        return caller.user, session, *(caller.headers.get(name) for name in self.header_names)

    def running_for(self, caller: Caller) -> Instance | None:
        """Return the caller's instance without making one."""
        return self.only or self._instances.get(self._slot(caller))

    def shown_to(self, caller: Caller) -> Instance | None:
        """Return the instance whose listing the caller sees."""
        own = self.running_for(caller)
        return own if own and (own.lists.listing or self.model is None) else self.model

    def instance_for(self, caller: Caller) -> Instance:
        """Raises `NotDelivered` for a missing header, and `LimitReached` when there is no room."""
        if found := self.running_for(caller):
            return found
        for name in self.header_names:
            if name not in caller.headers:
                raise NotDelivered(f"the request has no {name} header, which this server's settings need")
        headers = {name: caller.headers[name] for name in self.header_names}
        instance = self._create(Caller(caller.user, caller.session if self.per_session else None, headers))
        self._make_room(caller.user)
        self._instances[self._slot(caller)] = instance
        self._site.events.listing_replaced()
        if self.is_personal and not (self.config.lazy and instance.listing):
            instance.start(only_to_list=self.config.lazy)
        return instance

    def _create(self, owner: Caller, *, on_demand: bool = True) -> Instance:
        model = None if owner is NOBODY else self.model
        return Instance(self.config, self._site, owner, on_demand=on_demand, model=model)

    def _make_room(self, user: str) -> None:
        limit = self._site.config.limits.instances
        if len(self._instances) < limit:
            return
        held = Counter(instance.owner.user for instance in self._instances.values())
        long_ago = monotonic() - _LONG_IDLE
        spare = [
            (instance.last_used, number, slot)
            for number, (slot, instance) in enumerate(self._instances.items())
            if not instance.calls
            and (
                (instance.last_used < long_ago and not instance.subscriptions)
                or instance.supervisor.state == "stopped"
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
        self._site.leavers.start(self._instances.pop(slot).close())
        self._site.events.listing_replaced()

    async def close(self, *, after_calls: bool = False) -> None:
        try:
            while after_calls and any(instance.calls for instance in self.instances()):
                await asyncio.sleep(0.05)
        finally:
            await asyncio.gather(*(instance.close() for instance in self.instances()))
