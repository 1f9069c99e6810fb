"""The console's paths, who may use each, and its defence against other sites."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import msgspec

from trunkline.access.roles import ADMINS_ONLY
from trunkline.config.errors import ConfigError
from trunkline.core.http import HTTPError, Request, Response, require_json
from trunkline.core.quotas import UserQuota
from trunkline.core.store.database import StoreUnavailable
from trunkline.front.console.activity import ActivityScreen
from trunkline.front.console.admission import Admission
from trunkline.front.console.assets import asset
from trunkline.front.console.changes import ChangedDefinitions
from trunkline.front.console.people import PeopleScreen
from trunkline.front.console.request import ConsoleRequest, read_body
from trunkline.front.console.servers import ServersScreen
from trunkline.front.console.tool_runs import ToolRuns
from trunkline.front.console.tools import ToolBrowser
from trunkline.front.http.request_audit import RequestAudit
from trunkline.front.http.server.exchange import Exchange
from trunkline.front.http.web.pages import json_response
from trunkline.front.http.web.request import WebRequest
from trunkline.front.http.web.throttle import SenderRate
from trunkline.gateway import Gateway
from trunkline.observe.log import logger
from trunkline.protocol.errors import LimitReached
from trunkline.version import __version__

# For what a stranger can send, which is a key at most.
_BODY_MEGABYTES, _ALL_BODIES_MEGABYTES = 1 / 32, 4


class _ConsoleRoute(NamedTuple):
    """A handler, which returns JSON values or raises `HTTPError`, and whether it is for admins only."""

    answer: Callable[[ConsoleRequest], Awaitable[Any]]
    admins_only: bool = False


class _SignInBody(msgspec.Struct):
    """A key, or the token of a link."""

    secret: str


class Console:
    """Serves the page and answers it. A GET changes nothing."""

    def __init__(self, gateway: Gateway, admission: Admission, audit: RequestAudit) -> None:
        self._gateway = gateway
        self._admission = admission
        self._audit = audit
        limits = msgspec.structs.replace(
            gateway.config.limits, message_megabytes=_BODY_MEGABYTES, buffer_megabytes=_ALL_BODIES_MEGABYTES
        )
        self._strangers_quota = UserQuota(gateway.quotas.total, limits)
        self._strangers_rate = SenderRate()
        tools, runs = ToolBrowser(gateway), ToolRuns(gateway)
        servers, people = ServersScreen(gateway, audit), PeopleScreen(gateway, audit)
        changes = ChangedDefinitions(gateway, audit)
        self._open_routes = {
            ("GET", "/console/session"): self._session,
            ("POST", "/console/signin"): self._sign_in,
            ("POST", "/console/signout"): self._sign_out,
        }
        self._routes = {
            ("GET", "/status.json"): _ConsoleRoute(servers.overview, admins_only=True),
            ("GET", "/console/server"): _ConsoleRoute(servers.detail, admins_only=True),
            ("GET", "/console/matches"): _ConsoleRoute(servers.matches, admins_only=True),
            ("POST", "/console/restart"): _ConsoleRoute(servers.restart, admins_only=True),
            ("GET", "/console/changes"): _ConsoleRoute(changes.of_server, admins_only=True),
            ("POST", "/console/approve"): _ConsoleRoute(changes.approve, admins_only=True),
            ("GET", "/console/activity"): _ConsoleRoute(ActivityScreen(gateway).calls),
            ("GET", "/console/tools"): _ConsoleRoute(tools.search),
            ("GET", "/console/tool"): _ConsoleRoute(tools.definition),
            ("POST", "/console/run"): _ConsoleRoute(runs.run),
            ("POST", "/console/answer"): _ConsoleRoute(runs.answer),
            ("GET", "/console/people"): _ConsoleRoute(people.everyone, admins_only=True),
            ("GET", "/console/person"): _ConsoleRoute(people.person),
            ("GET", "/console/accounts"): _ConsoleRoute(people.accounts),
            ("GET", "/console/snippets"): _ConsoleRoute(self._snippets),
            ("POST", "/console/add-key"): _ConsoleRoute(people.add_key, admins_only=True),
            ("POST", "/console/add-own-key"): _ConsoleRoute(people.add_own_key),
            ("POST", "/console/revoke-key"): _ConsoleRoute(people.revoke_key),
            ("POST", "/console/revoke-user"): _ConsoleRoute(people.revoke_user, admins_only=True),
        }

    async def handle(self, exchange: Exchange) -> Response:
        request = exchange.request
        if request.method in ("GET", "HEAD") and (file := asset(request.path)):
            return file
        # Its body is JSON, and no form.
        web = WebRequest(request, b"", exchange.connection.peer())
        try:
            response = json_response(200, await self._answer(exchange, web))
        except HTTPError as error:
            response = json_response(error.status, {"error": str(error)})
            response.headers = (*response.headers, *error.headers)
        except LimitReached as limit:
            response = json_response(429, {"error": str(limit)})
        except ConfigError as error:
            response = json_response(400, {"error": str(error)})
        except StoreUnavailable as error:
            logger.warning("The console cannot use the store: %s", error)
            response = json_response(
                503, {"error": "The gateway cannot use its store; its log has the cause."}
            )
        response.headers = (*response.headers, *web.set_cookies)
        return response

    async def _answer(self, exchange: Exchange, web: WebRequest) -> Any:
        key = (web.method, web.path)
        if key not in self._routes and key not in self._open_routes:
            methods = [method for method, path in (*self._routes, *self._open_routes) if path == web.path]
            if allowed := "GET, HEAD" if asset(web.path) else ", ".join(methods):
                text = f"This path takes {allowed}. MCP is served at /mcp."
                raise HTTPError(405, text, [(b"allow", allowed.encode())])
            raise HTTPError(404, "There is nothing at this path. MCP is served at /mcp.")
        _require_own_page(exchange.request)
        if key in self._open_routes:
            if web.method == "POST":
                self._admit_stranger(web)
            return await self._open_routes[key](web, await _body(exchange, self._strangers_quota))
        identify, route = partial(self._admission.visitor, web), self._routes[key]
        visitor = await identify()
        if route.admins_only and not visitor.principal.admin:
            self._audit.refused(ADMINS_ONLY, visitor.principal.name)
            raise HTTPError(403, ADMINS_ONLY)
        body = await _body(exchange, self._gateway.quotas.of(visitor.principal.name))
        endpoint = self._gateway.catalog.endpoints.main
        return await route.answer(
            ConsoleRequest(visitor, web.fields(), body, web, exchange, endpoint, identify)
        )

    def _admit_stranger(self, request: WebRequest) -> None:
        try:
            self._strangers_rate.admit(request.sender, request.path)
        except HTTPError as refusal:
            self._audit.refused(str(refusal))
            raise

    async def _session(self, request: WebRequest, _: bytes) -> dict[str, Any]:
        described = self._admission.describe(request)
        try:
            principal = (await self._admission.visitor(request)).principal
        except HTTPError as refusal:
            return described | {"problem": None if refusal.status == 401 else str(refusal)}
        return described | {
            "user": principal.name,
            "admin": principal.admin,
            "hasUsers": self._gateway.runtime.has_users,
            "version": __version__,
        }

    async def _sign_in(self, request: WebRequest, body: bytes) -> dict[str, Any]:
        return await self._admission.sign_in(request, read_body(body, _SignInBody).secret.strip())

    async def _sign_out(self, request: WebRequest, _: bytes) -> dict[str, Any]:
        await self._admission.sign_out(request)
        return {}

    async def _snippets(self, request: ConsoleRequest) -> dict[str, Any]:
        from trunkline.front.console.snippets import needs_key, snippets

        url, with_key = self._admission.describe(request.web)["url"], needs_key(self._gateway.config)
        return {"url": url, "needsKey": with_key, "snippets": snippets(url, with_key) if url else []}


def _require_own_page(request: Request) -> None:
    """MCP is also served to pages on other local ports and in `origins`. The console answers none of them."""
    headers = request.headers
    if site := headers.get(b"sec-fetch-site"):
        is_own = site == b"same-origin" or (site == b"none" and request.method == "GET")
    else:
        # Browsers send that header only to HTTPS and to the local machine.
        origin = headers.get(b"origin")
        is_own = origin is None or origin.partition(b"://")[2].lower() == headers.get(b"host", b"").lower()
    if not is_own:
        raise HTTPError(403, "Only the console's own page may ask this.")
    if request.method == "POST":
        require_json(request)


async def _body(exchange: Exchange, quota: UserQuota) -> bytes:
    if exchange.request.method != "POST":
        return b""
    if not exchange.is_ready():
        await exchange.receive(quota)
    return bytes(exchange.body(quota))
