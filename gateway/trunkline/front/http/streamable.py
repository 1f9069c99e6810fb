"""Streamable HTTP: what POST, GET and DELETE mean at an MCP endpoint."""

import asyncio
import secrets
from collections.abc import Awaitable
from contextlib import suppress

from trunkline.core.caller import SESSION_OMITTED, Caller
from trunkline.core.http import HTTPError, Response, require_json
from trunkline.core.quotas import SMALL_FRAME, UserQuota
from trunkline.front.handler import RequestContext, RequestHandler, is_request
from trunkline.front.http.server.exchange import Exchange
from trunkline.front.http.session_table import SessionTable
from trunkline.front.session import InFlightRequests, Session
from trunkline.protocol import envelope, errors, revisions
from trunkline.protocol.counting import FEW_BYTES
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.errors import RpcError, SessionRequired
from trunkline.protocol.wire import Fields, is_object

_LEGACY = {revision.encode() for revision in revisions.LEGACY}
_UNNAMED = revisions.LAST_UNNAMED.encode()
# The modern era gives some errors a status of their own.
_STATUS = {
    errors.PARSE_ERROR: 400,
    errors.INVALID_REQUEST: 400,
    errors.HEADER_MISMATCH: 400,
    errors.MISSING_CAPABILITY: 400,
    errors.UNSUPPORTED_VERSION: 400,
    errors.METHOD_NOT_FOUND: 404,
}
_MODERN_ONLY = ("subscriptions/listen", "server/discover")
_ACCEPTED = Response(202)
_ALLOW = ((b"allow", b"GET, POST, DELETE"),)


class StreamableEndpoint:
    """Tells a request's era, finds its session, and turns the reply into an HTTP response."""

    def __init__(self, handler: RequestHandler, sessions: SessionTable) -> None:
        self.in_flight = InFlightRequests()
        self._handler = handler
        self._sessions = sessions

    def handle(self, exchange: Exchange, caller: Caller) -> Awaitable[Response]:
        if self._sessions.are_shared:
            return self._among_replicas(exchange, caller)
        return self._answer(exchange, caller)

    async def _among_replicas(self, exchange: Exchange, caller: Caller) -> Response:
        if id := exchange.request.headers.get(b"mcp-session-id"):
            await self._sessions.catch_up(id.decode("latin-1"), caller)
        response = await self._answer(exchange, caller)
        if exchange.session:
            await self._sessions.changed(exchange.session)
        return response

    async def _get_or_delete(self, exchange: Exchange, caller: Caller) -> Response:
        method, headers = exchange.request.method, exchange.request.headers
        if method not in ("GET", "DELETE") or not headers.get(b"mcp-session-id"):
            raise HTTPError(405, "This is an MCP endpoint. POST a JSON-RPC message to it.", _ALLOW)
        if not _names_legacy(headers):
            raise HTTPError(400, f"A session speaks one of these revisions: {', '.join(revisions.LEGACY)}.")
        session = self._session(exchange, caller)
        if method == "DELETE":
            await self._sessions.end(session)
            return Response(200)
        return await self._stream(exchange, session)

    def _session(self, exchange: Exchange, caller: Caller) -> Session:
        id = caller.session = exchange.request.headers[b"mcp-session-id"].decode("latin-1")
        session = exchange.session = self._sessions.find(id, caller)
        session.listener.caller = caller
        return session

    async def _answer(self, exchange: Exchange, caller: Caller) -> Response:
        if exchange.request.method != "POST":
            return await self._get_or_delete(exchange, caller)
        headers, quota = exchange.request.headers, self._handler.gateway.quotas.of(caller.user)
        require_json(exchange.request)
        if not exchange.is_ready():
            await exchange.receive(quota)
        try:
            body = exchange.body(quota)
            message = await self._handler.parse(body) if len(body) > SMALL_FRAME else envelope.parse(body)
        except Unreadable as problem:
            return Response(400, envelope.refusal(problem.id, problem))
        if isinstance(message, list):
            return await self._batch(exchange, caller, message, quota)
        meta = envelope.meta_of(message.params or {})
        is_legacy, has_session = _names_legacy(headers), headers.get(b"mcp-session-id")
        if revisions.VERSION in meta:
            is_legacy = is_legacy and bool(has_session)
        elif message.method == "initialize":
            # Its body negotiates the revision, whatever the header names.
            is_legacy = True
        if not is_legacy:
            context = RequestContext(caller, quota, exchange, self.in_flight, None, headers)
            return await self._modern(exchange, message, meta, context)
        if message.method == "initialize":
            if is_request(message):
                return await self._initialize(exchange, caller, message, quota)
            if not _names_legacy(headers):
                raise HTTPError(400, '"initialize" is a request. Give it an "id".')
        if not has_session:
            return await self._without_session(exchange, caller, message, quota)
        session = self._session(exchange, caller)
        context = RequestContext(caller, quota, exchange, session.in_flight, session, headers)
        if not is_request(message):
            self._handler.take(message, context)
            return _ACCEPTED
        # In the legacy era a broken connection cancels nothing.
        frame, _ = await self._handler.answer(message, meta, context)
        return Response(200, frame) if frame else _ACCEPTED

    async def _initialize(
        self, exchange: Exchange, caller: Caller, message: Message, quota: UserQuota
    ) -> Response:
        params = message.params or {}
        try:
            session = exchange.session = self._sessions.create(caller, params)
        except RpcError as error:
            return Response(400, envelope.refusal(message.id, error))
        caller.session = session.id
        exchange.extra_headers = (*exchange.extra_headers, (b"mcp-session-id", session.id.encode()))
        context = RequestContext(
            caller, quota, exchange, session.in_flight, session, exchange.request.headers
        )
        frame, _ = await self._handler.answer(message, envelope.meta_of(params), context)
        return Response(200, frame) if frame else _ACCEPTED

    async def _batch(
        self, exchange: Exchange, caller: Caller, members: list[bytes], quota: UserQuota
    ) -> Response:
        headers = exchange.request.headers
        if len(members) == 1 and len(members[0]) <= FEW_BYTES:
            with suppress(Unreadable):
                if (only := envelope.parse_member(members[0])).method == "initialize" and is_request(only):
                    response = await self._initialize(exchange, caller, only, quota)
                    return Response(response.status, response.body and b"[%b]" % bytes(response.body))
        if not _names_legacy(headers):
            raise HTTPError(400, f"Batches are for the revisions {', '.join(revisions.LEGACY)}. Send singly.")
        if not headers.get(b"mcp-session-id"):
            return await self._without_session(exchange, caller, members, quota)
        session = self._session(exchange, caller)
        context = RequestContext(caller, quota, exchange, session.in_flight, session, headers)
        frame, code = await self._handler.answer_batch(members, context)
        return Response(400 if code else 200, frame) if frame else _ACCEPTED

    async def _without_session(
        self, exchange: Exchange, caller: Caller, message: Message | list[bytes], quota: UserQuota
    ) -> Response:
        """Serve a legacy request as a stateless server would: as a new client without capabilities."""
        servers, headers = self._handler.gateway.catalog.visible(caller), exchange.request.headers
        if (servers and all(server.per_session for server in servers)) or _needs_session(message):
            return Response(400, envelope.refusal(getattr(message, "id", None), SessionRequired()))
        caller.session = SESSION_OMITTED
        revision = headers.get(b"mcp-protocol-version", _UNNAMED).decode()
        session = Session(secrets.token_hex(16), caller, revision, {}, None)
        context = RequestContext(caller, quota, exchange, session.in_flight, session, headers)
        try:
            if isinstance(message, list):
                frame, code = await self._handler.answer_batch(message, context)
            elif is_request(message):
                frame, code = await self._handler.answer(
                    message, envelope.meta_of(message.params or {}), context
                )
            else:
                return _ACCEPTED
        finally:
            session.end("The request has ended.")
        return Response(400 if code == errors.INVALID_REQUEST else 200, frame) if frame else _ACCEPTED

    async def _modern(
        self, exchange: Exchange, message: Message, meta: Fields, context: RequestContext
    ) -> Response:
        if not is_request(message):
            return _ACCEPTED
        if message.method == "subscriptions/listen" and not exchange.need_stream():
            raise HTTPError(406, "Listening needs the header Accept: application/json, text/event-stream.")
        if exchange.finished:
            return _ACCEPTED
        exchange.ends_with_connection = True
        is_described = revisions.VERSION in meta and is_object(meta.get(revisions.CAPABILITIES))
        frame, code = await self._handler.answer(message, meta, context)
        return Response(_STATUS.get(code, 200 if is_described else 400), frame) if frame else _ACCEPTED

    async def _stream(self, exchange: Exchange, session: Session) -> Response:
        if not exchange.need_stream():
            raise HTTPError(406, "A stream needs the header Accept: text/event-stream.")
        assert exchange.task is not None
        # The older stream is most likely one whose end has not been noticed yet.
        if isinstance(older := session.stream, Exchange) and older.task:
            older.task.cancel()
        exchange.quota = self._handler.gateway.quotas.of(session.user)
        exchange.ends_with_connection = True
        exchange.keep_open()
        session.attach(exchange)
        session.in_flight.tasks[exchange.task] = object()
        try:
            if not exchange.finished:
                await self._handler.closing.wait()
        except asyncio.CancelledError:
            exchange.task.uncancel()
        finally:
            del session.in_flight.tasks[exchange.task]
            session.detach(exchange)
        return Response(200)


def _needs_session(message: Message | list[bytes]) -> bool:
    return isinstance(message, Message) and (message.method is None or message.method in _MODERN_ONLY)


def _names_legacy(headers: dict[bytes, bytes]) -> bool:
    return headers.get(b"mcp-protocol-version", _UNNAMED) in _LEGACY
