"""Who may use the console: on a gateway's own address, and on the one that `trunkline ui` opens."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from trunkline.access.authenticator import Authenticator
from trunkline.access.keys import digest
from trunkline.config.models import AuthConfig
from trunkline.core.caller import EVERYONE, Principal
from trunkline.core.http import HTTPError, gateway_root
from trunkline.front.http.request_audit import RequestAudit
from trunkline.front.http.web.browser import SESSION_SECONDS, BrowserSessions, Visitor
from trunkline.front.http.web.request import WebRequest
from trunkline.gateway import Gateway
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict

_LINK_SECONDS = 120
_MOST_LINKS = 100
# Begins the token of a link that goes on a browser's command line, which other accounts can read.
_FOR_OWN_ACCOUNT = "own-"
_OWNER = Principal("", None, admin=True, credential="ui")


class Admission(Protocol):
    """A way of telling who a browser is. Its methods raise `HTTPError`."""

    async def visitor(self, request: WebRequest) -> Visitor: ...

    def describe(self, request: WebRequest) -> dict[str, Any]:
        """Tell the page how to sign in, what to send with an action, and where clients connect."""

    async def sign_in(self, request: WebRequest, secret: str) -> dict[str, Any]: ...

    async def sign_out(self, request: WebRequest) -> None: ...


class TeamAdmission:
    """Lets in whom `auth` does. A credential in a header may read; only a browser's session may act."""

    def __init__(
        self,
        gateway: Gateway,
        authenticator: Authenticator,
        browsers: Callable[[], BrowserSessions],
        audit: RequestAudit,
    ) -> None:
        self._gateway = gateway
        self._authenticator = authenticator
        self._browsers = browsers
        self._audit = audit

    async def visitor(self, request: WebRequest) -> Visitor:
        if not self._gateway.config.authenticates:
            return Visitor(EVERYONE, "", False)
        if visitor := await self._browsers().visitor(request):
            if request.method == "POST":
                self._browsers().check_form(request)
            return visitor
        if request.method == "POST" or (credential := request.headers.get(b"authorization")) is None:
            raise HTTPError(401, "Sign in first.", [(b"www-authenticate", b'Bearer realm="trunkline"')])
        return Visitor(
            await self._audit.authenticate(self._authenticator, credential, request.base_url), "", False
        )

    def describe(self, request: WebRequest) -> dict[str, Any]:
        auth, url = self._gateway.config.auth, f"{request.base_url}/mcp"
        if not isinstance(auth, AuthConfig):
            return {"url": url, "ways": []}
        ways = ["provider"] * bool(auth.sign_in) + ["key"] * bool(auth.keys or auth.jwt)
        return {"url": url, "ways": ways, "csrf": self._browsers().form_token(request)}

    async def sign_in(self, request: WebRequest, secret: str) -> dict[str, Any]:
        browsers = self._sessions_for(request)
        if (principal := await browsers.begin_with_key(request, secret)) is None:
            self._audit.refused(text := "This key is unknown or has ended.")
            raise HTTPError(403, text)
        self._audit.event(principal.name, "signIn", "A browser, with a key", "ok", principal.credential)
        return {}

    async def sign_out(self, request: WebRequest) -> None:
        await self._sessions_for(request).end(request)

    def _sessions_for(self, request: WebRequest) -> BrowserSessions:
        if not self._gateway.config.authenticates:
            raise HTTPError(404, "This gateway has no `auth`, so nobody signs in.")
        self._browsers().check_form(request)
        return self._browsers()


class LinkAdmission:
    """Lets in the gateway's owner, who trades the token of a link for a session.

    The session is no cookie, since a browser would show that to every other port of the machine.
    """

    def __init__(
        self, gateway: Gateway, audit: RequestAudit, is_own_account: Callable[[], Awaitable[bool]]
    ) -> None:
        """`is_own_account` tells whether the current request comes from the gateway's account."""
        self._gateway = gateway
        self._audit = audit
        self._is_own_account = is_own_account
        # When each ends, by its hash.
        self._links: BoundedDict[str, float] = BoundedDict(_MOST_LINKS)
        self._sessions: BoundedDict[str, float] = BoundedDict(_MOST_LINKS)

    @property
    def is_in_use(self) -> bool:
        return any(clock.wall() < end for end in (*self._links.values(), *self._sessions.values()))

    def new_link_token(self, *, own_account: bool) -> str:
        return _issue(self._links, _LINK_SECONDS, _FOR_OWN_ACCOUNT if own_account else "")

    async def visitor(self, request: WebRequest) -> Visitor:
        if clock.wall() >= self._sessions.get(session := _session_of(request), 0):
            raise HTTPError(401, "Run `trunkline ui` for a new link.")
        return Visitor(_OWNER, session, False)

    def describe(self, request: WebRequest) -> dict[str, Any]:
        public = self._gateway.config.public_url
        return {"url": public and gateway_root(public) + "/mcp", "ways": ["link"]}

    async def sign_in(self, request: WebRequest, secret: str) -> dict[str, Any]:
        if secret.startswith(_FOR_OWN_ACCOUNT) and not await self._is_own_account():
            self._audit.refused(
                text := "This link is for the gateway's own account. Use the one that was printed."
            )
            raise HTTPError(403, text)
        if clock.wall() >= self._links.pop(digest(secret.encode()), 0):
            self._audit.refused(text := "This link has been used already, or is too old.")
            raise HTTPError(403, text)
        self._audit.event(_OWNER.name, "signIn", "A browser, with a link", "ok", _OWNER.credential)
        return {"session": _issue(self._sessions, SESSION_SECONDS)}

    async def sign_out(self, request: WebRequest) -> None:
        self._sessions.pop(_session_of(request), None)


def _issue(valid: dict[str, float], seconds: float, prefix: str = "") -> str:
    token = prefix + secrets.token_hex(24)
    valid[digest(token.encode())] = clock.wall() + seconds
    return token


def _session_of(request: WebRequest) -> str:
    return digest(request.headers.get(b"authorization", b"").removeprefix(b"Bearer "))
