"""The Streamable HTTP transport: one POST for each message, and a GET for what comes unasked."""

import asyncio
from contextlib import suppress
from functools import partial

import aiohttp

from trunkline.protocol import envelope, headers
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.errors import NotDelivered, ServerFailure
from trunkline.protocol.framing import Events
from trunkline.protocol.revisions import MODERN
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.transports.flood import take_in_turns
from trunkline.upstream.transports.http_client import BROKEN, HttpClient, HttpStatusError
from trunkline.upstream.transports.outbox import Outbox
from trunkline.util.tasks import BackgroundTasks

STREAM = "text/event-stream"
_POST = {"Content-Type": "application/json", "Accept": f"application/json, {STREAM}"}
# How long a stream may stay open after its reply. Reading it to the end keeps the connection usable.
_LINGER = 1.0
_RESUMPTIONS = 5
FORGOTTEN = "it no longer knows the session, as after a restart"


class StreamableTransport:
    links_to_calls = True

    def __init__(self, connection: Connection, http: HttpClient) -> None:
        self._connection = connection
        self._http = http
        self._session: str | None = None
        self._exchanges: dict[Pending, asyncio.Task[None]] = {}
        self._tasks = BackgroundTasks()
        self._notices = Outbox(self._deliver)

    def send(self, frame: bytes, request: Pending | None) -> None:
        if request is None:
            self._notices.send(frame)
        else:
            self._exchanges[request] = self._tasks.start(self._exchange(frame, request))

    def abandon(self, request: Pending) -> bool:
        if exchange := self._exchanges.pop(request, None):
            exchange.cancel()
        # In the modern era, closing the response is the cancellation.
        return not request.modern

    async def flush(self) -> None:
        await self._notices.join()

    def _headers(self, request: Pending | None, base: dict[str, str]) -> dict[str, str]:
        if request is not None and request.modern:
            named = headers.describe(request.method, request.params)
            mirrored = request.call.mirrored if request.call else {}
            return {**base, "MCP-Protocol-Version": MODERN, **named, **mirrored}
        sent = dict(base)
        if self._connection.revision:
            sent["MCP-Protocol-Version"] = self._connection.revision
        if self._session is not None:
            sent["Mcp-Session-Id"] = self._session
        return sent

    async def _deliver(self, frame: bytes) -> None:
        (await self._http.request("POST", self._http.url, self._headers(None, _POST), frame)).release()

    async def _exchange(self, frame: bytes, request: Pending) -> None:
        failure = ServerFailure("its response ended without a reply")
        try:
            response = await self._http.request("POST", self._http.url, self._headers(request, _POST), frame)
            async with response:
                if request.method == "initialize":
                    self._session = response.headers.get("Mcp-Session-Id")
                if response.status < 300 and _is_stream(response):
                    await self._read_replies(response, request)
                else:
                    self._take_body(response, await self._read_body(response), request)
        except ServerFailure as problem:
            failure = problem
        except BROKEN:
            failure = ServerFailure("the connection dropped before its reply was complete")
        finally:
            self._exchanges.pop(request, None)
            if request.id in self._connection.pending:
                self._connection.fail(request, failure)

    async def _read_body(self, response: aiohttp.ClientResponse) -> bytes:
        parts, size, limit = [], 0, self._connection.limit
        while not response.content.at_eof():
            parts.append(await response.content.readany())
            size += len(parts[-1])
            if max(size, response.content_length or 0) > limit:
                raise ServerFailure(f"its reply cannot be read: {envelope.oversize(b'', limit)}")
        return b"".join(parts)

    def _take_body(self, response: aiohttp.ClientResponse, body: bytes, request: Pending) -> None:
        status = response.status
        if status < 300:
            if body and body.lstrip()[:1] == b"<":
                raise ServerFailure("it answered with a web page (HTML), not JSON; check its `url`")
            self._connection.receive(body, request)
        elif self._has_forgotten(status, body, request):
            self._connection.retire(FORGOTTEN)
            raise NotDelivered(FORGOTTEN)
        elif _answers(body, request, status):
            self._connection.receive(body, request)
        else:
            if status == 400 and self._connection.revision:
                # It may have been replaced by a server of the other era.
                self._connection.retire("it no longer accepts the protocol revision in use")
            raise HttpStatusError(response)

    def _has_forgotten(self, status: int, body: bytes, request: Pending | None) -> bool:
        if self._session is None or (request and (request.modern or request.method == "initialize")):
            return False
        # The spec asks for 404, but the TypeScript SDK's examples answer 400, and many servers copy them.
        return status == 404 or (status == 400 and b"session" in body[:500].lower())

    async def _read_replies(self, response: aiohttp.ClientResponse, request: Pending) -> None:
        events = Events(self._connection.limit)
        await self._read_events(response, events, request)
        fruitless = 0
        while not request.reply.done() and events.last_id and not request.modern and fruitless < _RESUMPTIONS:
            await asyncio.sleep(events.retry if events.retry is not None else 0.2)
            before = events.last_id
            async with await self._open_stream(before) as resumed:
                if resumed.status != 200:
                    break
                events = _continued(events, self._connection.limit)
                await self._read_events(resumed, events, request)
            fruitless = fruitless + 1 if events.last_id == before else 0
        if not request.reply.done():
            raise ServerFailure("its stream dropped before the reply")

    async def _read_events(
        self, response: aiohttp.ClientResponse, events: Events, origin: Pending | None
    ) -> None:
        linger, take = None, partial(self._take_events, events, origin)
        try:
            with suppress(*BROKEN):
                while not response.content.at_eof():
                    if origin is not None and origin.reply.done() and linger is None:
                        linger = asyncio.get_running_loop().call_later(_LINGER, response.close)
                    await take_in_turns(await response.content.readany(), take)
        finally:
            if linger is not None:
                linger.cancel()

    def _take_events(self, events: Events, origin: Pending | None, data: bytes) -> None:
        for kind, message in events.feed(data):
            if kind == b"message":
                self._connection.receive(message, origin)

    async def _open_stream(self, last_id: str | None) -> aiohttp.ClientResponse:
        base = {"Accept": STREAM, "Last-Event-ID": last_id} if last_id else {"Accept": STREAM}
        return await self._http.request("GET", self._http.url, self._headers(None, base))

    async def listen(self) -> None:
        """Open a legacy session's stream for unsolicited messages, and keep it open from now on."""
        opened = asyncio.Event()
        self._tasks.start(self._keep_listening(opened))
        # Some servers hold back the headers until they have something to say.
        with suppress(TimeoutError):
            await asyncio.wait_for(opened.wait(), 0.25)

    async def _keep_listening(self, opened: asyncio.Event) -> None:
        events, pause, has_worked = Events(self._connection.limit), 0.25, False
        while True:
            with suppress(ServerFailure, *BROKEN):
                async with await self._open_stream(events.last_id) as response:
                    opened.set()
                    if response.status == 200 and _is_stream(response):
                        events, pause, has_worked = _continued(events, self._connection.limit), 0.25, True
                        await self._read_events(response, events, None)
                    elif has_worked and self._has_forgotten(
                        response.status, await self._read_body(response), None
                    ):
                        self._connection.retire(FORGOTTEN)
                        return
                    elif response.status < 500 and response.status not in (409, 429):
                        return
            pause = min(pause * 2, 30)
            await asyncio.sleep(max(events.retry or 0, pause))

    async def close(self) -> None:
        await self._notices.join(0.5)
        await self._tasks.close()
        await self._notices.close()
        if self._session is not None:
            with suppress(ServerFailure, TimeoutError):
                async with asyncio.timeout(1):
                    (await self._http.request("DELETE", self._http.url, self._headers(None, {}))).release()


def _is_stream(response: aiohttp.ClientResponse) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith(STREAM)


def _continued(events: Events, limit: int) -> Events:
    """Return a reader for the next stream, without what the last one left half said."""
    following = Events(limit)
    following.last_id, following.retry = events.last_id, events.retry
    return following


def _answers(body: bytes, request: Pending, status: int) -> bool:
    """Tell whether the body of an HTTP error is the server's own JSON-RPC error for this request."""
    try:
        message = envelope.parse(body)
    except Unreadable:
        return False
    if not isinstance(message, Message) or message.error is None:
        return False
    return message.id == request.id or (status == 400 and request.method == "server/discover")
