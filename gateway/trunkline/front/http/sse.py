"""The HTTP+SSE transport of 2024-11-05, which some clients still speak alone.

A GET opens a stream, whose first event names the address to POST to. Each POST is answered 202 at
once, and its reply goes out on the stream. The session is the stream's: it begins and ends with it,
and lives only on the replica that holds it.
"""

import asyncio
import secrets
from urllib.parse import parse_qs, quote, urlsplit

from trunkline.core.caller import Caller
from trunkline.core.http import HTTPError, Response, require_json
from trunkline.front.handler import SHUTTING_DOWN, RequestContext, RequestHandler, is_request
from trunkline.front.http.server.exchange import Exchange
from trunkline.front.http.session_table import SessionTable
from trunkline.front.session import Session
from trunkline.protocol import envelope, revisions
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.errors import RpcError
from trunkline.protocol.wire import Frame
from trunkline.util.tasks import wait_for_all

_ACCEPTED = Response(202)
# Seconds for which a stream that is being ended waits for its calls to say why they failed.
_LAST_REPLIES = 0.5


class SseEndpoint:
    """Answers GET and POST at an `/sse` endpoint."""

    def __init__(self, handler: RequestHandler, sessions: SessionTable) -> None:
        self._handler = handler
        self._sessions = sessions

    async def handle(self, exchange: Exchange, caller: Caller) -> Response:
        request = exchange.request
        if request.method == "GET":
            return await self._stream(exchange, caller)
        if request.method == "POST" and (ids := parse_qs(request.query.decode("latin-1")).get("sessionId")):
            return await self._post(exchange, caller, ids[0])
        # A client that tries Streamable HTTP first falls back on this status.
        text = "This endpoint speaks HTTP+SSE, which begins with a GET. Streamable HTTP is at /mcp."
        raise HTTPError(405, text, ((b"allow", b"GET"),))

    async def _stream(self, exchange: Exchange, caller: Caller) -> Response:
        if not exchange.need_stream():
            raise HTTPError(406, "A stream needs the header Accept: text/event-stream.")
        if exchange.finished:
            return Response(200)
        task, request = exchange.task, exchange.request
        assert task is not None
        # A browser's EventSource reconnects without another `initialize`, so a session works before one.
        caller.session = secrets.token_hex(16)
        session = Session(caller.session, caller, min(revisions.LEGACY), {}, None)
        session.ends_with_stream = exchange.ends_with_connection = True
        self._sessions.add(session)
        exchange.quota = self._handler.gateway.quotas.of(caller.user)
        address = f"{urlsplit(request.base_url).path}{quote(request.path)}?sessionId={session.id}"
        exchange.stream(b"event: endpoint\ndata: %b\n\n" % address.encode())
        session.attach(exchange)
        calls, reason = session.in_flight.tasks, SHUTTING_DOWN
        # Among the session's requests, so that the session's end is the stream's too.
        calls[task] = object()
        try:
            await self._handler.closing.wait()
            await wait_for_all(calls.keys() - {task})
        except asyncio.CancelledError as cancellation:
            task.uncancel()
            reason = str(cancellation) or "The client has closed its stream."
        finally:
            del calls[task]
            self._sessions.drop(session, reason)
        await wait_for_all(calls, _LAST_REPLIES)
        return Response(200)

    async def _post(self, exchange: Exchange, caller: Caller, id: str) -> Response:
        quota = self._handler.gateway.quotas.of(caller.user)
        require_json(exchange.request)
        await exchange.receive(quota)
        try:
            message = await self._handler.parse(exchange.body(quota))
        except Unreadable as problem:
            return Response(400, envelope.refusal(problem.id, problem))
        session = self._sessions.find(id, caller, ends_with_stream=True)
        if not isinstance(stream := session.stream, Exchange):
            raise HTTPError(404, "The session's stream has closed. Open a new one.")
        caller.session, session.listener.caller = id, caller
        exchange.respond(_ACCEPTED)
        context = RequestContext(caller, quota, stream, session.in_flight, session, exchange.request.headers)
        if frame := await self._answer(message, session, context):
            stream.write(frame)
        return _ACCEPTED

    async def _answer(
        self, message: Message | list[bytes], session: Session, context: RequestContext
    ) -> Frame | None:
        if isinstance(message, list):
            return (await self._handler.answer_batch(message, context))[0]
        if not is_request(message):
            self._handler.take(message, context)
            return None
        if message.method == "initialize":
            try:
                session.introduce(message.params or {})
            except RpcError as error:
                return envelope.refusal(message.id, error)
        return (await self._handler.answer(message, envelope.meta_of(message.params or {}), context))[0]
