"""One HTTP/1.1 connection to a server, and the response that arrives on it.

A connection carries one request at a time. The parser pushes what arrives into the response, and the
response's reader pulls it out; when the reader falls behind, the socket is left unread. The connection
is free again the moment its response is whole, even if that has not been read yet.

The next request may be another user's. So a connection is used again only if nothing about it is in doubt:
the request was written in full, the response had one clear length, and not a byte came after it.
"""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import httptools
from msgspec import Struct

from trunkline.protocol import envelope
from trunkline.protocol.counting import Bytes
from trunkline.protocol.errors import ServerFailure, unreadable_reply
from trunkline.protocol.framing import FrameBuffer, Oversize, Room
from trunkline.protocol.wire import Frame, parts_of
from trunkline.upstream.transports.http.compression import Decompressor, decompressor_for
from trunkline.upstream.transports.http.failures import ConnectionDropped
from trunkline.upstream.transports.http.urls import Url
from trunkline.util import clock

# Some sites' cookies and security policies take tens of kilobytes.
_LONGEST_HEAD = 2**18
_HIGH_WATER = 2**18
# An error's words are a help, and not worth a long wait.
_EXCERPT_SECONDS, _EXCERPT_BYTES = 2.0, 2**20


class ClientResponse(Struct, eq=False):
    """A status, headers and a body to read. Whoever gets one closes it."""

    _connection: "ClientConnection"
    url: Url
    status: int = 0
    reason: bytes = b""
    # With names in lower case.
    headers: dict[bytes, bytes] = {}
    parts: list[bytes] = []
    # Whether any byte of it has arrived, and whether all have.
    has_begun: bool = False
    is_whole: bool = False
    cookies: tuple[bytes, ...] = ()
    # What the credentials have to say of a 401, such as how to log in.
    advice: str = ""
    _failure: ServerFailure | None = None
    _waiter: asyncio.Future[None] | None = None
    _decompressor: Decompressor | None = None
    _excerpt: bytes | None = None

    def header(self, name: bytes) -> str | None:
        value = self.headers.get(name)
        return None if value is None else value.decode(errors="replace").strip()

    def is_event_stream(self) -> bool:
        return self.headers.get(b"content-type", b"")[:17].lower() == b"text/event-stream"

    def at_end(self) -> bool:
        return self.is_whole and not self.parts and self._decompressor is None

    def arrival(self) -> asyncio.Future[None]:
        """Return what to await for more of the response. Raises `ServerFailure` if no more will come."""
        if self._failure is not None:
            raise type(self._failure)(str(self._failure))
        self._waiter = self._connection.loop.create_future()
        return self._waiter

    def wake(self, failure: ServerFailure | None = None) -> None:
        self._failure = self._failure or failure
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def read(self) -> bytes:
        """Return the next piece of the body, or nothing at its end. Raises `ServerFailure`."""
        if self._decompressor is None and b"content-encoding" in self.headers:
            self._decompressor = decompressor_for(self.headers.pop(b"content-encoding"))
        while True:
            if self._decompressor is not None:
                # Unpacking what is at hand would never give way by itself.
                await asyncio.sleep(0)
                if data := self._decompressor.take():
                    return data
                if self._decompressor.has_input:
                    continue
            if self.parts:
                data = b"".join(self.parts)
                self.parts.clear()
                if not self.is_whole:
                    self._connection.read_on()
                if self._decompressor is None:
                    return data
                self._decompressor.feed(data)
            elif self.is_whole:
                self._decompressor = None
                return b""
            else:
                await self.arrival()

    async def body(self, limit: int, room: Room | None = None) -> Bytes:
        """Return the whole body. Raises `ServerFailure`, also when it is past `limit` or has no room."""
        body: Bytes | Oversize
        if not self.is_whole and self._promises_more_than(limit):
            body = Oversize(b"")
        else:
            body = await self.read()
            if not self.at_end() or len(body) > limit:
                body = await self._read_on(body, limit, room)
        if isinstance(body, Oversize):
            raise unreadable_reply(envelope.oversize(b"", limit, body.refusal))
        return body

    def _promises_more_than(self, limit: int) -> bool:
        declared = self.headers.get(b"content-length", b"").strip()
        return declared.isdigit() and int(declared[-20:]) > limit

    async def _read_on(self, first: bytes, limit: int, room: Room | None) -> Bytes | Oversize:
        buffer = FrameBuffer(room)
        try:
            buffer.add(first, limit)
            while not (self.at_end() or buffer.is_given_up):
                buffer.add(await self.read(), limit)
        finally:
            body = buffer.take()
        return body

    async def excerpt(self, seconds: float = _EXCERPT_SECONDS) -> bytes:
        """Return as much of the body as comes soon, and close the response. It may be asked for again."""
        if self._excerpt is None:
            data = bytearray()
            try:
                with suppress(ServerFailure, TimeoutError):
                    async with clock.timeout(seconds):
                        while not self.at_end() and len(data) < _EXCERPT_BYTES:
                            data += await self.read()
            finally:
                self.close()
            self._excerpt = bytes(data)
        return self._excerpt

    def close(self) -> None:
        """Give up the rest, and with it the connection."""
        if not self.is_whole:
            self._connection.close()


class ClientConnection(asyncio.Protocol):
    """Writes a request, and parses its response."""

    transport: asyncio.Transport

    def __init__(self, on_free: Callable[["ClientConnection"], None] | None = None) -> None:
        """Without `on_free`, it is left open after its response, as a tunnel must be."""
        self.loop = asyncio.get_running_loop()
        self.responses = 0
        self._on_free = on_free
        self._response: ClientResponse | None = None
        self._is_reusable = True
        self._is_paused = self._is_mended = False
        # Bytes since the reader last took any, and since the body last grew.
        self._unread = self._overhead = 0
        # The response so far, while its head is incomplete.
        self._beginning = b""
        self._start_parser()

    def _start_parser(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        # What one of the official SDKs puts up with.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    def is_open(self) -> bool:
        return not self.transport.is_closing()

    def send(self, url: Url, head: bytes, body: Frame = b"") -> ClientResponse:
        """Write a request. Its response has a `status` once its head has arrived."""
        response = self._response = ClientResponse(self, url)
        if self.transport.is_closing():
            self.connection_lost(None)
        elif isinstance(body, bytes) and len(body) < _HIGH_WATER:
            self.transport.write(head + body)
        else:
            self.transport.writelines((head, *parts_of(body)))
        return response

    def read_on(self) -> None:
        self._unread = 0
        if self._is_paused:
            self._is_paused = False
            if self.is_open():
                self.transport.resume_reading()

    def close(self, failure: ServerFailure | None = None) -> None:
        response, self._response = self._response, None
        if response is not None and not response.is_whole:
            cause = "the connection dropped before its reply was complete"
            if not response.has_begun:
                cause = "it closed the connection without an answer"
            response.wake(failure or ConnectionDropped(cause))
        self.transport.abort()

    # Called by the event loop

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        response = self._response
        if response is None:
            self.close()
            return
        response.has_begun = True
        self._overhead += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._is_reusable = False
            if not response.is_whole:
                self._parse_again(response, self._beginning + data)
                return
        if response.is_whole:
            self._finish(response)
        elif self._overhead > _LONGEST_HEAD:
            self.close(ServerFailure(f"its HTTP headers are longer than {_LONGEST_HEAD // 1024} KiB"))
        elif response.status:
            self._unread += len(data)
            if self._unread > _HIGH_WATER and response.parts and not self._is_paused:
                self._is_paused = True
                self.transport.pause_reading()
            response.wake()
        else:
            self._beginning += data

    def _parse_again(self, response: ClientResponse, received: bytes) -> None:
        """Take a head that says its length twice, as `h11` does and the parser will not. Refuse any other."""
        length = response.headers.get(b"content-length", b"").strip()
        line = re.compile(rb"\ncontent-length:[ \t]*%b[ \t]*\r?(?=\n)" % re.escape(length), re.IGNORECASE)
        if response.status or self._is_mended or not length or len(line.findall(received)) < 2:
            self.close(ServerFailure("its answer is not valid HTTP; check its `url`"))
            return
        response.reason, response.cookies, self._beginning, self._is_mended = b"", (), b"", True
        response.headers.clear()
        self._start_parser()
        self.data_received(line.sub(b"", received, count=1))

    def _finish(self, response: ClientResponse) -> None:
        self._response = None
        self._overhead, self._beginning = 0, b""
        self.responses += 1
        response.wake()
        if self._is_reusable and self._on_free and not self.transport.get_write_buffer_size():
            self.read_on()
            self._on_free(self)
        elif self._on_free:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        response = self._response
        if response is not None and response.status and exc is None:
            coding = response.headers.get(b"transfer-encoding", b"").lower()
            if b"content-length" not in response.headers and b"chunked" not in coding:
                response.is_whole = True
                response.wake()
        self.close()
        # The parser and its callbacks would otherwise wait for the collector.
        self.__dict__.pop("_parser", None)

    # Called by the parser, with a response under way

    def on_message_begin(self) -> None:
        assert self._response is not None
        if self._response.is_whole:
            raise ValueError("a response to no request")

    def on_status(self, reason: bytes) -> None:
        assert self._response is not None
        self._response.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        response = self._response
        assert response is not None
        # The parser frames the body by a name with spaces after it, too.
        name = name.lower().rstrip()
        if response.status:
            return
        if name == b"set-cookie":
            response.cookies += (value,) if len(response.cookies) < 100 else ()
        elif name in response.headers and name in (b"www-authenticate", b"link"):
            response.headers[name] += b", " + value
        else:
            response.headers[name] = value

    def on_headers_complete(self) -> None:
        response = self._response
        assert response is not None
        if (status := self._parser.get_status_code()) < 200:
            response.reason = b""
            response.headers.clear()
            return
        response.status = status
        if b"transfer-encoding" in response.headers and b"content-length" in response.headers:
            del response.headers[b"content-length"]
            self._is_reusable = False

    def on_body(self, data: bytes) -> None:
        assert self._response is not None
        self._response.parts.append(data)
        self._overhead = 0

    def on_message_complete(self) -> None:
        assert self._response is not None
        if self._response.status:
            self._response.is_whole = True
            self._is_reusable &= self._parser.should_keep_alive()
