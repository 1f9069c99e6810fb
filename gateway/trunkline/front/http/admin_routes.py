"""Every HTTP path that is neither MCP nor a page: probes, metrics, admins' commands and login metadata."""

import hashlib
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qs

from trunkline.access.authenticator import Authenticator
from trunkline.access.challenges import METADATA_PATH, metadata
from trunkline.access.roles import ADMINS_ONLY, is_user_name
from trunkline.config.models import AuthConfig
from trunkline.core.caller import Principal
from trunkline.core.http import ENDPOINT_PATH, HTTPError, Request, Response
from trunkline.front.http.request_audit import RequestAudit
from trunkline.front.http.web.request import WebRequest
from trunkline.gateway import Gateway
from trunkline.protocol import wire
from trunkline.protocol.errors import ServerFailure

if TYPE_CHECKING:
    from trunkline.front.http.web.browser import BrowserSessions

# Whether or not such a server exists: the answer needs no credential.
_METADATA = re.compile(f"{re.escape(METADATA_PATH)}({ENDPOINT_PATH.pattern}|/)?")
_HEADERS = ((b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"))
_READ = ("GET", "HEAD")


class _Route(NamedTuple):
    """The methods that a path takes, who may use it, and its handler."""

    methods: tuple[str, ...]
    admins_only: bool
    answer: Callable[[Request], Awaitable[Response]]
    # If it changes something: its method in the audit trail, and the parameter that says what.
    action: tuple[str, str] | None = None


class AdminRoutes:
    """Answers probes, metrics, admins' commands and login metadata."""

    def __init__(
        self,
        gateway: Gateway,
        authenticator: Authenticator,
        audit: RequestAudit,
        browsers: Callable[[], "BrowserSessions"],
    ) -> None:
        self._audit = audit
        self._gateway = gateway
        self._authenticator = authenticator
        self._browsers = browsers
        self._routes = {
            "/healthz": _Route(_READ, False, self._health),
            "/readyz": _Route(_READ, False, self._readiness),
            "/affinity": _Route(_READ, False, self._affinity),
            "/metrics": _Route(_READ, True, self._metrics),
            "/cache/clear": _Route(("POST",), True, self._clear_cache, ("cache/clear", "server")),
            "/users/revoke": _Route(("POST",), True, self._revoke_user, ("user/revoke", "user")),
        }

    async def handle(self, request: Request) -> Response:
        route = self._find(request.path)
        if route is None:
            return _error(404, "There is nothing at this path. MCP is served at /mcp.")
        if request.method not in route.methods:
            allowed = ", ".join(route.methods)
            return _error(
                405, f"This path takes {allowed}. MCP is served at /mcp.", (b"allow", allowed.encode())
            )
        try:
            admin = await self._admin(request) if route.admins_only else None
            if admin is None or route.action is None:
                return await route.answer(request)
            method, parameter = route.action
            with self._audit.action(admin, method, _parameter(request, parameter) or ""):
                return await route.answer(request)
        except HTTPError as refusal:
            return _error(refusal.status, str(refusal), *refusal.headers)

    async def _admin(self, request: Request) -> Principal:
        credential = request.headers.get(b"authorization")
        principal = await self._audit.authenticate(self._authenticator, credential, request.base_url)
        if not principal.admin:
            self._audit.refused(ADMINS_ONLY, principal.name)
            raise HTTPError(403, ADMINS_ONLY)
        return principal

    def _find(self, path: str) -> _Route | None:
        if path in self._routes:
            return self._routes[path]
        return _Route(_READ, False, self._metadata) if _METADATA.fullmatch(path) else None

    async def _health(self, request: Request) -> Response:
        return _json(200, {"status": "ok"})

    async def _readiness(self, request: Request) -> Response:
        if (audit := self._gateway.observer.audit) and audit.problem:
            return _json(503, {"status": "not ready", "audit": audit.problem})
        return _json(200, {"status": "ready"}) if self._gateway.ready else _json(503, {"status": "not ready"})

    async def _affinity(self, request: Request) -> Response:
        """Give a load balancer one value for each user, which stays the same when their token changes."""
        try:
            caller = await self._authenticator.authenticate(
                request.headers.get(b"authorization"), request.base_url, None
            )
            user: str | None = caller.name
        except HTTPError:
            # The console's questions and their answers have to meet on one replica too.
            is_browser = b"cookie" in request.headers
            user = self._browsers().user_of(WebRequest(request, b"", "")) if is_browser else None
        if user is None:
            # The request itself is refused next, with the challenge for its own path.
            return Response(204, headers=_HEADERS)
        affinity = hashlib.sha256(user.encode()).hexdigest()[:16].encode()
        return Response(204, headers=(*_HEADERS, (b"trunkline-affinity", affinity)))

    async def _metrics(self, request: Request) -> Response:
        from trunkline.observe.prometheus import CONTENT_TYPE, exposition

        return Response(
            200,
            exposition(self._gateway.metrics, await self._gateway.status_in_turns()),
            CONTENT_TYPE,
            _HEADERS,
        )

    async def _metadata(self, request: Request) -> Response:
        auth = self._gateway.config.auth
        if not isinstance(auth, AuthConfig) or not (auth.jwt or auth.sign_in):
            return _error(404, "This gateway has no identity provider.")
        path = request.path.removeprefix(METADATA_PATH)
        return _json(200, metadata(auth, request.base_url, path))

    async def _revoke_user(self, request: Request) -> Response:
        user = _parameter(request, "user") or ""
        if not is_user_name(user) or not self._gateway.config.authenticates:
            raise HTTPError(400, "Name a user of `auth`, as in /users/revoke?user=alice.")
        return _json(200, {"revoked": user, "keys": await self._authenticator.revoke(user)})

    async def _clear_cache(self, request: Request) -> Response:
        server = _parameter(request, "server")
        if server is not None and server not in self._gateway.config.servers:
            known = ", ".join(self._gateway.config.servers)
            raise HTTPError(404, f"There is no server {server!r}. The servers are: {known}.")
        try:
            await self._gateway.cache.clear(server)
        except ServerFailure as failure:
            raise HTTPError(503, str(failure)) from None
        return _json(200, {"cleared": list(self._gateway.config.servers) if server is None else [server]})


def _parameter(request: Request, name: str) -> str | None:
    query = parse_qs(request.query.decode(errors="replace"), keep_blank_values=True)
    return query[name][0] if name in query else None


def _json(status: int, value: Any, *headers: tuple[bytes, bytes]) -> Response:
    return Response(status, wire.encode(value), headers=(*_HEADERS, *headers))


def _error(status: int, text: str, *headers: tuple[bytes, bytes]) -> Response:
    return _json(status, {"error": text}, *headers)
