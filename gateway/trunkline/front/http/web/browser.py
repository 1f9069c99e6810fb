"""Who a browser is: its session, and the defence of its forms against other sites.

The cookie holds a sealed credential: the key that the person entered, or one that rests on their sign-in at
the provider. So a browser has exactly the rights of that credential, and ends with it.
"""

import hmac
import re
import secrets
from typing import NamedTuple
from urllib.parse import urlencode

from trunkline.access.authenticator import Authenticator
from trunkline.access.revocation import record_name
from trunkline.access.signin.credentials import CredentialRecord, StandingKey
from trunkline.access.signin.records import UserRecords
from trunkline.access.signin.seals import Sealed, Seals
from trunkline.core.caller import Principal
from trunkline.core.http import HTTPError, Response
from trunkline.core.store.store import team_key
from trunkline.front.http.web import pages
from trunkline.front.http.web.request import WebRequest
from trunkline.upstream.runtime import Runtime
from trunkline.util import clock

SESSION_SECONDS = 8 * 3600
# Each sign-in leaves a session in the store, and may leave a grant.
MAX_SIGN_INS_AN_HOUR = 120
_LOCAL_PATH = re.compile(r"/(?!/)[A-Za-z0-9._~/?&=%+:@,-]{0,1500}")


class Visitor(NamedTuple):
    """A signed-in browser."""

    principal: Principal
    # Random, and the same for as long as the browser stays signed in.
    session: str
    # False if the person entered a key.
    by_provider: bool


class _SessionCookie(Sealed, frozen=True):
    """What a signed-in browser holds."""

    prefix = "tlb_"
    user: str
    id: str
    credential: str
    by_provider: bool


class _FormToken(Sealed, frozen=True):
    """The token that a form must bring back. Has no contents: it is bound to a browser's cookies."""

    prefix = "tlf_"


class BrowserSessions:
    """Keeps track of which browser is signed in as whom.

    Methods may raise `HTTPError` or `StoreUnavailable`, which `WebRoutes` turns into a page.
    """

    def __init__(self, runtime: Runtime, authenticator: Authenticator) -> None:
        self._authenticator = authenticator
        self._seals = Seals(runtime.sealer, team_key(runtime.config, "browsers"))
        self._records = UserRecords(runtime.store, runtime.config)

    async def visitor(self, request: WebRequest) -> Visitor | None:
        cookie = self._cookie(request)
        if cookie is None or not await self._records.get(
            cookie.user, record_name(cookie.id), CredentialRecord
        ):
            return None
        principal = await self._principal(request, cookie.credential)
        return Visitor(principal, cookie.id, cookie.by_provider) if principal else None

    def user_of(self, request: WebRequest) -> str | None:
        """Return whom a browser once signed in as. That may have ended, so it grants nothing."""
        return cookie.user if (cookie := self._cookie(request)) else None

    def ask_to_sign_in(self, request: WebRequest, then: str | None = None) -> Response:
        """Send the browser to sign in, and `then` to that path, or back to where it is now."""
        here = request.path + ("?" + request.query.decode("latin-1") if request.query else "")
        return pages.redirect(f"{request.base_url}/signin?{urlencode({'next': then or here})}")

    def form_token(self, request: WebRequest) -> str:
        """Return what a form must send as `csrf`, or a script as the header X-CSRF-Token."""
        mark = request.cookies().get("browser", "")
        if not mark.isalnum():
            mark = secrets.token_hex(16)
        request.set_cookie("browser", mark, SESSION_SECONDS)
        return self._seals.seal(_FormToken(), mark)

    def check_form(self, request: WebRequest) -> dict[str, str]:
        """Return a POST's fields, if it comes from a page that the gateway gave this browser."""
        fields = request.fields()
        sent = fields.get("csrf", "").encode() or request.headers.get(b"x-csrf-token", b"")
        mark = request.cookies().get("browser")
        if (
            request.headers.get(b"sec-fetch-site", b"same-origin") != b"same-origin"
            or not mark
            or not hmac.compare_digest(sent, self._seals.seal(_FormToken(), mark).encode())
        ):
            raise HTTPError(
                403, "This form was not sent from this browser's page. Allow cookies, and start again."
            )
        return fields

    async def begin_with_key(self, request: WebRequest, key: str) -> Principal | None:
        if principal := await self._principal(request, key):
            await self._begin(request, _SessionCookie(principal.name, secrets.token_hex(8), key, False))
        return principal

    async def begin_with_provider(self, request: WebRequest, seals: Seals, user: str, person: str) -> None:
        id = secrets.token_hex(8)
        key = seals.seal(StandingKey(user, person, id, clock.wall() + SESSION_SECONDS))
        await self._begin(request, _SessionCookie(user, id, key, True))

    async def end(self, request: WebRequest) -> None:
        await self._forget(request)
        request.set_cookie("session", "", 0)

    async def _begin(self, request: WebRequest, cookie: _SessionCookie) -> None:
        if await self._records.count(cookie.user, "sign-ins", 3600) > MAX_SIGN_INS_AN_HOUR:
            raise HTTPError(429, f"You have signed in {MAX_SIGN_INS_AN_HOUR} times in an hour. Wait a while.")
        await self._forget(request)
        await self._records.set(cookie.user, record_name(cookie.id), CredentialRecord(), SESSION_SECONDS)
        request.set_cookie("session", self._seals.seal(cookie), SESSION_SECONDS)

    async def _forget(self, request: WebRequest) -> None:
        if cookie := self._cookie(request):
            await self._records.delete(cookie.user, record_name(cookie.id))

    def _cookie(self, request: WebRequest) -> _SessionCookie | None:
        return self._seals.open(_SessionCookie, request.cookies().get("session"))

    async def _principal(self, request: WebRequest, credential: str) -> Principal | None:
        try:
            return await self._authenticator.authenticate(b"Bearer " + credential.encode(), request.base_url)
        except HTTPError as refusal:
            if refusal.status != 401:
                raise
            return None


def local_path(wanted: str | None) -> str:
    """Return a path that stays on this gateway."""
    return wanted if wanted and _LOCAL_PATH.fullmatch(wanted) else "/signin"
