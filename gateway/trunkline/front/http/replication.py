"""Keeps this replica's copies of legacy sessions in step with their records, so that any replica serves any.

Each request first compares its copy with the record, and each change is written before it is confirmed
to the client. While Redis is down the copies serve alone, and catch up when it is back.
"""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from trunkline.core.caller import Caller, Endpoint
from trunkline.front.http.session_store import ENDED, MISSING, Opening, RedisSessionStore, SessionRecord
from trunkline.front.session import Session
from trunkline.gateway import Gateway
from trunkline.upstream.subscriptions import RESOURCES
from trunkline.util import clock
from trunkline.util.redis import RedisDown
from trunkline.util.tasks import BackgroundTasks, wait_for_all

# How long a request waits for its session's subscriptions to be restored. They go on without it.
_RESTORE_WAIT = 5


@dataclass(slots=True)
class _Copy:
    """How far one local session is in step with its record."""

    # The record as this replica last saw it. What the session has beyond that is yet to be written.
    known: SessionRecord
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    restoring: asyncio.Task[None] | None = None
    # Until when the session's requests wait for that.
    awaited_until: float = 0


class SessionReplicator:
    """Writes this replica's session changes to Redis, and takes up those of the others."""

    def __init__(self, url: str, gateway: Gateway, drop: Callable[[Session, str], None]) -> None:
        # For the next sweep: sessions with a connection open or changes unwritten, and ids that were ended.
        self._due: set[Session] = set()
        self._ended: set[str] = set()
        self._gateway = gateway
        self._drop = drop
        self._records = RedisSessionStore(url, lambda: gateway.config.limits.session_idle)
        self._replica = secrets.token_hex(8)
        self._copies: dict[Session, _Copy] = {}
        self._background = BackgroundTasks()

    async def load(self, id: str, caller: Caller) -> tuple[Session, SessionRecord] | None:
        """Rebuild a session from its record, if it is this caller's and can be served here."""
        try:
            record = await self._records.load(id)
        except RedisDown:
            # A 404 lets the client start a new session, which works without Redis.
            return None
        opening = record.opening
        if opening is None or (opening.user, opening.server, opening.toolset) != _place_of(caller):
            return None
        if record.home is not None or id in self._ended:
            return None
        return Session(id, caller, opening.revision, opening.capabilities, opening.info), record

    def track(self, session: Session) -> None:
        self._copies[session] = _Copy(SessionRecord())

    def forget(self, session: Session) -> None:
        if restoring := self._copies.pop(session).restoring:
            restoring.cancel()

    def keep_alive(self, session: Session) -> None:
        """Have the next sweep extend the record's life, and take up its changes."""
        self._due.add(session)

    def end(self, session: Session) -> None:
        """Have the other replicas told, by `publish_ends` or the next sweep."""
        self._ended.add(session.id)

    async def adopt(self, session: Session, record: SessionRecord) -> None:
        copy = self._copies[session]
        self._apply(session, copy, copy.known, record)
        await self._restored(copy)

    async def check(self, session: Session) -> None:
        """Take up what other replicas have done to a session. It is dropped if one has ended it."""
        copy = self._copies[session]
        stamp = await self._records.touch(session.id)
        if stamp is not None and (stamp != copy.known.stamp or stamp == MISSING):
            await self._exchange(session, copy)
        await self._restored(copy)

    async def publish(self, session: Session) -> None:
        copy = self._copies[session]
        if self._differs(session, copy.known):
            await self._exchange(session, copy)

    async def publish_ends(self) -> None:
        if ids := list(self._ended):
            with suppress(RedisDown):
                await self._records.end(ids)
                self._ended.difference_update(ids)

    async def sweep(self) -> None:
        await self.publish_ends()
        due, self._due = [session for session in self._due if session in self._copies], set()
        stamps = [self._records.touch(session.id) for session in due]
        for session, pending in zip(due, stamps, strict=True):
            stamp, copy = await pending, self._copies.get(session)
            if copy is None:
                continue
            if stamp is None:
                self._due.add(session)
            elif stamp != copy.known.stamp or self._differs(session, copy.known):
                await self._exchange(session, copy)
            else:
                self._follow_subscriptions(session, copy)

    async def close(self) -> None:
        await self._background.close()
        await self.publish_ends()
        await self._records.close()

    def _differs(self, session: Session, known: SessionRecord) -> bool:
        return (
            known.stamp == MISSING
            or session.client.log_level != known.log_level
            or session.subscriptions != known.subscriptions
            or (known.home is None and self._gateway.catalog.has_instances(session.id))
        )

    async def _exchange(self, session: Session, copy: _Copy) -> None:
        # In case this fails, or is cancelled.
        self._due.add(session)
        async with copy.lock:
            client, known = session.client, copy.known
            here = SessionRecord(
                known.opening
                or Opening(
                    session.user,
                    session.endpoint.server,
                    client.revision,
                    client.capabilities,
                    client.info,
                    _toolset_of(session.endpoint),
                ),
                client.log_level,
                frozenset(session.subscriptions),
                known.home or (self._replica if self._gateway.catalog.has_instances(session.id) else None),
            )
            with suppress(RedisDown):
                if session in self._copies:
                    record = await self._records.change(session.id, known, here)
                    if record.stamp == MISSING:
                        record = await self._records.change(session.id, SessionRecord(), here)
                    self._apply(session, copy, here, record)

    def _apply(self, session: Session, copy: _Copy, sent: SessionRecord, record: SessionRecord) -> None:
        """Take over what others have changed, and keep what has changed here since `sent`."""
        if record.stamp == ENDED:
            self._drop(session, "The session has ended.")
        elif record.home not in (None, self._replica):
            self._drop(session, "The session's servers run on another replica.")
        elif session in self._copies:
            copy.known = record
            if record.log_level != sent.log_level:
                session.client.log_level = record.log_level
            for uri in sent.subscriptions - record.subscriptions:
                session.subscriptions.discard(uri)
                self._gateway.subscriptions.unsubscribe(session.listener, RESOURCES, uri)
            session.subscriptions |= record.subscriptions - sent.subscriptions
            self._follow_subscriptions(session, copy)

    def _follow_subscriptions(self, session: Session, copy: _Copy) -> None:
        if _unrestored(session) and (copy.restoring is None or copy.restoring.done()):
            copy.restoring = self._background.start(self._subscribe(session))
            copy.awaited_until = clock.now() + _RESTORE_WAIT

    async def _subscribe(self, session: Session) -> None:
        subscriptions = self._gateway.subscriptions
        tried: set[str] = set()
        # More may arrive from other replicas meanwhile.
        while untried := _unrestored(session) - tried:
            tried |= untried
            for uri in untried:
                await subscriptions.try_to_subscribe(session.listener, RESOURCES, uri)
                if uri not in session.subscriptions:
                    subscriptions.unsubscribe(session.listener, RESOURCES, uri)

    async def _restored(self, copy: _Copy) -> None:
        if copy.restoring is not None and (left := copy.awaited_until - clock.now()) > 0:
            await wait_for_all([copy.restoring], left)


def _toolset_of(endpoint: Endpoint) -> str | None:
    return endpoint.toolset.name if endpoint.toolset else None


def _place_of(caller: Caller) -> tuple[str, str | None, str | None]:
    return caller.user, caller.endpoint.server, _toolset_of(caller.endpoint)


def _unrestored(session: Session) -> set[str]:
    return {uri for uri in session.subscriptions if (RESOURCES, uri) not in session.listener.topics}
