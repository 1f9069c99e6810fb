"""The table of legacy HTTP sessions. Most clients never end theirs, so sessions expire and give way."""

import secrets
from collections import OrderedDict
from itertools import takewhile
from time import monotonic
from typing import TYPE_CHECKING

from trunkline.access.refusal import Refusal
from trunkline.front.desk import Desk
from trunkline.front.session import Session
from trunkline.protocol.wire import Fields
from trunkline.routing.viewer import Viewer

if TYPE_CHECKING:
    from trunkline.front.roaming import Roaming


class Sessions:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._all: dict[str, Session] = {}
        # Each user's sessions, the longest idle first.
        self._by_user: dict[str, OrderedDict[str, Session]] = {}
        self._roaming: Roaming | None = None
        if url := desk.router.config.redis:
            from trunkline.front import roaming

            self._roaming = roaming.Roaming(url, desk.router, self._drop)
        self.are_shared = self._roaming is not None

    def create(self, viewer: Viewer, params: Fields) -> Session:
        session = Session.initialize(secrets.token_hex(16), viewer, params)
        self._add(session)
        return session

    def _add(self, session: Session) -> None:
        while len(self._all) >= self._desk.router.config.limits.sessions:
            oldest = next(iter(max(self._by_user.values(), key=len).values()))
            self._end(oldest, "The session gave way to a newer one (limits.sessions).")
        self._all[session.id] = session
        self._by_user.setdefault(session.user, OrderedDict())[session.id] = session
        self._desk.open(session)
        if self._roaming:
            self._roaming.track(session)

    def find(self, id: str, viewer: Viewer) -> Session:
        """Raises a 404 `Refusal`, for another user's session too."""
        session = self._all.get(id)
        if session is None or session.user != viewer.user or session.only != viewer.only:
            raise Refusal(404, "The session has ended or is unknown. Send initialize again.")
        self._touch(session)
        return session

    async def catch_up(self, id: str, viewer: Viewer) -> None:
        """Learn what other replicas know of a session."""
        roaming = self._roaming
        assert roaming is not None
        if session := self._all.get(id):
            await roaming.check(session)
        elif (found := await roaming.load(id, viewer)) and id not in self._all:
            session, record = found
            self._add(session)
            await roaming.adopt(session, record)

    def _touch(self, session: Session) -> None:
        session.last_used = monotonic()
        self._by_user[session.user].move_to_end(session.id)

    async def changed(self, session: Session) -> None:
        """Called before each reply, so that what a client was told holds on every replica."""
        if self._roaming and self._all.get(session.id) is session:
            await self._roaming.publish(session)

    async def end(self, session: Session) -> None:
        self._end(session, "The client has ended the session.")
        if self._roaming:
            await self._roaming.publish_ends()

    def _end(self, session: Session, reason: str) -> None:
        """End a session on every replica."""
        self._drop(session, reason)
        if self._roaming:
            self._roaming.ended.add(session.id)

    def _drop(self, session: Session, reason: str) -> None:
        """End a session on this replica."""
        if self._all.get(session.id) is not session:
            return
        del self._all[session.id]
        if self._roaming:
            self._roaming.forget(session)
        own = self._by_user[session.user]
        del own[session.id]
        if not own:
            del self._by_user[session.user]
        self._desk.close(session, reason)

    def in_use(self, session: Session) -> None:
        """A connection is open for this session, so it is not idle."""
        if self._all.get(session.id) is session:
            self._touch(session)
            if self._roaming:
                self._roaming.due.add(session)

    async def sweep(self) -> None:
        long_ago = monotonic() - self._desk.router.config.limits.session_idle
        for own in list(self._by_user.values()):
            for session in list(takewhile(lambda session: session.last_used < long_ago, own.values())):
                self._drop(session, "The session has expired (limits.sessionIdle).")
        if self._roaming:
            await self._roaming.sweep()

    async def close(self) -> None:
        """Called at shutdown. The records stay, for the other replicas and the next start."""
        if self._roaming:
            await self._roaming.close()
