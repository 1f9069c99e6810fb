"""Streamable HTTP: what POST, GET and DELETE mean at an MCP endpoint."""

import asyncio
from collections.abc import Awaitable, Callable

from trunkline.access.refusal import Refusal
from trunkline.front.desk import Desk, Visit, is_request
from trunkline.front.exchange import Exchange
from trunkline.front.session import Jobs, Session
from trunkline.front.sessions import Sessions
from trunkline.front.web import Response
from trunkline.protocol import envelope, errors, revisions
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.errors import RpcError
from trunkline.protocol.wire import Fields, is_object
from trunkline.routing.viewer import Viewer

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
_ACCEPTED = Response(202)
_ALLOW = ((b"allow", b"GET, POST, DELETE"),)


class Streamable:
    def __init__(self, desk: Desk, sessions: Sessions) -> None:
        self.jobs = Jobs()
        self._desk = desk
        self._sessions = sessions

    def handle(self, exchange: Exchange, viewer: Viewer) -> Awaitable[Response]:
        answer = self._post if exchange.request.method == "POST" else self._get_or_delete
        if self._sessions.are_shared:
            return self._among_replicas(answer, exchange, viewer)
        return answer(exchange, viewer)

    async def _among_replicas(
        self, answer: Callable[[Exchange, Viewer], Awaitable[Response]], exchange: Exchange, viewer: Viewer
    ) -> Response:
        if id := exchange.request.headers.get(b"mcp-session-id"):
            await self._sessions.catch_up(id.decode("latin-1"), viewer)
        response = await answer(exchange, viewer)
        if exchange.session:
            await self._sessions.changed(exchange.session)
        return response

    async def _get_or_delete(self, exchange: Exchange, viewer: Viewer) -> Response:
        method, headers = exchange.request.method, exchange.request.headers
        if method not in ("GET", "DELETE") or b"mcp-session-id" not in headers:
            raise Refusal(405, "This is an MCP endpoint. POST a JSON-RPC message to it.", _ALLOW)
        session = self._session(exchange, viewer)
        if method == "DELETE":
            await self._sessions.end(session)
            return Response(200)
        return await self._stream(exchange, session)

    def _session(self, exchange: Exchange, viewer: Viewer) -> Session:
        headers = exchange.request.headers
        if b"mcp-session-id" not in headers:
            raise Refusal(
                400, "The Mcp-Session-Id header is missing. Send initialize first, and use the id it gives."
            )
        if not _names_legacy(headers):
            raise Refusal(400, f"A session speaks one of these revisions: {', '.join(revisions.LEGACY)}.")
        viewer.session = headers[b"mcp-session-id"].decode("latin-1")
        session = exchange.session = self._sessions.find(viewer.session, viewer)
        session.listener.viewer = viewer
        return session

    async def _post(self, exchange: Exchange, viewer: Viewer) -> Response:
        headers, account = exchange.request.headers, self._desk.accounts.of(viewer.user)
        # A web page can send other types to any address without the browser asking first.
        if not headers.get(b"content-type", b"").lower().startswith(b"application/json"):
            raise Refusal(415, "Send the header Content-Type: application/json.")
        if not exchange.complete:
            await exchange.upload(account)
        try:
            message = envelope.parse(exchange.body(account))
        except Unreadable as problem:
            return Response(400, envelope.refusal(problem.id, problem))
        if isinstance(message, list):
            session = self._session(exchange, viewer)
            visit = Visit(viewer, account, exchange, session.jobs, session, headers)
            frame, code = await self._desk.answer_batch(message, visit)
            return Response(400 if code else 200, frame) if frame else _ACCEPTED
        meta = envelope.meta_of(message.params or {})
        if not _names_legacy(headers) or (revisions.VERSION in meta and b"mcp-session-id" not in headers):
            visit = Visit(viewer, account, exchange, self.jobs, None, headers)
            return await self._modern(exchange, message, meta, visit)
        if message.method == "initialize" and is_request(message):
            try:
                session = exchange.session = self._sessions.create(viewer, message.params or {})
            except RpcError as error:
                return Response(400, envelope.refusal(message.id, error))
            viewer.session = session.id
            exchange.extra_headers = (*exchange.extra_headers, (b"mcp-session-id", session.id.encode()))
        else:
            session = self._session(exchange, viewer)
        visit = Visit(viewer, account, exchange, session.jobs, session, headers)
        if not is_request(message):
            self._desk.take(message, visit)
            return _ACCEPTED
        # In the legacy era a broken connection cancels nothing.
        frame, _ = await self._desk.answer(message, meta, visit)
        return Response(200, frame) if frame else _ACCEPTED

    async def _modern(self, exchange: Exchange, message: Message, meta: Fields, visit: Visit) -> Response:
        if not is_request(message):
            return _ACCEPTED
        if message.method == "subscriptions/listen" and not exchange.may_stream:
            raise Refusal(406, "Listening needs the header Accept: application/json, text/event-stream.")
        if exchange.finished:
            return _ACCEPTED
        exchange.ends_with_connection = True
        is_described = revisions.VERSION in meta and is_object(meta.get(revisions.CAPABILITIES))
        frame, code = await self._desk.answer(message, meta, visit)
        return Response(_STATUS.get(code, 200 if is_described else 400), frame) if frame else _ACCEPTED

    async def _stream(self, exchange: Exchange, session: Session) -> Response:
        if not exchange.may_stream:
            raise Refusal(406, "A stream needs the header Accept: text/event-stream.")
        assert exchange.task is not None
        # The older stream is most likely one whose end has not been noticed yet.
        if isinstance(older := session.stream, Exchange) and older.task:
            older.task.cancel()
        exchange.account = self._desk.accounts.of(session.user)
        exchange.ends_with_connection = True
        exchange.keep_open()
        session.attach(exchange)
        session.jobs.tasks[exchange.task] = object()
        try:
            if not exchange.finished:
                await self._desk.closing.wait()
        except asyncio.CancelledError:
            exchange.task.uncancel()
        finally:
            del session.jobs.tasks[exchange.task]
            session.detach(exchange)
        return Response(200)


def _names_legacy(headers: dict[bytes, bytes]) -> bool:
    return headers.get(b"mcp-protocol-version", _UNNAMED) in _LEGACY
