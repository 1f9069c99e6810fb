"""One HTTP request on a connection, from its headers to the end of its response."""

import asyncio
from functools import lru_cache
from http import HTTPStatus
from time import time
from typing import Protocol
from wsgiref.handlers import format_date_time

from trunkline.core.caller import Caller
from trunkline.core.http import Headers, HTTPError, Request, Response
from trunkline.core.quotas import SMALL_FRAME, UserQuota
from trunkline.front.channel import ClientChannel
from trunkline.front.http.server import codings
from trunkline.front.http.server.accept import accepted
from trunkline.protocol import envelope, framing
from trunkline.protocol.counting import Bytes
from trunkline.protocol.errors import LimitReached
from trunkline.protocol.wire import Fields, Frame, parts_of, surround
from trunkline.util import clock

_STATUS = {
    status.value: b"HTTP/1.1 %d %b\r\n" % (status.value, status.phrase.encode()) for status in HTTPStatus
}
_STREAM = (
    b"content-type: text/event-stream\r\ncache-control: no-cache, no-transform\r\nx-accel-buffering: no\r\n"
)


@lru_cache(8)
def status_and_date(status: int, second: int) -> bytes:
    """Return the lines that begin a response."""
    return b"%bdate: %b\r\n" % (_STATUS[status], format_date_time(second).encode())


class ExchangeCarrier(Protocol):
    """What an exchange needs of its connection."""

    def send(self, *parts: bytes) -> None: ...

    def peer_port(self) -> int: ...

    def peer(self) -> str: ...

    def unsent(self) -> int: ...

    def count_unsent(self, quota: UserQuota | None) -> None: ...

    def resume(self) -> None: ...

    def count_unclaimed(self) -> None: ...

    def abort(self, reason: str = "") -> None: ...

    def finished(self, exchange: "Exchange") -> None: ...


class Exchange(ClientChannel):
    """Collects one request's body, and writes its response, whole or as a stream of events."""

    def __init__(self, connection: ExchangeCarrier, request: Request, keep_alive: bool, is_1_1: bool) -> None:
        self.connection = connection
        self.request = request
        self.keep_alive = keep_alive
        # HTTP/1.0 knows neither chunks nor interim responses.
        self._is_1_1 = is_1_1
        self.quota: UserQuota | None = None
        self.caller: Caller | None = None
        self.session = None
        # The task to end if the caller's credential stops being good.
        self.task: asyncio.Task[None] | None = None
        self.ends_with_connection = False
        # The request's body.
        self.received: Bytes = b""
        self.size = 0
        # Why the upload had to give way, if it had to.
        self._refusal = ""
        self.complete = self.is_uploading = False
        self._body_waiter: asyncio.Future[None] | None = None
        # The response.
        self.extra_headers: Headers = ()
        self.accepts = accepted(request.headers.get(b"accept"))
        self.streaming = self.finished = False
        self.last_sent = clock.roughly_now

    # The request's body

    def add(self, data: bytes) -> None:
        """Take a piece of the body, which grows in place from the second on."""
        self.size += len(data)
        if not self.received:
            self.received = b"" if self._refusal else data
        elif isinstance(self.received, bytearray):
            self.received += data
        else:
            self.received = bytearray(self.received) + data

    def wake_upload(self) -> None:
        if self._body_waiter is not None and not self._body_waiter.done():
            self._body_waiter.set_result(None)

    @property
    def promised(self) -> int:
        # The parser has checked the number, but lets more leading zeros through than `int` takes.
        return int(self.request.headers.get(b"content-length", b"").lstrip(b"0") or 0)

    def body(self, quota: UserQuota) -> Bytes:
        """Take the complete body, and count it against its user's room until the response."""
        if self.size > quota.message_limit:
            raise _too_large(quota)
        quota.admit(self, self.size)
        self.quota, self.is_uploading = quota, False
        body, self.received = self.received, b""
        return body

    def is_ready(self) -> bool:
        """Whether `body` can be taken without `receive`."""
        headers = self.request.headers
        return self.complete and b"content-encoding" not in headers and b"transfer-encoding" not in headers

    async def receive(self, quota: UserQuota) -> None:
        """Wait for the whole body, and inflate it if it is compressed."""
        coding = codings.coding_of(self.request.headers)
        await self._upload(quota)
        if coding and self.size:
            await self._inflate(coding, quota)

    async def _inflate(self, coding: bytes, quota: UserQuota) -> None:
        packed, self.received, self.size = self.received, b"", 0
        try:
            for piece in codings.inflate(packed, coding):
                self.add(piece)
                self._count_upload(quota, self.size, len(packed))
                await asyncio.sleep(0)
            if self._refusal:
                raise LimitReached(self._refusal)
        finally:
            quota.end_transfer(self)

    async def _upload(self, quota: UserQuota) -> None:
        """Wait for the rest of the body, refusing it before it takes memory that its user may not have."""
        self.is_uploading = True
        self.connection.count_unclaimed()
        promised = self.promised
        try:
            while not self.complete or self._refusal:
                if self.finished:
                    raise HTTPError(400, "The body was cut short.")
                self._count_upload(quota, max(promised, self.size))
                if self._body_waiter is None and self._is_1_1 and b"expect" in self.request.headers:
                    self.connection.send(b"HTTP/1.1 100 Continue\r\n\r\n")
                self.connection.resume()
                self._body_waiter = asyncio.get_running_loop().create_future()
                await self._body_waiter
        finally:
            quota.end_transfer(self)

    def _count_upload(self, quota: UserQuota, expected: int, besides: int = 0) -> None:
        if self._refusal:
            raise LimitReached(self._refusal)
        if expected > quota.message_limit:
            raise _too_large(quota)
        # Only what has arrived is counted, or empty promises could use up the user's room.
        quota.transfer(self, self.size + besides, has_moved=True)
        quota.make_room(expected - self.size)

    def abort(self, reason: str) -> None:
        """Give way to others: refuse the upload, or end the request with an error."""
        if self.is_uploading:
            self._refusal, self.received = reason, b""
            self.wake_upload()
        elif self.task is not None:
            self.task.cancel(reason)

    def release(self) -> asyncio.Task[None]:
        """Let go of what answering it held, just before the response. Return the task that did."""
        if self.quota is not None:
            self.quota.release(self)
        if not self.complete:
            self.keep_alive = False
        task, self.task = self.task, None
        assert task is not None
        return task

    # The response

    def _head(self, status: int, own: bytes, headers: Headers) -> bytes:
        if headers or self.extra_headers:
            own += b"".join(b"%b: %b\r\n" % pair for pair in (*headers, *self.extra_headers))
        if not self.keep_alive:
            own += b"connection: close\r\n"
        elif not self._is_1_1:
            own += b"connection: keep-alive\r\n"
        return status_and_date(status, int(time())) + own + b"\r\n"

    def respond(self, response: Response) -> None:
        """Send the whole response; after a stream has begun, its body is the last event."""
        if self.finished:
            return
        body = response.body
        if not self.accepts.json and self.caller and body and response.status == HTTPStatus.OK:
            # An MCP client that takes only streams gets its reply as one.
            body = b"" if self.write(body) else body
        if self.streaming:
            last = self._chunk(framing.event(body)) if body else b""
            self.connection.send(*parts_of(last), b"0\r\n\r\n" if self._is_1_1 else b"")
        else:
            if body:
                own = b"content-length: %d\r\ncontent-type: %b\r\n" % (len(body), response.content_type)
            else:
                own = b"content-length: 0\r\n" if response.status != 204 else b""
            head = self._head(response.status, own, response.headers)
            if self.request.method == "HEAD":
                self.connection.send(head)
            elif type(body) is bytes and len(body) <= SMALL_FRAME:
                # The event loop writes one buffer with less ado than two.
                self.connection.send(head + body)
            else:
                self.connection.send(head, *parts_of(body))
        self.finished = True
        self.received = b""
        self.connection.finished(self)

    def need_stream(self) -> bool:
        """Say that only a stream will do, so that `*/*` asks for one. Return whether one is taken."""
        self.accepts = self.accepts._replace(expects_stream=self.accepts.stream)
        return self.accepts.stream

    async def ask(self, method: str, params: Fields) -> Fields:
        if self.session and self.session.stream is None:
            self.need_stream()
        return await super().ask(method, params)

    def _chunk(self, data: Frame) -> Frame:
        return surround(b"%x\r\n" % len(data), data, b"\r\n") if self._is_1_1 else data

    def stream(self, data: Frame) -> bool:
        """Send part of an event stream. Return False if the client has left or takes none."""
        if self.finished or not self.accepts.expects_stream:
            return False
        head = b""
        if not self.streaming:
            self.streaming, chunked = True, self._is_1_1
            self.keep_alive = self.keep_alive and chunked
            head = self._head(200, _STREAM + b"transfer-encoding: chunked\r\n" * chunked, ())
        self.connection.send(head, *parts_of(self._chunk(data)))
        self.connection.count_unsent(self.quota)
        self.last_sent = clock.roughly_now
        return True

    def write(self, frame: Frame) -> bool:
        return self.stream(framing.event(frame))

    def keep_open(self) -> None:
        """Show proxies and the client that a long call or a quiet stream is alive."""
        self.stream(b": keep-alive\n\n")

    def unsent(self) -> int:
        return 0 if self.finished else self.connection.unsent()

    def disconnected(self) -> None:
        if not self.finished:
            self.finished = True
            self.wake_upload()
            if self.session is not None:
                self.session.detach(self)
            if self.task is not None and self.ends_with_connection:
                self.task.cancel()


def _too_large(quota: UserQuota) -> HTTPError:
    return HTTPError(413, str(envelope.oversize(b"", quota.message_limit)))
