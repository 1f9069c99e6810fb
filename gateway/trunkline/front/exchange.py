"""One HTTP request on a connection, from its headers to the end of its response."""

import asyncio
from http import HTTPStatus
from time import monotonic
from typing import TYPE_CHECKING

from trunkline.front.accounts import Account
from trunkline.front.outlet import Outlet
from trunkline.front.web import Headers, Refusal, Request, Response
from trunkline.protocol import envelope, framing

if TYPE_CHECKING:
    from trunkline.front.http1 import Connection
    from trunkline.routing.viewer import Viewer

_STATUS = {
    status.value: b"HTTP/1.1 %d %b\r\n" % (status.value, status.phrase.encode()) for status in HTTPStatus
}
_STREAM = (
    b"content-type: text/event-stream\r\ncache-control: no-cache, no-transform\r\nx-accel-buffering: no\r\n"
)
# This much of a body is read before anyone has agreed to take it.
UNCLAIMED = 2**16


class Exchange(Outlet):
    # Class-level defaults keep the usual request cheap.
    account: Account | None = None
    viewer: "Viewer | None" = None
    # The task to end if the caller's credential stops being good.
    task: asyncio.Task[None] | None = None
    extra_headers: Headers = ()
    may_stream = streaming = finished = complete = claimed = ends_with_connection = False
    reserved = size = 0
    _stirred: asyncio.Future[None] | None = None

    def __init__(
        self, connection: "Connection", request: Request, keep_alive: bool, chunked_reply: bool
    ) -> None:
        self.connection = connection
        self.request = request
        self.keep_alive = keep_alive
        self.last_sent = monotonic()
        self._chunked = chunked_reply
        self._parts: list[bytes] = []

    # The request's body

    def feed(self, data: bytes) -> None:
        self.size += len(data)
        if not self.finished:
            self._parts.append(data)
            self.stir()

    def stir(self) -> None:
        if self._stirred is not None and not self._stirred.done():
            self._stirred.set_result(None)

    async def body(self, account: Account, limit: int) -> bytes:
        """Read the body, refusing it before it takes memory that its user may not have."""
        self.account, self.claimed = account, True
        if not self.complete:
            await self._upload(account, limit)
        if self.size > limit:
            raise _too_large(limit)
        account.reserve(self.size)
        self.reserved = self.size
        body, self._parts = b"".join(self._parts), []
        return body

    async def _upload(self, account: Account, limit: int) -> None:
        # Only what has arrived is counted, or empty promises could use up the user's room.
        promised, held = int(self.request.headers.get(b"content-length", 0)), 0
        try:
            while not self.complete:
                if self.finished:
                    raise Refusal(400, "The body was cut short.")
                if (size := max(promised, self.size)) > limit:
                    raise _too_large(limit)
                account.hold(self, held, incoming=True)
                account.make_room(size - held)
                account.hold(self, held := self.size, incoming=True)
                if self._stirred is None and b"expect" in self.request.headers:
                    self.connection.send(b"HTTP/1.1 100 Continue\r\n\r\n")
                self.connection.resume()
                self._stirred = asyncio.get_running_loop().create_future()
                await self._stirred
        finally:
            account.hold(self, 0)

    def abort(self) -> None:
        self.connection.abort()

    # The response

    def _head(self, status: int, own: bytes, headers: Headers) -> bytes:
        if headers or self.extra_headers:
            own += b"".join(b"%b: %b\r\n" % pair for pair in (*headers, *self.extra_headers))
        return _STATUS[status] + own + (b"\r\n" if self.keep_alive else b"connection: close\r\n\r\n")

    def respond(self, response: Response) -> None:
        """Send the whole response; after a stream has begun, its body is the last event."""
        if self.finished:
            return
        body = response.body
        if self.streaming:
            last = self._chunk(framing.event(body)) if body else b""
            self.connection.send(last, b"0\r\n\r\n" if self._chunked else b"")
        else:
            own = b"content-length: %d\r\n" % len(body) if response.status != 204 else b""
            if body:
                own += b"content-type: %b\r\n" % response.content_type
            head = self._head(response.status, own, response.headers)
            self.connection.send(head, b"" if self.request.method == "HEAD" else body)
        self.finished = True
        self._parts = []
        self.connection.finished(self)

    def open_stream(self) -> None:
        if not self.streaming:
            self.streaming = True
            self.keep_alive = self.keep_alive and self._chunked
            self.connection.send(
                self._head(200, _STREAM + b"transfer-encoding: chunked\r\n" * self._chunked, ())
            )

    def _chunk(self, data: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data

    def _stream(self, data: bytes) -> bool:
        if self.finished or not self.may_stream:
            return False
        self.open_stream()
        self.connection.send(self._chunk(data))
        self.last_sent = monotonic()
        return True

    def write(self, frame: bytes) -> bool:
        return self._stream(framing.event(frame))

    def keep_open(self) -> None:
        """Show proxies and the client that a long call or a quiet stream is alive."""
        self._stream(b": keep-alive\n\n")

    def unsent(self) -> int:
        return 0 if self.finished else self.connection.unsent()

    def disconnected(self) -> None:
        if not self.finished:
            self.finished = True
            self.stir()
            if self.session is not None:
                self.session.detach(self)
            if self.task is not None and self.ends_with_connection:
                self.task.cancel()


def _too_large(limit: int) -> Refusal:
    return Refusal(413, str(envelope.oversize(b"", limit)))
