"""The table of web paths, and what they share: limits on rate and size, and the form of errors."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from trunkline.access.authenticator import Authenticator
from trunkline.access.signin.errors import OAuthRefusal
from trunkline.config.errors import ConfigError
from trunkline.config.models import AuthConfig
from trunkline.core.http import HTTPError, Response, Sender, gateway_root
from trunkline.core.provider_tokens import ProviderUnavailable
from trunkline.core.quotas import UserQuota
from trunkline.core.store.database import StoreUnavailable
from trunkline.front.http.server.exchange import Exchange
from trunkline.front.http.web import CALLBACK_PATH, SERVER_METADATA_PATH, pages
from trunkline.front.http.web.authorize import AuthorizationPages, OfferSource
from trunkline.front.http.web.browser import BrowserSessions
from trunkline.front.http.web.login import LoginPages
from trunkline.front.http.web.oauth import OAuthEndpoints
from trunkline.front.http.web.request import WebRequest
from trunkline.front.http.web.throttle import RefusalLog, SenderRate
from trunkline.gateway import Gateway

# A form holds a few tokens, and all strangers' uploads together get little room.
_BODY_MEGABYTES, _ALL_BODIES_MEGABYTES = 1 / 32, 16
_RETRY = ((b"retry-after", b"5"),)


class WebRoute(NamedTuple):
    """A handler, and how its requests are counted and its errors told."""

    answer: Callable[[WebRequest], Awaitable[Response]]
    # Whether errors are OAuth's JSON, for a program, and not a page.
    is_api: bool = False
    # Whose rate a request counts against. None for an answer that costs less than its refusal.
    sender_of: Callable[[WebRequest], Sender | None] = lambda request: request.sender


class WebRoutes:
    """The routes of the gateway's web pages and OAuth endpoints.

    Made anew after each reload. A path that ends in `/` also takes all below it.
    """

    def __init__(self, gateway: Gateway, authenticator: Authenticator) -> None:
        self._runtime = runtime = gateway.runtime
        self._needs_store = authenticator.sign_in is not None or gateway.config.has_accounts
        limits = replace(
            gateway.config.limits, message_megabytes=_BODY_MEGABYTES, buffer_megabytes=_ALL_BODIES_MEGABYTES
        )
        self._quota = UserQuota(gateway.quotas.total, limits)
        self._rate = SenderRate()
        self.refusals = RefusalLog(authenticator.audit)
        self.browsers = BrowserSessions(runtime, authenticator)
        self.offer_sources: list[OfferSource] = []
        self.routes: dict[tuple[str, str], WebRoute] = {}
        authorization = None
        if sign_in := authenticator.sign_in:
            authorization = AuthorizationPages(
                runtime, sign_in, self.browsers, self.offer_sources, self.refusals
            )
            api = OAuthEndpoints(sign_in)
            metadata = WebRoute(api.metadata, True, lambda request: None)
            # RFC 8414 puts the issuer's own path last.
            issuer_path = gateway_root(urlsplit(gateway.config.public_url or "").path)
            self.routes |= {
                ("GET", SERVER_METADATA_PATH): metadata,
                ("GET", SERVER_METADATA_PATH + issuer_path): metadata,
                ("POST", "/register"): WebRoute(api.register, True),
                ("POST", "/token"): WebRoute(api.token, True, api.sender_of),
                ("POST", "/revoke"): WebRoute(api.revoke, True),
                ("GET", "/authorize"): WebRoute(authorization.ask_consent),
                ("POST", "/authorize"): WebRoute(authorization.take_consent),
                ("POST", "/authorize/continue"): WebRoute(authorization.go_on),
                ("GET", CALLBACK_PATH): WebRoute(authorization.callback),
            }
        auth = gateway.config.auth
        takes_keys = isinstance(auth, AuthConfig) and bool(auth.keys or auth.jwt)
        login = LoginPages(self.browsers, authorization, takes_keys, authenticator.audit, self.refusals)
        self.routes |= {
            ("GET", "/signin"): WebRoute(login.show),
            ("POST", "/signin"): WebRoute(login.enter_key),
            ("POST", "/signout"): WebRoute(login.sign_out),
        }
        if gateway.config.has_accounts:
            self._add_connect_pages(gateway)

    def _add_connect_pages(self, gateway: Gateway) -> None:
        from trunkline.front.http.web.connect import CLIENT_DOCUMENT_PATH, ConnectPages

        connect = ConnectPages(gateway, self.browsers)
        self.offer_sources.append(connect.offers)
        self.routes |= {
            ("GET", "/connect/"): WebRoute(connect.show),
            ("POST", "/connect/"): WebRoute(connect.act),
            ("GET", "/oauth/"): WebRoute(connect.callback),
            ("GET", CLIENT_DOCUMENT_PATH): WebRoute(connect.client_document, True),
        }

    async def handle(self, exchange: Exchange) -> Response:
        method, path = exchange.request.method, exchange.request.path
        folder = path[: path.find("/", 1) + 1]
        key = (method, path) if (method, path) in self.routes else (method, folder)
        if (route := self.routes.get(key)) is None:
            allowed = ", ".join(each for each, place in self.routes if place in (path, folder))
            if allowed:
                raise HTTPError(405, f"This path takes {allowed}.", ((b"allow", allowed.encode()),))
            raise HTTPError(404, "There is nothing at this path. MCP is served at /mcp.")
        if not exchange.is_ready():
            await exchange.receive(self._quota)
        request = WebRequest(exchange.request, bytes(exchange.body(self._quota)), exchange.connection.peer())
        response = await self._answer(route, request, key)
        response.headers = (*response.headers, *request.set_cookies)
        return response

    async def _answer(self, route: WebRoute, request: WebRequest, key: tuple[str, str]) -> Response:
        user, outcome = "", "refused"
        try:
            if sender := route.sender_of(request):
                self._rate.admit(sender, key)
            if self._needs_store and not key[1].startswith(SERVER_METADATA_PATH):
                await self._runtime.store.require()
            return await route.answer(request)
        except OAuthRefusal as refusal:
            user, code, text = refusal.user, refusal.code, str(refusal)
            status = {"temporarily_unavailable": 429, "access_denied": 403}.get(code, 400)
            cause = text
            # RFC 6749, section 5.2.
            if code == "invalid_client" and route.is_api and b"authorization" in request.headers:
                status = 401
        except HTTPError as error:
            status, text, cause = error.status, str(error), str(error)
            code = "temporarily_unavailable" if status in (429, 503) else "invalid_request"
        except (ProviderUnavailable, StoreUnavailable, ConfigError) as error:
            # Any other code would make a client throw away a refresh token that is still good.
            status, code, outcome, cause = 503, "temporarily_unavailable", "failed", str(error)
            what = "identity provider" if isinstance(error, ProviderUnavailable) else "store"
            text = f"The gateway cannot use its {what} just now; its log has the cause. Try again shortly."
        method = "signIn/token" if request.path == "/token" else "signIn"
        self.refusals.record(user, method, cause, "limited" if status == 429 else outcome)
        if route.is_api:
            response = pages.json_response(status, {"error": code, "error_description": text})
        else:
            response = pages.message("That did not work", text, status)
        if code == "temporarily_unavailable":
            response.headers = (*response.headers, *_RETRY)
        elif status == 401:
            response.headers = (*response.headers, (b"www-authenticate", b'Basic realm="trunkline"'))
        return response
