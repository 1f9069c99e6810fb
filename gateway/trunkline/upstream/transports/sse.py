"""The HTTP+SSE transport of 2024-11-05: everything arrives on one stream, which names where to POST."""

import asyncio
from functools import partial
from typing import Self

from trunkline.protocol.errors import ServerFailure
from trunkline.protocol.framing import Events
from trunkline.protocol.wire import Frame
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.transports.flood import take_in_turns
from trunkline.upstream.transports.http.client import HttpClient
from trunkline.upstream.transports.http.connection import ClientResponse
from trunkline.upstream.transports.http.failures import ConnectionDropped, NotMcp
from trunkline.upstream.transports.http.urls import Url
from trunkline.upstream.transports.notice_stream import may_be_event_stream
from trunkline.upstream.transports.outbox import Outbox
from trunkline.upstream.transports.session_check import SessionCheck
from trunkline.upstream.transports.streamable import STREAM
from trunkline.util.tasks import BackgroundTasks, wait_for_all


class SseTransport:
    """Reads the one stream, and sends each message in a POST whose response holds nothing."""

    links_to_calls = False

    def __init__(self, connection: Connection, http: HttpClient) -> None:
        self._connection = connection
        self._http = http
        self._endpoint = http.url
        self._endpoint_known: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks = BackgroundTasks()
        self._posts: dict[Pending, asyncio.Task[None]] = {}
        self._outbox = Outbox(self._post, connection.account)
        self._check = SessionCheck(connection, self._tasks)

    async def start(self) -> Self:
        """Open the stream, and wait until it has named the endpoint. Raises `ServerFailure`."""
        response = await self._http.request("GET", self._http.url, {"Accept": STREAM})
        if response.status >= 300:
            raise await self._http.failure_of(response)
        if not (response.is_event_stream() or may_be_event_stream(response)):
            words = self._http.words_of(await response.excerpt(), response)
            kind = self._http.words_of(response.headers.get(b"content-type", b"no stream"))
            raise NotMcp(f"it answered with {kind}, not MCP{words and ': '}{words}; check its `url`")
        reader = self._tasks.start(self._read(response))
        reader.add_done_callback(lambda _: response.close())
        either: list[asyncio.Future[None] | asyncio.Future[str]] = [
            self._endpoint_known,
            self._connection.ended,
        ]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._endpoint_known.done():
            raise ServerFailure(self._connection.ended.result())
        return self

    async def _read(self, response: ClientResponse) -> None:
        reason = "its event stream ended"
        events = Events(self._connection.limit, self._connection.account)
        take = partial(self._take_events, events, response.url)
        try:
            while not response.at_end():
                await take_in_turns(await response.read(), take)
        except ConnectionDropped:
            reason = "its event stream dropped"
        except ServerFailure as failure:
            reason = str(failure)
        finally:
            events.close()
            self._connection.end(reason)

    def _take_events(self, events: Events, url: Url, data: bytes) -> None:
        for kind, value in events.feed(data):
            if kind == b"message":
                self._connection.receive(value)
            elif kind == b"endpoint" and isinstance(value, bytes):
                try:
                    self._endpoint = url.join(value.decode())
                except ValueError:
                    raise ServerFailure("its event stream names an endpoint that is no address") from None
                if not self._endpoint_known.done():
                    self._endpoint_known.set_result(None)

    def send(self, frame: Frame, request: Pending | None) -> None:
        if request is None:
            self._outbox.send(bytes(frame))
        else:
            request.reply.add_done_callback(lambda _: self._check.after_reply(request))
            post = self._posts[request] = self._tasks.start(self._post(frame, request))
            post.add_done_callback(lambda _: self._posts.pop(request))

    async def _post(self, frame: Frame, request: Pending | None = None) -> None:
        call = request.call if request else None
        try:
            # A server may ask something before it has named where to answer.
            await wait_for_all([self._endpoint_known])
            if call is not None:
                await self._check.wait()
            headers = {"Content-Type": "application/json"}
            if self._connection.revision:
                headers["MCP-Protocol-Version"] = self._connection.revision
            response = await self._http.request("POST", self._endpoint, headers, frame, call)
            if response.status < 300:
                await response.excerpt(0.05)
                return
            refusal = await self._http.failure_of(response)
            if request is not None and self._connection.revision:
                await self._check.after_refusal(request, refusal)
            raise refusal
        except ServerFailure as failure:
            if request is not None:
                self._connection.fail(request, failure)

    def abandon(self, request: Pending) -> bool:
        # Or else a request that is still held back would be sent after its cancellation.
        if post := self._posts.get(request):
            post.cancel()
        return True

    async def flush(self) -> None:
        await self._outbox.join()

    async def close(self) -> None:
        await self._outbox.close()
        await self._tasks.close()
