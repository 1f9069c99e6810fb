"""Finds out whether a remote server has forgotten the session.

The spec has a server answer 404 then, but real ones answer 400, 401, 403, 410, 500, or 200 with an error.
Each of those may also be about the one call, and the call may have run. So the call fails, and a ping
decides: if that is refused too, the connection is retired and the next call gets a new handshake. Calls
that are made meanwhile wait for the verdict. Only a call that got 404 or 401 is ever sent again.
"""

import asyncio
import re

from trunkline.protocol.errors import METHOD_NOT_FOUND, NotDelivered, RpcError, ServerFailure
from trunkline.protocol.wire import Fields
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.health import send_ping
from trunkline.upstream.transports.http.failures import ConnectionDropped, HttpStatusError, status_of
from trunkline.util.tasks import BackgroundTasks, wait_for_all

FORGOTTEN = "it no longer knows the session, as after a restart"
_PING_SECONDS = 5.0
_ABOUT_SESSIONS = re.compile(r"session|not (been |yet )?initiali[sz]ed|before initiali[sz]", re.IGNORECASE)


class SessionCheck:
    """Pings after a refusal, and retires the connection if the session is gone."""

    def __init__(self, connection: Connection, tasks: BackgroundTasks) -> None:
        self._connection = connection
        self._tasks = tasks
        self.running: asyncio.Task[None] | None = None
        self._ping_status = 0

    def begin(self) -> None:
        connection = self._connection
        if self.running is None and connection.revision and not connection.ended.done():
            under_way = [request.reply for request in connection.pending.values() if request.call]
            self.running = self._tasks.start(self._ping(under_way))

    async def wait(self) -> None:
        """Hold back a call that has not been sent. Raises `NotDelivered` if the session is gone."""
        if self.running is not None:
            await wait_for_all([self.running])
        if self._connection.ended.done():
            raise NotDelivered(self._connection.ended.result())

    def after_reply(self, request: Pending) -> None:
        """Look at a request's outcome, which may be an error about the session under a good status."""
        error = None if request.reply.cancelled() else request.reply.exception()
        if isinstance(error, RpcError) and not request.modern and _ABOUT_SESSIONS.search(str(error)):
            self.begin()

    async def after_refusal(self, request: Pending, refusal: HttpStatusError) -> None:
        """Raises `NotDelivered` if the session is gone and the request certainly did not run."""
        status, names_session = refusal.status, _ABOUT_SESSIONS.search(refusal.words)
        is_unknown_method = refusal.error is not None and refusal.error.code == METHOD_NOT_FOUND
        if status == 429 or (is_unknown_method and not names_session):
            return
        if status != 404 and not (status == 401 and names_session):
            is_the_ping = self.running is not None and request.method == "ping"
            self.begin()
            if is_the_ping or self.running is None or status != 401:
                return
            await wait_for_all([self.running])
            if not self._connection.ended.done() or self._ping_status != status:
                return
        self._connection.retire(FORGOTTEN)
        raise NotDelivered(f"{FORGOTTEN} ({refusal})" if refusal.words else FORGOTTEN)

    async def _ping(self, under_way: list[asyncio.Future[Fields]]) -> None:
        connection, self._ping_status = self._connection, 0
        try:
            await connection.wait(send_ping(connection, _PING_SECONDS))
        except (RpcError, ServerFailure) as error:
            self._ping_status = status_of(error)
            if self._is_refusal(error, is_busy=not all(reply.done() for reply in under_way)):
                status = self._ping_status
                connection.retire(f"it answered a ping with HTTP {status}" if status else FORGOTTEN)
        finally:
            self.running = None

    def _is_refusal(self, error: Exception, *, is_busy: bool) -> bool:
        if isinstance(error, RpcError) and _ABOUT_SESSIONS.search(str(error)):
            return True
        if isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND:
            return self._connection.modern
        if self._ping_status in (502, 503, 504):
            # An overloaded front says so of any request, and a new session would cost the calls under way.
            return not is_busy
        return self._ping_status not in (0, 429) or isinstance(error, ConnectionDropped)
