"""Finds out which HTTP transport a server speaks, and opens the conversation on it."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from trunkline.core.listing import ServerInfo
from trunkline.protocol.errors import ServerFailure
from trunkline.upstream.connection import Connection
from trunkline.upstream.transports.http.client import HttpClient
from trunkline.upstream.transports.http.failures import HttpStatusError, NotMcp, status_of
from trunkline.upstream.transports.sse import SseTransport
from trunkline.upstream.transports.streamable import StreamableTransport
from trunkline.util import clock

# What servers, and the fronts before them, answer to a method or a body that they have no use for.
_WRONG_TRANSPORT = (400, 403, 404, 405, 406, 415, 422, 501)
# A Streamable HTTP server may answer the GET with a stream too, which never names an endpoint.
_ENDPOINT_SECONDS = 5.0

# Takes the eras to try.
Handshake = Callable[[tuple[str, ...]], Awaitable[ServerInfo]]


async def open_remote(
    connection: Connection,
    http: HttpClient,
    closers: AsyncExitStack,
    shake_hands: Handshake,
    eras: tuple[str, ...],
    *,
    sse_first: bool,
) -> ServerInfo:
    """Try one transport, and the other if the server seems not to speak it. Raises `ServerFailure`."""

    async def streamable() -> ServerInfo:
        connection.transport = transport = StreamableTransport(connection, http)
        closers.push_async_callback(transport.close)
        server_info = await shake_hands(eras)
        if not connection.modern:
            await transport.stream_keeper.open_legacy()
        return server_info

    async def sse() -> ServerInfo:
        connection.transport = transport = SseTransport(connection, http)
        closers.push_async_callback(transport.close)
        try:
            async with clock.timeout(None if sse_first else _ENDPOINT_SECONDS):
                await transport.start()
        except TimeoutError:
            raise NotMcp("its event stream names no endpoint") from None
        return await shake_hands(("legacy",))

    connection.is_remote = True
    first, second = (sse, streamable) if sse_first else (streamable, sse)
    try:
        return await first()
    except ServerFailure as failure:
        may_be_other = isinstance(failure, NotMcp) or status_of(failure) in _WRONG_TRANSPORT
        if not may_be_other or (sse_first and connection.replies_heard):
            raise
        rejection = failure
    heard = connection.replies_heard
    try:
        return await second()
    except ServerFailure as failure:
        # Only a failure that shows the second transport to be the right one says more than the first.
        if connection.replies_heard > heard or (
            status_of(failure) == 401 and status_of(rejection) in (404, 405)
        ):
            raise
    if isinstance(rejection, HttpStatusError) and (rejection.status in (404, 405) or not rejection.words):
        rejection.advice = rejection.advice or "check its `url`"
    raise rejection
