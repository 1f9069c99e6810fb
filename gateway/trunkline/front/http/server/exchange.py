"""One HTTP request on a connection, from its headers to the end of its response."""

import asyncio
from http import HTTPStatus
from time import monotonic
from typing import TYPE_CHECKING

from trunkline.core.http import Headers, HTTPError, Request, Response
from trunkline.front.channel import ClientChannel
from trunkline.front.quotas import UserQuota
from trunkline.protocol import envelope, framing

if TYPE_CHECKING:
    from trunkline.core.caller import Caller
    from trunkline.front.http.server.connection import HttpConnection

_STATUS = {
    status.value: b"HTTP/1.1 %d %b\r\n" % (status.value, status.phrase.encode()) for status in HTTPStatus
}
_STREAM = (
    b"content-type: text/event-stream\r\ncache-control: no-cache, no-transform\r\nx-accel-buffering: no\r\n"
)


class Exchange(ClientChannel):
    def __init__(self, connection: "HttpConnection", request: Request, keep_alive: bool) -> None:
        self.connection = connection
        self.request = request
        self.keep_alive = keep_alive
        self.quota: UserQuota | None = None
        self.caller: Caller | None = None
        self.session = None
        # The task to end if the caller's credential stops being good.
        self.task: asyncio.Task[None] | None = None
        self.ends_with_connection = False
        # The request's body.
        self.parts: list[bytes] = []
        self.size = self.reserved = 0
        self.complete = self.is_uploading = False
        self._stirred: asyncio.Future[None] | None = None
        # The response.
        self.extra_headers: Headers = ()
        self.streaming = self.finished = False
        self.last_sent = monotonic()

    # The request's body

    def stir(self) -> None:
        if self._stirred is not None and not self._stirred.done():
            self._stirred.set_result(None)

    @property
    def promised(self) -> int:
        # The parser has checked the number, but lets more leading zeros through than `int` takes.
        return int(self.request.headers.get(b"content-length", b"").lstrip(b"0") or 0)

    def body(self, quota: UserQuota) -> bytes:
        """Take the complete body, and count it against its user's room until the response."""
        if self.size > quota.message_limit:
            raise _too_large(quota)
        quota.reserve(self.size)
        self.quota, self.reserved = quota, self.size
        body = b"".join(self.parts)
        self.parts.clear()
        return body

    async def upload(self, quota: UserQuota) -> None:
        """Wait for the rest of the body, refusing it before it takes memory that its user may not have."""
        self.is_uploading = True
        # Only what has arrived is counted, or empty promises could use up the user's room.
        promised, held = self.promised, 0
        try:
            while not self.complete:
                if self.finished:
                    raise HTTPError(400, "The body was cut short.")
                if (size := max(promised, self.size)) > quota.message_limit:
                    raise _too_large(quota)
                quota.hold(self, held, incoming=True)
                quota.make_room(size - held)
                quota.hold(self, held := self.size, incoming=True)
                if self._stirred is None and b"expect" in self.request.headers:
                    self.connection.send(b"HTTP/1.1 100 Continue\r\n\r\n")
                self.connection.resume()
                self._stirred = asyncio.get_running_loop().create_future()
                await self._stirred
        finally:
            quota.hold(self, 0)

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
            self.connection.send(last, b"0\r\n\r\n" if self.connection.can_chunk else b"")
        else:
            if body:
                own = b"content-length: %d\r\ncontent-type: %b\r\n" % (len(body), response.content_type)
            else:
                own = b"content-length: 0\r\n" if response.status != 204 else b""
            head = self._head(response.status, own, response.headers)
            self.connection.send(head, b"" if self.request.method == "HEAD" else body)
        self.finished = True
        self.parts.clear()
        self.connection.finished(self)

    @property
    def may_stream(self) -> bool:
        accept = self.request.headers.get(b"accept", b"*/*")
        return accept.find(b"text/event-stream") >= 0 or (self.request.method == "GET" and b"*/*" in accept)

    def _chunk(self, data: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(data), data) if self.connection.can_chunk else data

    def _stream(self, data: bytes) -> bool:
        if self.finished or not (self.streaming or self.may_stream):
            return False
        head = b""
        if not self.streaming:
            self.streaming, chunked = True, self.connection.can_chunk
            self.keep_alive = self.keep_alive and chunked
            head = self._head(200, _STREAM + b"transfer-encoding: chunked\r\n" * chunked, ())
        self.connection.send(head, self._chunk(data))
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


def _too_large(quota: UserQuota) -> HTTPError:
    return HTTPError(413, str(envelope.oversize(b"", quota.message_limit)))
