"""The table of legacy HTTP sessions. Most clients never end theirs, so sessions expire and give way."""

import secrets
from collections import OrderedDict
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from trunkline.core.caller import Caller
from trunkline.core.http import HTTPError
from trunkline.core.quotas import Claim
from trunkline.front.handler import RequestHandler
from trunkline.front.session import Session
from trunkline.protocol.wire import Fields
from trunkline.util import clock

if TYPE_CHECKING:
    from trunkline.front.http.replication import SessionReplicator


class SessionTable:
    """Holds the sessions of both HTTP transports, and keeps them within the limits."""

    def __init__(self, handler: RequestHandler) -> None:
        self._handler = handler
        self._all: dict[str, Session] = {}
        self._claims: dict[str, Claim] = {}
        # Each user's sessions, the longest idle first.
        self._by_user: dict[str, OrderedDict[str, Session]] = {}
        self._replicator: SessionReplicator | None = None
        if url := handler.gateway.config.redis:
            from trunkline.front.http import replication

            self._replicator = replication.SessionReplicator(url, handler.gateway, self.drop)
        self.are_shared = self._replicator is not None

    def create(self, caller: Caller, params: Fields) -> Session:
        session = Session.initialize(secrets.token_hex(16), caller, params)
        self.add(session)
        return session

    def add(self, session: Session) -> None:
        while len(self._all) >= self._handler.gateway.config.limits.sessions:
            oldest = next(iter(max(self._by_user.values(), key=len).values()))
            self._end(oldest, "The session gave way to a newer one (limits.sessions).")
        claim = Claim(partial(self._end, session))
        self._handler.gateway.quotas.of(session.user).reserve(claim, session.size)
        self._claims[session.id] = claim
        self._all[session.id] = session
        self._by_user.setdefault(session.user, OrderedDict())[session.id] = session
        self._handler.open(session)
        if self._replicator and not session.ends_with_stream:
            self._replicator.track(session)

    def find(self, id: str, caller: Caller, *, ends_with_stream: bool = False) -> Session:
        """Raises a 404 `HTTPError`, for another user's session too."""
        session = self._all.get(id)
        if (
            session is None
            or session.user != caller.user
            or session.endpoint != caller.endpoint
            or session.ends_with_stream != ends_with_stream
        ):
            remedy = "Open a new stream" if ends_with_stream else "Send initialize again"
            raise HTTPError(404, f"The session has ended or is unknown. {remedy}.")
        self._touch(session)
        return session

    async def catch_up(self, id: str, caller: Caller) -> None:
        """Learn what other replicas know of a session."""
        replicator = self._replicator
        assert replicator is not None
        if session := self._all.get(id):
            if not session.ends_with_stream:
                await replicator.check(session)
        elif (found := await replicator.load(id, caller)) and id not in self._all:
            session, record = found
            self.add(session)
            await replicator.adopt(session, record)

    def _touch(self, session: Session) -> None:
        session.last_used = clock.roughly_now
        self._by_user[session.user].move_to_end(session.id)

    async def changed(self, session: Session) -> None:
        """Called before each reply, so that what a client was told holds on every replica."""
        if self._replicator and self._all.get(session.id) is session:
            await self._replicator.publish(session)

    async def end(self, session: Session) -> None:
        self._end(session, "The client has ended the session.")
        if self._replicator:
            await self._replicator.publish_ends()

    def _end(self, session: Session, reason: str) -> None:
        """End a session on every replica."""
        self.drop(session, reason)
        if self._replicator:
            self._replicator.end(session)

    def drop(self, session: Session, reason: str) -> None:
        """End a session on this replica."""
        if self._all.get(session.id) is not session:
            return
        del self._all[session.id]
        self._handler.gateway.quotas.of(session.user).release(self._claims.pop(session.id))
        if self._replicator and not session.ends_with_stream:
            self._replicator.forget(session)
        own = self._by_user[session.user]
        del own[session.id]
        if not own:
            del self._by_user[session.user]
        self._handler.close(session, reason)

    def in_use(self, session: Session) -> None:
        """A connection is open for this session, so it is not idle."""
        if self._all.get(session.id) is session:
            self._touch(session)
            if self._replicator:
                self._replicator.keep_alive(session)

    async def sweep(self) -> None:
        long_ago = clock.now() - self._handler.gateway.config.limits.session_idle
        for own in list(self._by_user.values()):
            for session in list(takewhile(lambda session: session.last_used < long_ago, own.values())):
                self.drop(session, "The session has expired (limits.sessionIdle).")
        if self._replicator:
            await self._replicator.sweep()

    async def close(self) -> None:
        """Called at shutdown. The records stay, for the other replicas and the next start."""
        if self._replicator:
            await self._replicator.close()
