"""Closes and reopens the stream on which an instance hears what its server says unasked.

That is the GET stream in the legacy era, and `subscriptions/listen` in the modern one. Thousands of
users would each hold a connection for it, so those of idle instances are closed. A stream is opened again
before its instance's next call, since the server may ask its questions there.
"""

import asyncio
from collections.abc import Callable

from trunkline.protocol.wire import fields_of, text_of
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.transports.http.stream_budget import StreamBudget
from trunkline.upstream.transports.notice_stream import OPENING_SECONDS, NoticeStream
from trunkline.util.tasks import BackgroundTasks, wait_for_all


class StreamKeeper:
    """Keeps an instance's notice stream open while it is needed, and lets the budget close it otherwise."""

    def __init__(
        self,
        connection: Connection,
        budget: StreamBudget,
        notice_stream: NoticeStream,
        tasks: BackgroundTasks,
        post: Callable[[bytes, Pending], None],
        abandon: Callable[[Pending], object],
    ) -> None:
        """`post` and `abandon` begin and end the HTTP exchange of a request that stays pending."""
        self._connection = connection
        self._budget = budget
        self._notice_stream = notice_stream
        self._tasks = tasks
        self._post = post
        self._abandon = abandon
        self._listen: tuple[bytes, Pending] | None = None
        self._subscribed: set[str | None] = set()
        self._opening: asyncio.Task[None] | None = None
        self._answered: asyncio.Future[None] | None = None
        self._is_closed = False
        self.exists = False

    async def open_legacy(self) -> None:
        await self._notice_stream.start()
        if self._notice_stream.is_active:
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
        if self._is_closed:
            self._is_closed = False
            if reopen:
                self._opening = self._tasks.start(self._reopen())

    async def _reopen(self) -> None:
        try:
            if self._listen is None:
                await self._notice_stream.start()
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

    def close_if_idle(self) -> bool:
        listen = self._listen[1] if self._listen else None
        if (
            self._subscribed
            or self._opening
            or any(each is not listen for each in self._connection.pending.values())
        ):
            return False
        self._is_closed = True
        self._connection.notices_stopped()
        self._notice_stream.stop()
        if listen is not None:
            self._abandon(listen)
        return True

    def close(self) -> None:
        self.exists = False
        self._budget.drop(self)
