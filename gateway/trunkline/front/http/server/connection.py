"""HTTP/1.1 connections, on httptools.

An ASGI server would cost as much for each call as all the rest of the gateway. It would also hide
what the limits need to know: when a client leaves, and how much it has left unread.

A client that has closed its socket looks just like one that has only shut down its sending side and
waits for the answer. The first cancels a modern call; the second must be served. They differ only in
that writing to the first fails. So at the end of input the connection writes what is harmless, a few
times: the letters with which every response begins, or a comment if a stream has begun.
"""

import asyncio
import re
from collections import deque
from collections.abc import Callable, Coroutine
from itertools import chain
from time import time
from typing import Any, cast
from urllib.parse import unquote

import httptools

from trunkline.core.http import Request
from trunkline.core.quotas import Account, UserQuota
from trunkline.front.http.server.exchange import Exchange, status_and_date
from trunkline.protocol.errors import LimitReached
from trunkline.util import clock

Handler = Callable[[Exchange], Coroutine[Any, Any, None]]

_LARGEST_HEAD = 2**16
# This much of a body is read before anyone has agreed to take it.
_UNCLAIMED = 2**16
# Seconds for a request's head, between two reads of its body, and between requests. Longer than the
# 60 s for which proxies commonly keep a connection, so that it is they who close it.
_PATIENCE = 75.0
# A refused body is read on for a moment, or the client would see a reset in place of the refusal.
_LINGER = 5.0
# At shutdown a request may already be on its way, and a proxy cannot send a call again. So a new
# connection gets a moment for its first request, and a proxy gets time to close its own.
_FIRST_REQUEST_GRACE, _PROXY_GRACE = 0.5, 5.0
_PROXY_HEADERS = frozenset((b"x-forwarded-for", b"x-forwarded-proto", b"forwarded"))
# A read may hold thousands of chunks or requests. It is parsed in slices, for so many seconds a turn.
_SLICE, _TURN = 2**13, 0.001
# What a parsed header, and a request that waits in line, take besides their bytes.
_HEADER, _PIPELINED = 128, 2048
_USUAL_HEADERS = 64
# The last target is kept for the next request, outside any quota. A longer one is dropped once it is used.
_LONGEST_KEPT_TARGET = 1024
_BAD_REQUEST, _HEAD_TOO_LARGE = 400, 431
_ABSOLUTE_FORM = re.compile(rb"https?://([^/]*)(.*)", re.IGNORECASE)
_RESPONSE_START = b"HTTP/1.1 "
# Seconds between probes of a client whose input has ended. They span any network's round trip.
_PROBE_GAPS = (0.002, 0.01, 0.04, 0.1, 0.25, 0.5, 1.0, 2.0)


class _HugeHead(Exception):
    """A request's head is over the limit. Raised to stop the parser."""


class HttpConnection(asyncio.Protocol):
    """Parses one client's requests, and has them answered in order, one at a time."""

    # Without slots, Python looks each attribute up by name once an object has more than 30.
    __slots__ = (
        "_account",
        "_answering",
        "_authority",
        "_closes_at",
        "_connections",
        "_counted_unsent",
        "_deadline",
        "_from_proxy",
        "_full",
        "_handle",
        "_head_size",
        "_headers",
        "_ignores_input",
        "_incoming",
        "_input_ended",
        "_is_aborted",
        "_is_known",
        "_last_unsent",
        "_last_url",
        "_loop",
        "_most_unsent",
        "_parser",
        "_path",
        "_paused",
        "_peer",
        "_query",
        "_sent_ahead",
        "_tasks",
        "_transport",
        "_unclaimed",
        "_unparsed",
        "_unsent_quota",
        "_url",
        "exchanges",
    )

    def __init__(
        self,
        handle: Handler,
        connections: "set[HttpConnection]",
        tasks: dict[asyncio.Task[None], Exchange],
        account: Account,
    ) -> None:
        # The first is being answered; any others were pipelined behind it.
        self.exchanges: deque[Exchange] = deque()
        self._handle = handle
        self._connections = connections
        self._tasks = tasks
        self._account = account
        self._unclaimed = 0
        # Whether a request has signed in on it. From then on it does not give way along with strangers.
        self._is_known = False
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self._unparsed: bytes | memoryview = b""
        self._incoming: Exchange | None = None
        self._url = self._last_url = self._query = b""
        self._path = self._peer = ""
        self._authority: bytes | None = None
        # How much of the next response has been sent as probes.
        self._sent_ahead = 0
        self._input_ended = False
        self._headers: dict[bytes, bytes] = {}
        # Bytes read since the parser last had anything complete to hand over.
        self._head_size = 0
        self._deadline = clock.roughly_now + _PATIENCE
        self._answering = self._full = self._paused = self._ignores_input = self._is_aborted = False
        self._unsent_quota: UserQuota | None = None
        self._last_unsent = self._counted_unsent = self._most_unsent = 0
        # None until the first request.
        self._from_proxy: bool | None = None
        # At shutdown, until when one last request is awaited.
        self._closes_at = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections.add(self)
        self._account.hold(self, 0)

    def peer(self) -> str:
        if not self._peer:
            self._peer = str((self._transport.get_extra_info("peername") or [""])[0])
        return self._peer

    def peer_port(self) -> int:
        return int((self._transport.get_extra_info("peername") or ["", 0])[1])

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.discard(self)
        self._account.release(self)
        self._release_unsent()
        exchanges, self.exchanges = self.exchanges, deque()
        for exchange in exchanges:
            exchange.disconnected()
        # The parser points back here; without this the connection would wait for the cycle collector.
        del self._parser
        self._incoming, self._unparsed = None, b""

    # Reading

    def data_received(self, data: bytes) -> None:
        if self._unparsed:
            self._unparsed = memoryview(b"".join((self._unparsed, data)))
        elif len(data) > _SLICE:
            self._unparsed = memoryview(data)
            self._take_turn()
        else:
            self._parse(data)
            if not (self._unclaimed or self._head_size or self._paused):
                return
        self.count_unclaimed()

    def count_unclaimed(self) -> None:
        """Count what has arrived and is in no user's quota: heads, and bodies that nobody has taken."""
        if self._transport.is_closing():
            return
        size = self._head_size + len(self._headers) * _HEADER + len(self._unparsed)
        for exchange in self.exchanges:
            headers = exchange.request.headers
            if exchange.caller and len(headers) < _USUAL_HEADERS:
                # Its user's quota allows for a head like this.
                size += 0 if exchange.is_uploading else len(exchange.received)
                self._is_known = True
                continue
            size += _PIPELINED + len(headers) * _HEADER + sum(map(len, chain(*headers.items())))
            size += 0 if exchange.is_uploading else len(exchange.received)
        try:
            if size > self._unclaimed:
                self._account.make_room(size - self._unclaimed)
        except LimitReached as limit:
            # The connections that hold most give way, which a newcomer is unlikely to be among.
            self._account.shed(str(limit))
        self._unclaimed = size
        if self._is_known and not size:
            self._account.release(self)
        elif not self._transport.is_closing():
            self._account.hold(self, size)

    def _take_turn(self) -> None:
        until = clock.now() + _TURN
        while not self._paused and not self._transport.is_closing():
            if not self._unparsed:
                self._transport.resume_reading()
                return
            if clock.now() > until:
                self._transport.pause_reading()
                self._loop.call_soon(self._take_turn)
                return
            # A body of known length costs the parser next to nothing.
            size = max(_SLICE, self._incoming.promised - self._incoming.size if self._incoming else 0)
            piece, self._unparsed = self._unparsed[:size], self._unparsed[size:] or b""
            self._parse(piece)

    def _parse(self, rest: bytes | memoryview) -> None:
        self._head_size += len(rest)
        while not self._ignores_input:
            try:
                self._parser.feed_data(rest)
                if self._head_size > _LARGEST_HEAD:
                    self._reject(_HEAD_TOO_LARGE)
                return
            except httptools.HttpParserUpgrade as upgrade:
                rest = memoryview(rest)[upgrade.args[0] :]
                self._ignore_upgrade()
            except httptools.HttpParserError as error:
                self._reject(_HEAD_TOO_LARGE if isinstance(error.__context__, _HugeHead) else _BAD_REQUEST)

    def _stop_reading(self) -> bool:
        """Take no more requests. Return whether whole ones remain to be answered before closing."""
        self._ignores_input = True
        if not (self.exchanges and self.exchanges[0].complete):
            return False
        if not self.exchanges[-1].complete:
            self.exchanges.pop()
        self.exchanges[-1].keep_alive = False
        return True

    def _reject(self, status: int) -> None:
        if not self._stop_reading():
            self.send(status_and_date(status, int(time())), b"content-length: 0\r\nconnection: close\r\n\r\n")
            self._transport.close()

    def eof_received(self) -> bool:
        # The event loop's TLS cannot be half closed.
        if self._transport.get_extra_info("sslcontext") or not self._stop_reading():
            return False
        if not self._input_ended:
            self._input_ended = True
            self._probe(_PROBE_GAPS)
        return True

    def _probe(self, gaps: tuple[float, ...]) -> None:
        """Write something harmless, which ends the connection if the client has left."""
        if not self.exchanges or self._transport.is_closing():
            return
        if self.exchanges[0].streaming:
            self.exchanges[0].keep_open()
        else:
            self._transport.write(_RESPONSE_START[self._sent_ahead : self._sent_ahead + 1])
            self._sent_ahead += 1
        if gaps:
            self._loop.call_later(gaps[0], self._probe, gaps[1:])

    def _ignore_upgrade(self) -> None:
        """Java's client offers HTTP/2, and the parser stops at that. Read the request again without."""
        method, url, headers = self._parser.get_method(), self._url, self._headers
        if headers.pop(b"upgrade", None) is None:
            self._reject(_BAD_REQUEST)
            return
        version = self._parser.get_http_version().encode()
        self._url, self._headers = b"", {}
        self._parser = httptools.HttpRequestParser(self)
        lines = b"".join(b"%b: %b\r\n" % pair for pair in headers.items())
        self._parse(b"%b %b HTTP/%b\r\n%b\r\n" % (method, url, version, lines))

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if (name := name.lower()) in self._headers:
            value = b"%b, %b" % (self._headers[name], value)
        self._headers[name] = value.rstrip()

    def on_headers_complete(self) -> None:
        parser, headers = self._parser, self._headers
        if parser.should_upgrade():
            return
        if self._head_size > _LARGEST_HEAD and sum(map(len, chain(*headers.items()))) > _LARGEST_HEAD:
            raise _HugeHead
        if self._url != self._last_url:
            self._read_target(self._url)
        keep_alive = parser.should_keep_alive()
        # Only HTTP/1.1 keeps a connection unasked, and asking for the version is slow.
        is_1_1 = (
            keep_alive and b"connection" not in headers and b"proxy-connection" not in headers
        ) or parser.get_http_version() == "1.1"
        if self._authority is not None:
            headers[b"host"] = self._authority
        elif not is_1_1 and b"host" not in headers:
            # HTTP/1.0 need not name a host. Browsers always do, so this opens nothing to DNS rebinding.
            headers[b"host"] = b"localhost:%d" % self._transport.get_extra_info("sockname")[1]
        request = Request(parser.get_method().decode(), self._path, self._query, headers)
        self._url, self._headers, self._head_size = b"", {}, 0
        exchange = self._incoming = Exchange(self, request, keep_alive, is_1_1)
        self._deadline = exchange.last_sent + _PATIENCE
        if self._from_proxy is None:
            self._from_proxy = not _PROXY_HEADERS.isdisjoint(headers)
        if self._closes_at:
            exchange.keep_alive = False
        self.exchanges.append(exchange)
        if self._answering or self._full:
            self._pause()
        else:
            self._answer_next()

    def _read_target(self, target: bytes) -> None:
        self._last_url, self._authority = target, None
        path, _, self._query = target.partition(b"?")
        if absolute := _ABSOLUTE_FORM.fullmatch(path):
            # Its host stands in for the Host header (RFC 9112, section 3.2.2).
            self._authority, path = absolute[1], absolute[2] or b"/"
        self._path = unquote(path.decode("latin-1"))
        if len(target) > _LONGEST_KEPT_TARGET:
            self._loop.call_soon(self._read_target, b"")

    def on_body(self, data: bytes) -> None:
        exchange = self._incoming
        assert exchange is not None
        self._head_size = 0
        if exchange.finished:
            return
        exchange.add(data)
        if exchange.is_uploading:
            self._deadline = clock.now() + _PATIENCE
            exchange.wake_upload()
        elif exchange.size > _UNCLAIMED:
            self._pause()

    def on_message_complete(self) -> None:
        if exchange := self._incoming:
            self._incoming, self._head_size = None, 0
            # Any that are here now were trailers.
            self._headers.clear()
            exchange.complete = True
            if exchange.is_uploading:
                exchange.wake_upload()
            elif self._paused and self._answering and len(self.exchanges) < 2:
                # Only reading shows that a client has left.
                self.resume()
            if exchange.finished and not exchange.keep_alive:
                self._transport.close()

    def _pause(self) -> None:
        if not self._paused and not self._transport.is_closing():
            self._paused = True
            self._transport.pause_reading()

    def resume(self) -> None:
        if self._paused and not self._transport.is_closing():
            self._paused = False
            if self._unparsed:
                self._loop.call_soon(self._take_turn)
            else:
                self._transport.resume_reading()

    # Answering

    def _answer_next(self) -> None:
        if self._answering or self._full:
            return
        if self.exchanges:
            self._answering = True
            exchange = self.exchanges[0]
            # Given a name, a task need not make one up.
            task = exchange.task = asyncio.Task(self._handle(exchange), loop=self._loop, name="request")
            self._tasks[task] = exchange
        if self._paused and len(self.exchanges) < 2:
            self.resume()

    def finished(self, exchange: Exchange) -> None:
        self.exchanges.popleft()
        self._deadline = clock.roughly_now + (_PATIENCE if exchange.complete else _LINGER)
        if self._unclaimed or (not self._is_known and exchange.caller):
            self._is_known |= exchange.caller is not None
            self.count_unclaimed()
        if self._full:
            self.count_unsent(exchange.quota)
        if exchange.keep_alive:
            self._answering = False
            if self.exchanges or self._paused:
                self._answer_next()
        elif exchange.complete:
            self._transport.close()
        else:
            self.resume()

    def send(self, *parts: bytes) -> None:
        if self._sent_ahead:
            parts, self._sent_ahead = (parts[0][self._sent_ahead :], *parts[1:]), 0
        if not self._transport.is_closing():
            self._transport.writelines(parts)

    def unsent(self) -> int:
        return self._transport.get_write_buffer_size()

    def pause_writing(self) -> None:
        self._full = True

    def resume_writing(self) -> None:
        self._full = False
        self._release_unsent()
        self._loop.call_soon(self._answer_next)

    def count_unsent(self, quota: UserQuota | None) -> None:
        """Count what a slow client has left unread against its user, until it catches up."""
        if not self._full:
            return
        self._unsent_quota = self._unsent_quota or quota
        if self._unsent_quota and not self._is_aborted:
            unsent = self.unsent()
            # A reply stays in memory whole until its last byte has gone.
            self._most_unsent = max(self._most_unsent, unsent)
            self._unsent_quota.transfer(self, self._most_unsent, has_moved=unsent < self._counted_unsent)
            self._counted_unsent = unsent

    def _release_unsent(self) -> None:
        if self._unsent_quota:
            self._unsent_quota.end_transfer(self)
            self._unsent_quota, self._most_unsent = None, 0

    def abort(self, reason: str = "") -> None:
        self._is_aborted = True
        self._transport.abort()

    def close_when_idle(self) -> None:
        """Begin to shut down, in a way that cuts off no request."""
        if self._closes_at:
            return
        self._closes_at = clock.now() + (_PROXY_GRACE if self._from_proxy else _FIRST_REQUEST_GRACE)
        if self.exchanges:
            # A stream's head has already told the proxy that it may use the connection again.
            if not (self._from_proxy and self.exchanges[0].streaming):
                self.exchanges[0].keep_alive = False
        elif self._from_proxy is False:
            self._transport.close()

    def awaits_last_request(self) -> bool:
        if not self._closes_at:
            return True
        if self.exchanges and self._from_proxy:
            self._closes_at = clock.now() + _PROXY_GRACE
        return clock.now() < self._closes_at and not self._transport.is_closing()

    def sweep(self, now: float) -> None:
        """Drop a client that has stopped sending or reading."""
        if self.exchanges and (self._unclaimed or not self._is_known):
            self.count_unclaimed()
        if self._full:
            self.count_unsent(self.exchanges[0].quota if self.exchanges else None)
            if self.unsent() < self._last_unsent or not self._last_unsent:
                self._deadline = now + _PATIENCE
            self._last_unsent = self.unsent()
        else:
            self._last_unsent = 0
            if self.exchanges and self.exchanges[0].complete:
                return
        if now > self._deadline:
            self.abort()
