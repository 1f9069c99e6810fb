"""The HTTP+SSE transport of 2024-11-05: everything arrives on one stream, which names where to POST."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Self

from yarl import URL

from trunkline.protocol.errors import NotDelivered, ServerFailure
from trunkline.protocol.framing import Events
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.transports.flood import take_in_turns
from trunkline.upstream.transports.http_client import BROKEN, HttpClient, HttpStatusError
from trunkline.upstream.transports.outbox import Outbox
from trunkline.upstream.transports.streamable import FORGOTTEN, STREAM
from trunkline.util.tasks import BackgroundTasks, wait_for_all


class SseTransport:
    links_to_calls = False

    def __init__(self, connection: Connection, http: HttpClient) -> None:
        self._connection = connection
        self._http = http
        self._endpoint: asyncio.Future[URL] = asyncio.get_running_loop().create_future()
        self._tasks = BackgroundTasks()
        self._notices = Outbox(self._post)

    async def start(self) -> Self:
        self._tasks.start(self._read())
        either: list[asyncio.Future[URL] | asyncio.Future[str]] = [self._endpoint, self._connection.ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._endpoint.done():
            raise ServerFailure(self._connection.ended.result())
        return self

    async def _read(self) -> None:
        reason = "its event stream ended"
        try:
            async with await self._http.request("GET", self._http.url, {"Accept": STREAM}) as response:
                if response.status != 200:
                    raise HttpStatusError(response)
                if response.content_type != STREAM:
                    raise ServerFailure(f"it answered with {response.content_type}, not MCP; check its `url`")
                take = partial(self._take_events, Events(self._connection.limit), response.url)
                async for data in response.content.iter_any():
                    await take_in_turns(data, take)
        except ServerFailure as failure:
            reason = str(failure)
        except (*BROKEN, ValueError):
            reason = "its event stream dropped"
        finally:
            self._connection.end(reason)

    def _take_events(self, events: Events, url: URL, data: bytes) -> None:
        for kind, value in events.feed(data):
            if kind == b"message":
                self._connection.receive(value)
            elif kind == b"endpoint" and isinstance(value, bytes) and not self._endpoint.done():
                self._endpoint.set_result(url.join(URL(value.decode())))

    def send(self, frame: bytes, request: Pending | None) -> None:
        if request is None:
            self._notices.send(frame)
        else:
            self._tasks.start(self._post(frame, request))

    async def _post(self, frame: bytes, request: Pending | None = None) -> None:
        try:
            # A server may ask something before it has named where to answer.
            if not self._endpoint.done():
                await wait_for_all([self._endpoint])
            headers = {"Content-Type": "application/json"}
            async with await self._http.request("POST", self._endpoint.result(), headers, frame) as response:
                if response.status == 404:
                    self._connection.retire(FORGOTTEN)
                    raise NotDelivered(FORGOTTEN)
                if response.status >= 300:
                    raise HttpStatusError(response)
                with suppress(*BROKEN):
                    await response.content.readany()
        except ServerFailure as failure:
            if request is not None:
                self._connection.fail(request, failure)

    def abandon(self, request: Pending) -> bool:
        return True

    async def flush(self) -> None:
        await self._notices.join()

    async def close(self) -> None:
        await self._notices.close()
        await self._tasks.close()
