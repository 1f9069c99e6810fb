"""Closes and reopens the stream on which an instance hears what its server says unasked.

That is the GET stream in the legacy era, and `subscriptions/listen` in the modern one. Thousands of
users would each hold a connection for it, so the pool has the idle ones rest. A stream is opened again before
its instance's next call, since the server may ask its questions there.
"""

import asyncio
from collections.abc import Callable

from trunkline.protocol.wire import fields_of, text_of
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.transports.http.pool import StreamBudget
from trunkline.upstream.transports.listener import OPENING_SECONDS, NoticeStream
from trunkline.util.tasks import BackgroundTasks, wait_for_all


class StandingStream:
    """Knows whether an instance needs its stream."""

    def __init__(
        self,
        connection: Connection,
        budget: StreamBudget,
        listener: NoticeStream,
        tasks: BackgroundTasks,
        post: Callable[[bytes, Pending], None],
        hang_up: Callable[[Pending], object],
    ) -> None:
        """`post` and `hang_up` begin and end the HTTP exchange of a request that stays pending."""
        self._connection = connection
        self._budget = budget
        self._listener = listener
        self._tasks = tasks
        self._post = post
        self._hang_up = hang_up
        self._listen: tuple[bytes, Pending] | None = None
        self._subscribed: set[str | None] = set()
        self._opening: asyncio.Task[None] | None = None
        self._answered: asyncio.Future[None] | None = None
        self._is_resting = False
        self.exists = False

    async def open_legacy(self) -> None:
        await self._listener.start()
        if self._listener.is_active:
            self.exists = True
            self._budget.use(self)

    def note(self, frame: bytes, request: Pending) -> None:
        """Follow the gateway's own requests, which tell what the stream is needed for."""
        if request.method == "resources/subscribe":
            self._subscribed.add(text_of(request.params.get("uri")))
            self._use()
        elif request.method == "resources/unsubscribe":
            self._subscribed.discard(text_of(request.params.get("uri")))
        elif request.method == "subscriptions/listen":
            wanted = fields_of(request.params.get("notifications"))
            self._subscribed = {kind for kind in wanted if not kind.endswith("ListChanged")}
            if self._opening is not None:
                self._opening.cancel()
            self._listen, self._opening, self.exists = (frame, request), None, True
            self._use(reopen=False)

    def before_call(self) -> asyncio.Task[None] | None:
        """Return the opening of the stream, if the call has to wait for that."""
        self._use()
        return self._opening

    def _use(self, *, reopen: bool = True) -> None:
        if not self.exists:
            return
        self._budget.use(self)
        if self._is_resting:
            self._is_resting = False
            if reopen:
                self._opening = self._tasks.start(self._reopen())

    async def _reopen(self) -> None:
        try:
            if self._listen is None:
                await self._listener.start()
            elif self._listen[1].id in self._connection.pending:
                self._answered = asyncio.get_running_loop().create_future()
                self._post(*self._listen)
                self._connection.notices_resumed()
                await wait_for_all([self._answered], OPENING_SECONDS)
            self._connection.listener.check_for_missed_changes()
        finally:
            self._opening = None

    def note_response(self, request: Pending) -> None:
        if request.method == "subscriptions/listen" and self._answered and not self._answered.done():
            self._answered.set_result(None)

    def rest(self) -> bool:
        listen = self._listen[1] if self._listen else None
        if (
            self._subscribed
            or self._opening
            or any(each is not listen for each in self._connection.pending.values())
        ):
            return False
        self._is_resting = True
        self._connection.notices_stopped()
        self._listener.stop()
        if listen is not None:
            self._hang_up(listen)
        return True

    def close(self) -> None:
        self.exists = False
        self._budget.drop(self)
