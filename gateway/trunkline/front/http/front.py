"""The HTTP front: listens, lets requests in, and hands each to the part that answers it."""

import asyncio
from collections.abc import Awaitable, Collection
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trunkline.access.authenticator import Authenticator
from trunkline.config.errors import ConfigError
from trunkline.config.models import Config
from trunkline.core.caller import Caller, Endpoint, Principal
from trunkline.core.http import ENDPOINT_PATH, Headers, HTTPError, Request, Response
from trunkline.core.loops import VIA_HEADER
from trunkline.front.console import is_console_path
from trunkline.front.handler import SHUTTING_DOWN, RequestHandler
from trunkline.front.http.admin_routes import AdminRoutes
from trunkline.front.http.host_check import HostOriginCheck
from trunkline.front.http.request_audit import RequestAudit, address_of_sender
from trunkline.front.http.server import tls
from trunkline.front.http.server.connection import HttpConnection
from trunkline.front.http.server.exchange import Exchange
from trunkline.front.http.session_table import SessionTable
from trunkline.front.http.sse import SseEndpoint
from trunkline.front.http.streamable import StreamableEndpoint
from trunkline.front.http.web import is_web_path
from trunkline.observe.log import logger
from trunkline.protocol import envelope
from trunkline.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, LimitReached, RpcError
from trunkline.upstream.subscriptions import FAMILIES
from trunkline.util import clock
from trunkline.util.tasks import BackgroundTasks, first_of, wait_for_all

if TYPE_CHECKING:
    from trunkline.front.console.routes import Console
    from trunkline.front.http.web.browser import BrowserSessions
    from trunkline.front.http.web.routes import WebRoutes

# Load balancers probe by address, whatever name the gateway goes by.
_PROBES = ("/healthz", "/readyz")
_VIA = VIA_HEADER.lower().encode()
_SWEEP = 0.5
# A call turns into a stream after this many quiet seconds, and a stream gets a keep-alive after these.
_LONG_CALL, _QUIET_STREAM = 5.0, 15.0
_REVOKED = "The credential has expired or been revoked."


class HttpFront:
    """Owns the listener and its connections; checks each request's host and credential, and routes it."""

    def __init__(self, handler: RequestHandler, host: str, port: int) -> None:
        """Raises `ConfigError`."""
        self._handler = handler
        self._gateway = gateway = handler.gateway
        self._host = host
        self._port = port
        self._host_check = HostOriginCheck(gateway.config, host)
        # The requests under way. A legacy call outlives its connection.
        self._tasks: dict[asyncio.Task[None], Exchange] = {}
        self._audit = RequestAudit(gateway.observer, self._tasks)
        self.authenticator = gateway.authenticator = Authenticator(gateway.runtime, self._audit.event)
        self._web: WebRoutes | None = None
        self._sessions = SessionTable(handler)
        self._streamable = StreamableEndpoint(handler, self._sessions)
        self._sse = SseEndpoint(handler, self._sessions)
        self._admin_routes = AdminRoutes(gateway, self.authenticator, self._audit, self._browsers)
        self._tls = tls.Certificate(gateway.config.tls) if gateway.config.tls else None
        self._connections: set[HttpConnection] = set()
        self._last_accepts = BackgroundTasks()
        self._stopping_sweeps, self._sweeps_stopped = asyncio.Event(), asyncio.Event()
        self.ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def start(self) -> None:
        await self.authenticator.start()
        try:
            self._server = await asyncio.get_running_loop().create_server(
                self._connect,
                self._host,
                self._port,
                ssl=self._tls.context if self._tls else None,
                backlog=4096,
            )
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on {self._host}:{self._port}: {error}. Choose another address."
            ) from None
        self._gateway.run_while_serving(self._sweep)
        host = f"[{self._host}]" if ":" in self._host else self._host
        port = self._server.sockets[0].getsockname()[1]
        self._gateway.runtime.address = address = f"{'https' if self._tls else 'http'}://{host}:{port}"
        logger.info("Listening on %s/mcp", address)

    def _connect(self) -> HttpConnection:
        return HttpConnection(self._handle, self._connections, self._tasks, self._gateway.quotas.connections)

    def check(self, config: Config) -> None:
        """Raise `ConfigError` if a new config does not suit the running front."""
        HostOriginCheck(config, self._host)
        if config.tls and config.tls != self._gateway.config.tls:
            tls.load(config.tls)

    def reconfigure(self, config: Config) -> None:
        self._host_check = HostOriginCheck(config, self._host)
        self.authenticator.reconfigure(config)
        self._web = None

    async def _handle(self, exchange: Exchange) -> None:
        try:
            response = await self._route(exchange, exchange.request)
        except HTTPError as refusal:
            if refusal.status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                self._audit.turned_away(exchange, "limited", str(refusal))
            elif refusal.status == HTTPStatus.UNAUTHORIZED and b"authorization" in exchange.request.headers:
                self._audit.refused(str(refusal))
            response = _refusal(refusal.status, RpcError(INVALID_REQUEST, str(refusal)), refusal.headers)
        except LimitReached as limit:
            self._audit.turned_away(exchange, "limited", str(limit))
            response = _refusal(429, limit, ((b"retry-after", b"1"),))
        except asyncio.CancelledError as cancellation:
            response = _refusal(
                503, RpcError(INTERNAL_ERROR, str(cancellation) or "The request was cancelled.")
            )
        except Exception:
            logger.exception("Internal error at %s; please report it", exchange.request.path)
            response = _refusal(
                500, RpcError(INTERNAL_ERROR, "Internal error in the gateway; its log has the details.")
            )
        finally:
            del self._tasks[exchange.release()]
        exchange.respond(response)

    def _route(
        self, exchange: Exchange, request: Request, principal: Principal | None = None
    ) -> Awaitable[Response]:
        path, headers = request.path, request.headers
        is_web = path != "/mcp" and is_web_path(path, self._gateway.config)
        if path not in _PROBES:
            if path == "/metrics":
                request.base_url = self._host_check.admit_scrape(headers)
            else:
                request.base_url = self._host_check.admit(headers, is_web)
            if b"origin" in headers and self._host_check.shares_with(headers[b"origin"]):
                exchange.extra_headers = _sharing(headers)
                if request.method == "OPTIONS":
                    return _preflight()
        catalog, named = self._gateway.catalog, {}
        endpoint: Endpoint | None = catalog.endpoints.main
        transport = "mcp"
        if path != "/mcp":
            if is_web:
                return self.web_routes().handle(exchange)
            if is_console_path(path):
                return self._console.handle(exchange)
            if (found := ENDPOINT_PATH.fullmatch(path)) is None:
                return self._admin_routes.handle(request)
            server, toolset, transport = found.groups()
            if server or toolset:
                endpoint = (
                    catalog.endpoints.of_server(server) if server else catalog.endpoints.of_toolset(toolset)
                )
        principal = principal or self.authenticator.remembered(
            headers.get(b"authorization"), request.base_url, path
        )
        if principal is None:
            return self._verify_and_route(exchange, request)
        if endpoint is None:
            raise HTTPError(404, "There is no toolset of this name.")
        for header in catalog.header_names:
            if header in headers:
                named[header.decode()] = headers[header].decode(errors="replace")
        caller = exchange.caller = Caller(principal.name, None, named, principal, endpoint)
        if self._gateway.observer.audit:
            caller.address = address_of_sender(exchange)
        if (name := endpoint.server) is not None and not (name in catalog.backends and caller.sees(name)):
            self._audit.turned_away(exchange, "refused", "No such server, or the roles hide it.")
            raise HTTPError(404, "There is no server of this name.")
        if _VIA in headers:
            self._gateway.runtime.loops.admit(headers[_VIA], caller)
        return (self._sse if transport == "sse" else self._streamable).handle(exchange, caller)

    async def _verify_and_route(self, exchange: Exchange, request: Request) -> Response:
        credential = request.headers.get(b"authorization")
        principal = await self.authenticator.authenticate(credential, request.base_url, request.path)
        return await self._route(exchange, request, principal)

    def web_routes(self) -> "WebRoutes":
        if self._web is None:
            from trunkline.front.http.web.routes import WebRoutes

            self._web = WebRoutes(self._gateway, self.authenticator)
        return self._web

    @cached_property
    def _console(self) -> "Console":
        from trunkline.front.console.admission import TeamAdmission
        from trunkline.front.console.routes import Console

        admission = TeamAdmission(self._gateway, self.authenticator, self._browsers, self._audit)
        return Console(self._gateway, admission, self._audit)

    def _browsers(self) -> "BrowserSessions":
        return self.web_routes().browsers

    def _announce_to(self, users: Collection[str]) -> None:
        if users:
            self._gateway.subscriptions.announce(FAMILIES, lambda caller: caller.user in users)

    async def _sweep(self) -> None:
        """A fault here takes the gateway down, which would otherwise go on without enforcing revocations."""
        try:
            await first_of(self._sweep_connections(), self._sweep_sessions(), self._stopping_sweeps.wait())
        finally:
            self._sweeps_stopped.set()

    async def _sweep_connections(self) -> None:
        while True:
            await clock.sleep(_SWEEP)
            if self._tls and self._gateway.config.tls:
                self._tls.follow(self._gateway.config.tls)
            # Otherwise a withdrawn signing key would let in the first caller after a quiet night.
            self.authenticator.recheck()
            self._announce_to(self.authenticator.take_changed_users())
            for user in self.authenticator.take_revoked_users():
                self._gateway.end_user(user)
                self._audit.event(user, "revoked", "", "ok")
            now = clock.now()
            for connection in list(self._connections):
                connection.sweep(now)
            for task, exchange in self._tasks.items():
                if exchange.caller:
                    self._recheck_request(task, exchange, exchange.caller, now)

    def _recheck_request(
        self, task: asyncio.Task[None], exchange: Exchange, caller: Caller, now: float
    ) -> None:
        """Give a request under way the rights that its credential has now, or end it."""
        principal = self.authenticator.current(exchange.request.headers.get(b"authorization"))
        if principal is None or principal.name != caller.user:
            task.cancel(_REVOKED)
            return
        caller.principal = principal
        if exchange.finished:
            return
        if via := exchange.request.headers.get(_VIA):
            self._gateway.runtime.loops.keep(via)
        if session := exchange.session:
            # A copy, since the caller is also that of the latest request, which may hold a weaker key.
            session.listener.caller = replace(session.listener.caller, principal=principal)
            self._sessions.in_use(session)
        if exchange.complete and now - exchange.last_sent > (
            _QUIET_STREAM if exchange.streaming else _LONG_CALL
        ):
            exchange.keep_open()

    async def _sweep_sessions(self) -> None:
        while True:
            await clock.sleep(1)
            await self._sessions.sweep()

    def _stop_listening(self) -> None:
        """Closing a listener resets the connections in its queue, so those are accepted first."""
        loop, context = asyncio.get_running_loop(), self._tls.context if self._tls else None
        for listening in self._server.sockets:
            with suppress(OSError), listening.dup() as listener:
                listener.setblocking(False)
                while True:
                    self._last_accepts.start(
                        _adopt(loop.connect_accepted_socket(self._connect, listener.accept()[0], ssl=context))
                    )
        self._server.close()

    async def stop(self, drain: float) -> None:
        """Take no more requests, and give those under way `drain` seconds."""
        self._stop_listening()
        self._handler.closing.set()
        deadline = clock.now() + drain
        while True:
            for connection in list(self._connections):
                connection.close_when_idle()
            await asyncio.sleep(0.02)
            awaited = [each for each in self._connections if each.awaits_last_request()]
            if not (awaited or self._tasks) or clock.now() >= deadline:
                break
        for task in self._tasks:
            task.cancel(SHUTTING_DOWN)
        await wait_for_all(self._tasks, 1)
        with suppress(TimeoutError):
            async with clock.timeout(drain):
                while any(connection.unsent() for connection in self._connections):
                    await asyncio.sleep(0.02)
        for connection in list(self._connections):
            connection.abort()
        self._stopping_sweeps.set()
        await asyncio.gather(self._last_accepts.close(), self._sweeps_stopped.wait())
        await asyncio.gather(self._sessions.close(), self.authenticator.close())


async def _adopt(accepting: Awaitable[object]) -> None:
    with suppress(OSError):
        await accepting


async def _preflight() -> Response:
    return Response(204)


def _refusal(status: int, error: RpcError, headers: Headers = ()) -> Response:
    return Response(status, envelope.refusal(None, error), headers=headers)


def _sharing(headers: dict[bytes, bytes]) -> Headers:
    """The CORS headers for an origin that the config names."""
    return (
        (b"access-control-allow-origin", headers[b"origin"]),
        (b"access-control-allow-methods", b"GET, POST, DELETE"),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"content-type")),
        (b"access-control-expose-headers", b"mcp-session-id, www-authenticate"),
        (b"vary", b"origin"),
    )
