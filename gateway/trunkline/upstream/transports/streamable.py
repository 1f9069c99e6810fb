"""The Streamable HTTP transport: one POST for each message, and a GET for what comes unasked."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

from trunkline.protocol import envelope, headers
from trunkline.protocol.counting import FEW_BYTES
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.errors import RpcError, ServerFailure
from trunkline.protocol.framing import Events
from trunkline.protocol.revisions import MODERN
from trunkline.protocol.wire import Frame
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.failure_text import report_internal_error
from trunkline.upstream.transports.flood import take_in_turns
from trunkline.upstream.transports.http.client import HttpClient
from trunkline.upstream.transports.http.connection import ClientResponse
from trunkline.upstream.transports.http.failures import (
    ConnectionDropped,
    HttpStatusError,
    NotMcp,
    RpcErrorWithStatus,
    is_transient,
    status_of,
)
from trunkline.upstream.transports.idle_streams import StreamKeeper
from trunkline.upstream.transports.notice_stream import NoticeStream, continued, may_be_event_stream
from trunkline.upstream.transports.outbox import Outbox
from trunkline.upstream.transports.session_check import SessionCheck
from trunkline.util import clock
from trunkline.util.tasks import BackgroundTasks, wait_for_all, wait_for_any

STREAM = "text/event-stream"
_POST = {"Content-Type": "application/json", "Accept": f"application/json, {STREAM}"}
_MODERN_POST = {**_POST, "MCP-Protocol-Version": MODERN}
# How long a stream may stay open after its reply. Reading it to the end keeps the connection usable.
_LINGER = 1.0
_RESUMPTIONS = 5
# How long a reply may take to come on the GET stream, when nothing promised that it would.
_STRAY_REPLY = 5.0


class StreamableTransport:
    """Sends each request in a task of its own, which reads the response until the reply."""

    links_to_calls = True

    def __init__(self, connection: Connection, http: HttpClient) -> None:
        self._connection = connection
        self._http = http
        self._loop = asyncio.get_running_loop()
        self._session: str | None = None
        self._exchanges: dict[Pending, asyncio.Task[None]] = {}
        self._tasks = BackgroundTasks()
        self._outbox = Outbox(self._deliver, connection.account)
        self._check = SessionCheck(connection, self._tasks)
        self._notice_stream = NoticeStream(
            connection, self._open_stream, self._check, self._tasks, lambda: self._session is not None
        )
        self.stream_keeper = StreamKeeper(
            connection, http.pool.streams, self._notice_stream, self._tasks, self._post, self.abandon
        )

    def send(self, frame: Frame, request: Pending | None) -> None:
        if request is None:
            self._outbox.send(bytes(frame))
            return
        if request.call is None:
            self.stream_keeper.note(bytes(frame), request)
        self._post(frame, request)

    def _post(self, frame: Frame, request: Pending) -> None:
        self._exchanges[request] = asyncio.Task(self._exchange(frame, request), loop=self._loop, name="post")

    def abandon(self, request: Pending) -> bool:
        if exchange := self._exchanges.pop(request, None):
            exchange.cancel()
        # In the modern era, closing the response is the cancellation.
        return not request.modern

    async def flush(self) -> None:
        await self._outbox.join()

    def _headers(self, base: dict[str, str]) -> dict[str, str]:
        sent = dict(base)
        if self._connection.revision:
            sent["MCP-Protocol-Version"] = self._connection.revision
        if self._session is not None:
            sent["Mcp-Session-Id"] = self._session
        return sent

    async def _deliver(self, frame: bytes) -> None:
        response = await self._http.request("POST", self._http.url, self._headers(_POST), frame)
        await response.excerpt(0.05)

    async def _exchange(self, frame: Frame, request: Pending) -> None:
        connection, call, response = self._connection, request.call, None
        try:
            if (
                call is not None
                and self.stream_keeper.exists
                and (opening := self.stream_keeper.before_call())
            ):
                await wait_for_all([opening])
            if call is not None and (self._check.running or connection.ended.done()):
                await self._check.wait()
            if request.modern:
                named = headers.describe(request.method, request.params)
                sent = {**_MODERN_POST, **named, **(call.mirrored if call else {})}
            else:
                sent = self._headers(_POST)
            response = await self._http.request("POST", self._http.url, sent, frame, call)
            if response.status >= 300:
                raise await self._refusal(response, request)
            # Version 1 of the TypeScript SDK takes a new id from any response.
            if b"mcp-session-id" in response.headers and not request.modern:
                self._session = response.header(b"mcp-session-id") or self._session
            if call is None:
                self.stream_keeper.note_response(request)
            if response.is_event_stream():
                await self._read_replies(response, request)
            else:
                body = await response.body(connection.limit, connection.account_for(request))
                if body[:1] != b"<":
                    connection.receive(body, request)
                if not request.reply.done():
                    await connection.catch_up()
                if not request.reply.done():
                    await self._handle_missing_reply(response, bytes(body[:FEW_BYTES]), request)
            self._check.after_reply(request)
        except (ServerFailure, RpcError) as failure:
            if response is None and self._session and isinstance(failure, ConnectionDropped):
                self._check.begin()
            connection.fail(request, failure.with_traceback(None), is_outage=status_of(failure) >= 500)
        except Exception as error:
            connection.fail(request, ServerFailure(report_internal_error(connection.name, error)))
        finally:
            if response is not None:
                response.close()
        # A cancelled exchange has been removed already, and may have a successor.
        self._exchanges.pop(request, None)

    async def _refusal(self, response: ClientResponse, request: Pending) -> HttpStatusError | RpcError:
        """Return what a request ends in, after an error status. Raises `NotDelivered` for a lost session."""
        refusal = await self._http.failure_of(response)
        message = _message_in(await response.excerpt())
        is_own = isinstance(message, Message) and message.id in (request.id, str(request.id))
        if self._session is not None and not request.modern and request.method != "initialize":
            await self._check.after_refusal(request, refusal)
        elif refusal.status in (400, 404, 405) and not is_own:
            # It may have been replaced by a server of the other era.
            self._check.begin()
        # How to log in, or that the other transport should be tried, matters more than the error's code.
        if refusal.error is None or not is_own or response.advice or not self._connection.revision:
            return refusal
        if self._http.quotes_secret(refusal.error):
            return refusal
        return RpcErrorWithStatus(refusal.error, refusal)

    async def _handle_missing_reply(self, response: ClientResponse, body: bytes, request: Pending) -> None:
        """Deal with a response that holds no reply."""
        is_receipt = response.status == 202
        if is_receipt or not body.strip() or _message_in(body) is not None:
            await self._await_on_notice_stream(request, None if is_receipt else _STRAY_REPLY)
        if request.reply.done():
            return
        words = self._http.words_of(body, response)
        said = f": {words}" if words else ""
        if body.lstrip()[:1] == b"<":
            raise NotMcp(f"it answered with a web page (HTML), not JSON{said}; check its `url`")
        if self._session is not None:
            self._check.begin()
        raise NotMcp(f"its response ended without a reply{said}")

    async def _await_on_notice_stream(self, request: Pending, seconds: float | None) -> None:
        if self._notice_stream.is_active:
            either: list[asyncio.Future[Any]] = [request.reply, self._notice_stream.lost]
            await wait_for_any(either, seconds)

    async def _read_replies(self, response: ClientResponse, request: Pending) -> None:
        account = self._connection.account_for(request)
        events = Events(self._connection.limit, account)
        await self._read_events(response, events, request)
        fruitless = 0
        while not request.reply.done() and events.last_id and not request.modern and fruitless < _RESUMPTIONS:
            await asyncio.sleep(events.retry if events.retry is not None else 0.2 * 2**fruitless)
            before = events.last_id
            # The call has been sent, so no failure from here on may read as `NotDelivered`.
            with suppress(ServerFailure):
                resumed = await self._open_stream(before)
                if may_be_event_stream(resumed):
                    events = continued(events, self._connection.limit, account)
                    await self._read_events(resumed, events, request)
                else:
                    resumed.close()
                    if not is_transient(resumed.status):
                        break
            fruitless = fruitless + 1 if events.last_id == before else 0
        if not request.reply.done():
            if response.is_whole:
                await self._await_on_notice_stream(request, None if response.status == 202 else _STRAY_REPLY)
            if not request.reply.done():
                raise ServerFailure("its stream dropped before the reply")

    async def _read_events(self, response: ClientResponse, events: Events, origin: Pending) -> None:
        errors: list[bytes] = []
        linger, take = None, partial(self._take_events, events, origin, errors)
        try:
            while not response.at_end():
                if origin.reply.done() and linger is None:
                    linger = self._loop.call_later(_LINGER, response.close)
                await take_in_turns(await response.read(), take)
                if self._connection.reader.backlog is not None:
                    await self._connection.catch_up()
            if not origin.reply.done() and response.is_whole:
                # Some servers leave out the blank line after their last event.
                take(b"\n\n")
        except ConnectionDropped:
            pass
        finally:
            events.close()
            response.close()
            if linger is not None:
                linger.cancel()
        if not origin.reply.done():
            await self._connection.catch_up()
        if errors and not origin.reply.done():
            words = self._http.words_of(errors[0])
            self._connection.fail(origin, ServerFailure(f"its stream ended in an error: {words}"))

    def _take_events(self, events: Events, origin: Pending, errors: list[bytes], data: bytes) -> None:
        for kind, message in events.feed(data):
            if kind == b"message":
                self._connection.receive(message, origin)
            elif kind == b"endpoint" and not self._connection.revision:
                raise NotMcp("it answered a POST as a server of the older HTTP+SSE transport answers a GET")
            elif kind == b"error" and isinstance(message, bytes):
                errors[:] = [message]

    async def _open_stream(self, last_id: str | None) -> ClientResponse:
        base = {"Accept": STREAM, "Last-Event-ID": last_id} if last_id else {"Accept": STREAM}
        return await self._http.request("GET", self._http.url, self._headers(base))

    async def close(self) -> None:
        self.stream_keeper.close()
        await self._outbox.join(0.5)
        exchanges = list(self._exchanges.values())
        for request in list(self._exchanges):
            self.abandon(request)
        await self._tasks.close()
        await self._outbox.close()
        await wait_for_all(exchanges)
        if self._session is not None:
            with suppress(ServerFailure, TimeoutError):
                async with clock.timeout(1), self._http.pool.session_endings:
                    response = await self._http.request("DELETE", self._http.url, self._headers({}))
                    await response.excerpt(0.05)


def _message_in(body: bytes) -> Message | list[bytes] | None:
    try:
        return envelope.parse(body, mend=True)
    except Unreadable:
        return None
