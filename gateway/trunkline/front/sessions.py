"""The table of legacy HTTP sessions. Most clients never end theirs, so sessions expire and give way."""

import secrets
from collections import OrderedDict
from itertools import takewhile
from time import monotonic

from trunkline.front.desk import Desk
from trunkline.front.session import Session
from trunkline.front.web import Refusal
from trunkline.protocol.wire import Fields
from trunkline.routing.viewer import Viewer


class Sessions:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._all: dict[str, Session] = {}
        # Each user's sessions, the longest idle first.
        self._by_user: dict[str, OrderedDict[str, Session]] = {}

    async def create(self, viewer: Viewer, params: Fields) -> Session:
        session = Session.initialize(secrets.token_hex(16), viewer, params)
        self._add(session)
        return session

    def _add(self, session: Session) -> None:
        while len(self._all) >= self._desk.router.config.limits.sessions:
            oldest = next(iter(max(self._by_user.values(), key=len).values()))
            self._drop(oldest, "The session gave way to a newer one (limits.sessions).")
        self._all[session.id] = session
        self._by_user.setdefault(session.user, OrderedDict())[session.id] = session
        self._desk.open(session)

    async def find(self, id: str, viewer: Viewer) -> Session:
        """Raises a 404 `Refusal`, for another user's session too."""
        session = self._all.get(id)
        if session is None or session.user != viewer.user or session.only != viewer.only:
            raise Refusal(404, "The session has ended or is unknown. Send initialize again.")
        self._touch(session)
        return session

    def _touch(self, session: Session) -> None:
        session.last_used = monotonic()
        self._by_user[session.user].move_to_end(session.id)

    async def changed(self, session: Session) -> None:
        """Called after each request of a session that is not a plain call."""

    async def end(self, session: Session) -> None:
        self._drop(session, "The client has ended the session.")

    def _drop(self, session: Session, reason: str) -> None:
        if self._all.pop(session.id, None) is None:
            return
        own = self._by_user[session.user]
        del own[session.id]
        if not own:
            del self._by_user[session.user]
        self._desk.close(session, reason)

    def in_use(self, session: Session) -> None:
        """A connection is open for this session, so it is not idle."""
        if session.id in self._all:
            self._touch(session)

    async def sweep(self) -> None:
        long_ago = monotonic() - self._desk.router.config.limits.session_idle
        for own in list(self._by_user.values()):
            for session in list(takewhile(lambda session: session.last_used < long_ago, own.values())):
                self._drop(session, "The session has expired (limits.sessionIdle).")

    async def close(self) -> None:
        """Called at shutdown."""
