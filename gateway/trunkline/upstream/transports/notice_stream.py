"""A legacy session's GET stream, on which a server says what belongs to no POST."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from trunkline.protocol.errors import ServerFailure
from trunkline.protocol.framing import Events, Room
from trunkline.upstream.connection import Connection
from trunkline.upstream.transports.flood import take_in_turns
from trunkline.upstream.transports.http.connection import ClientResponse
from trunkline.upstream.transports.http.failures import is_transient
from trunkline.upstream.transports.session_check import SessionCheck
from trunkline.util.tasks import BackgroundTasks, wait_for_all

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
# Some servers hold back the headers until they have something to say.
OPENING_SECONDS = 0.25


class NoticeStream:
    """Keeps the stream open, and opens it again where it broke off."""

    def __init__(
        self,
        connection: Connection,
        open_stream: Callable[[str | None], Awaitable[ClientResponse]],
        check: SessionCheck,
        tasks: BackgroundTasks,
        has_session: Callable[[], bool],
    ) -> None:
        self._connection = connection
        self._open_stream = open_stream
        self._check = check
        self._tasks = tasks
        self._has_session = has_session
        self._events = Events(connection.limit)
        self._has_worked = False
        self._task: asyncio.Task[None] | None = None
        # Done when an attempt to open the stream has failed, so that nothing can be expected on it.
        self.lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def is_active(self) -> bool:
        return self._task is not None and not self._task.done()

    async def start(self) -> None:
        opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._task = self._tasks.start(self._listen(opened))
        await wait_for_all([opened], OPENING_SECONDS)

    def stop(self) -> None:
        if self._task is not None:
            self._task.cancel()
            self._task = None

    async def _listen(self, opened: asyncio.Future[None]) -> None:
        pause = _FIRST_PAUSE
        while True:
            if self.lost.done():
                self.lost = asyncio.get_running_loop().create_future()
            response = None
            # A stateless server may hold the stream open, though it has no client to tell on it.
            if self._has_session():
                self._connection.notices_resumed()
            else:
                self._connection.notices_stopped()
            with suppress(ServerFailure):
                response = await self._open_stream(self._events.last_id)
            if not opened.done():
                opened.set_result(None)
            if response is not None and may_be_event_stream(response):
                self._has_worked, pause = True, _FIRST_PAUSE
                await self._read(response)
                self._connection.notices_stopped()
            else:
                self._connection.notices_stopped()
                self.lost.set_result(None)
                if response is not None and not await self._may_open_later(response):
                    return
            pause = min(pause * 2, _LONGEST_PAUSE)
            await asyncio.sleep(max(self._events.retry or 0, pause))

    async def _read(self, response: ClientResponse) -> None:
        self._events = continued(self._events, self._connection.limit, self._connection.account)
        take = partial(self._take, self._events)
        try:
            with suppress(ServerFailure):
                while not response.at_end():
                    await take_in_turns(await response.read(), take)
        finally:
            self._events.close()
            response.close()

    def _take(self, events: Events, data: bytes) -> None:
        for kind, message in events.feed(data):
            if kind == b"message":
                self._connection.receive(message)

    async def _may_open_later(self, response: ClientResponse) -> bool:
        await response.excerpt(0.05)
        if self._has_worked and not is_transient(response.status):
            self._check.begin()
            # Either the session is gone, or only its record of past events is.
            was_resuming, self._events.last_id = self._events.last_id is not None, None
            return was_resuming or response.status == 401
        return is_transient(response.status)


def may_be_event_stream(response: ClientResponse) -> bool:
    """Tell whether the answer to a GET is one. The TypeScript SDK does not look at its type."""
    kind = response.headers.get(b"content-type", b"text/plain").lower()
    is_untyped = kind.startswith((b"text/plain", b"application/octet")) and not response.is_whole
    return response.status == 200 and (
        response.is_event_stream() or (is_untyped and b"content-length" not in response.headers)
    )


def continued(events: Events, limit: int, room: Room) -> Events:
    """Return a reader for the next stream, without what the last one left half said."""
    following = Events(limit, room)
    following.last_id, following.retry = events.last_id, events.retry
    return following
