"""The browser's way from a client to the provider and back.

The provider knows only the gateway, and lets a signed-in person through without a word. Anyone can register
a client, so the gateway itself asks for consent, each time and before the provider. The answer then has to
come back in the browser that consented, or someone could consent and send the provider's link to a
colleague. So the sign-in under way is kept in a cookie, and nowhere else.
"""

import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from trunkline.access.challenges import own_resource
from trunkline.access.roles import principal_of
from trunkline.access.signin.clients import OAuthClientInfo
from trunkline.access.signin.errors import OAuthRefusal, UserRefused
from trunkline.access.signin.grants import Authorization
from trunkline.access.signin.provider import Attempt
from trunkline.access.signin.redirects import is_registered, leads_to_loopback, with_query
from trunkline.access.signin.seals import Sealed, s256
from trunkline.access.signin.service import SignIn
from trunkline.core.caller import Principal
from trunkline.core.http import HTTPError, Response
from trunkline.front.http.web import CALLBACK_PATH, pages
from trunkline.front.http.web.browser import BrowserSessions
from trunkline.front.http.web.pages import Markup, html
from trunkline.front.http.web.request import WebRequest
from trunkline.front.http.web.throttle import RefusalLog
from trunkline.upstream.runtime import Runtime
from trunkline.util import clock

log = logging.getLogger("trunkline")

FLOW_SECONDS = 900
# The sign-in has to fit in a cookie, and a browser's cookies in a proxy's header buffer.
_MAX_STATE_LENGTH, _MAX_FLOW_CHARACTERS = 1500, 5000
_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")
_START_AGAIN = "Start again from your client."
_NO_ROLE = (
    '%s may use nothing: none of their groups %.500r is in "roles". Name a role after a group, set '
    '"auth.signIn.rolesClaim" to the claim that lists groups, or set "auth.signIn.defaultRoles".'
)
_CONSENT = """<p><b>{name}</b> wants to use this gateway as you, with all that your roles allow.</p>
<dl><dt>Client</dt><dd>{origin}</dd><dt>Access to</dt><dd>{resource}</dd>{scopes}
<dt>You will be sent back to</dt><dd>{redirect_uri}</dd></dl><p class="quiet">{advice}</p>"""
_CONSENT_BUTTONS = Markup(
    '<button class="primary" name="decision" value="allow">Allow</button>'
    '<button name="decision" value="deny">Deny</button>'
)
_OFFER = '<p class="row"><b>{title}</b><a class="button" href="{url}" target="_blank">Connect</a></p>'


class Offer(NamedTuple):
    """Something to connect while signing in. Its page opens in a new tab, in the signed-in browser."""

    title: str
    path: str


OfferSource = Callable[[Principal], Awaitable[Sequence[Offer]]]


class _Waiting(Sealed, frozen=True):
    """A client's request while a page waits for the person's answer."""

    prefix = "tlw_"
    authorization: Authorization
    expires: float


class _Flow(Sealed, frozen=True):
    """A sign-in while the browser is at the provider."""

    prefix = "tlv_"
    # None if the browser signs in for the page at `then`, and for no client.
    authorization: Authorization | None
    then: str
    nonce: str
    verifier: str
    expires: float


class AuthorizationPages:
    """Answers /authorize and the provider's callback."""

    def __init__(
        self,
        runtime: Runtime,
        sign_in: SignIn,
        browsers: BrowserSessions,
        offer_sources: Sequence[OfferSource],
        refusals: RefusalLog,
    ) -> None:
        self._runtime = runtime
        self._sign_in = sign_in
        self._realm = sign_in.realm
        self._seals = sign_in.realm.seals
        self._browsers = browsers
        self._offer_sources = offer_sources
        self._refusals = refusals

    async def ask_consent(self, request: WebRequest) -> Response:
        fields = request.fields()
        client = await self._sign_in.clients.find(client_id := fields.get("client_id", ""), request.sender)
        uri = fields.get("redirect_uri", client.redirect_uris[0] if len(client.redirect_uris) == 1 else "")
        if not is_registered(uri, client.redirect_uris):
            raise OAuthRefusal(
                "invalid_request", "The redirect_uri is not one that this client has registered."
            )
        state = fields.get("state")
        if state and (len(state) > _MAX_STATE_LENGTH or not (state.isascii() and state.isprintable())):
            raise OAuthRefusal(
                "invalid_request", f"The state must be up to {_MAX_STATE_LENGTH} ASCII characters."
            )
        try:
            challenge, resource = _checked(fields, request.base_url)
        except OAuthRefusal as refusal:
            # Before consent, a redirect to another site would lend the gateway's name to any link.
            if not leads_to_loopback(uri):
                raise
            return self._refuse(request, uri, state, refusal)
        authorization = Authorization(
            s256(client_id), client.name, uri, state, challenge, resource, client.needs_key
        )
        return pages.page(
            f"Allow {client.name}?",
            _describe(client, authorization, fields.get("scope", "")),
            self._form(request, "/authorize", _CONSENT_BUTTONS, authorization, "consent"),
        )

    async def take_consent(self, request: WebRequest) -> Response:
        fields = self._browsers.check_form(request)
        asked = self._waiting(fields, "consent")
        if fields.get("decision") != "allow":
            refusal = OAuthRefusal("access_denied", "The person did not allow it.")
            return self._refuse(request, asked.redirect_uri, asked.state, refusal)
        return await self.to_provider(request, asked, "")

    async def to_provider(self, request: WebRequest, asked: Authorization | None, then: str) -> Response:
        state, nonce, verifier = secrets.token_hex(16), secrets.token_hex(16), secrets.token_urlsafe(32)
        attempt = Attempt(request.base_url + CALLBACK_PATH, state, nonce, verifier)
        url = await self._sign_in.provider.authorization_url(attempt)
        cookie = self._seals.seal(_Flow(asked, then, nonce, verifier, clock.wall() + FLOW_SECONDS), state)
        room = _MAX_FLOW_CHARACTERS - len(cookie)
        for name, older in reversed(request.cookies().items()):
            if name.startswith("flow-") and name[5:].isalnum() and (room := room - len(older)) < 0:
                request.set_cookie(name, "", 0)
        request.set_cookie(_cookie_of(state), cookie, FLOW_SECONDS)
        return pages.redirect(url)

    async def callback(self, request: WebRequest) -> Response:
        answer = request.fields()
        state = answer.get("state", "")
        flow = self._seals.open(_Flow, request.cookies().get(_cookie_of(state)), state)
        if flow is None or clock.wall() > flow.expires:
            raise HTTPError(
                400, f"This sign-in did not begin in this browser, or took too long. {_START_AGAIN}"
            )
        asked, attempt = (
            flow.authorization,
            Attempt(request.base_url + CALLBACK_PATH, state, flow.nonce, flow.verifier),
        )
        try:
            user, person, groups = await self._finish(attempt, answer)
        except OAuthRefusal as refusal:
            request.set_cookie(_cookie_of(state), "", 0)
            refusal.code = "access_denied"
            if asked is None:
                raise
            return self._refuse(request, asked.redirect_uri, asked.state, refusal)
        request.set_cookie(_cookie_of(state), "", 0)
        await self._browsers.begin_with_provider(request, self._seals, user, person)
        name = f"{asked.client_name} at {asked.redirect_uri}" if asked else "A browser"
        self._sign_in.audit(user, "signIn", name, "ok")
        if not (roles := self._realm.roles_of(groups)):
            log.warning(_NO_ROLE, user, list(groups))
        if asked is None:
            return pages.redirect(request.base_url + flow.then)
        principal = principal_of(user, roles, self._runtime.config)
        if offers := [offer for source in self._offer_sources for offer in await source(principal)]:
            return self._offer(request, asked, user, offers)
        return self._to_client(request, asked, user, person)

    async def go_on(self, request: WebRequest) -> Response:
        """Leave the page of offers."""
        fields = self._browsers.check_form(request)
        visitor = await self._browsers.visitor(request)
        person = await self._realm.people.find(visitor.principal.name) if visitor else None
        if visitor is None or person is None:
            raise HTTPError(403, f"This browser is no longer signed in. {_START_AGAIN}")
        asked = self._waiting(fields, "offers", visitor.principal.name)
        if not await self._realm.records.is_first_use(s256(fields["request"]), FLOW_SECONDS):
            raise HTTPError(400, f"This sign-in is finished already. {_START_AGAIN}")
        return self._to_client(request, asked, visitor.principal.name, person.id)

    async def _finish(self, attempt: Attempt, answer: dict[str, str]) -> tuple[str, str, tuple[str, ...]]:
        if not await self._sign_in.provider.is_source_of(answer):
            raise UserRefused("The answer does not come from the identity provider.")
        if "error" in answer or "code" not in answer:
            code = re.sub(r"[^a-z_]", "", answer.get("error", "no_code"))[:40]
            raise UserRefused(f"The identity provider did not sign you in ({code}).")
        tokens, claims, kept = await self._sign_in.provider.redeem(attempt, answer)
        if not await self._realm.records.is_first_use(attempt.state, FLOW_SECONDS):
            raise UserRefused("This sign-in is finished already.")
        user, person = await self._realm.people.admit(tokens, claims, kept)
        return user, person.id, person.groups

    def _offer(self, request: WebRequest, asked: Authorization, user: str, offers: list[Offer]) -> Response:
        button = html('<button class="primary">Continue to {name}</button>', name=asked.client_name)
        return pages.page(
            "Connect your accounts",
            html("<p>You are signed in as <b>{user}</b>. You can also connect these later.</p>", user=user),
            *(html(_OFFER, title=offer.title, url=request.base_url + offer.path) for offer in offers),
            self._form(request, "/authorize/continue", button, asked, "offers", user),
        )

    def _form(
        self, request: WebRequest, path: str, controls: Markup, asked: Authorization, *step: str
    ) -> Markup:
        waiting = self._seals.seal(_Waiting(asked, clock.wall() + FLOW_SECONDS), *step)
        return pages.form(
            request.base_url + path, controls, csrf=self._browsers.form_token(request), request=waiting
        )

    def _waiting(self, fields: dict[str, str], *step: str) -> Authorization:
        waiting = self._seals.open(_Waiting, fields.get("request"), *step)
        if waiting is None or clock.wall() > waiting.expires:
            raise HTTPError(400, f"This page has expired. {_START_AGAIN}")
        return waiting.authorization

    def _to_client(self, request: WebRequest, asked: Authorization, user: str, person: str) -> Response:
        code = self._sign_in.grants.issue_code(asked, user, person)
        return pages.redirect(
            with_query(asked.redirect_uri, code=code, state=asked.state, iss=request.base_url)
        )

    def _refuse(self, request: WebRequest, uri: str, state: str | None, refusal: OAuthRefusal) -> Response:
        self._refusals.record(refusal.user, "signIn", str(refusal))
        return pages.redirect(
            with_query(
                uri, error=refusal.code, error_description=str(refusal), state=state, iss=request.base_url
            )
        )


def _cookie_of(state: str) -> str:
    """One for each sign-in, since several clients may open theirs together."""
    return f"flow-{state[:8]}"


def _checked(fields: dict[str, str], base_url: str) -> tuple[str, str]:
    """Return a request's PKCE challenge and its resource."""
    if fields.get("response_type") != "code":
        raise OAuthRefusal("unsupported_response_type", "The response_type must be code.")
    challenge = fields.get("code_challenge", "")
    if fields.get("code_challenge_method") != "S256" or not _CHALLENGE.fullmatch(challenge):
        raise OAuthRefusal("invalid_request", "The client must use PKCE with the method S256.")
    if (resource := own_resource(fields.get("resource", base_url), base_url)) is None:
        raise OAuthRefusal("invalid_target", f"The resource must be an endpoint such as {base_url}/mcp.")
    return challenge, resource


def _describe(client: OAuthClientInfo, asked: Authorization, scope: str) -> Markup:
    is_local = leads_to_loopback(asked.redirect_uri)
    return html(
        _CONSENT,
        name=client.name,
        origin=f"Described at {client.publisher}" if client.publisher else "Chose its own name; not verified",
        resource=asked.resource,
        scopes=[html("<dt>Scopes that it asks for</dt><dd>{scope}</dd>", scope=scope[:300])] if scope else [],
        redirect_uri=asked.redirect_uri,
        advice="That address is on your computer, where any program could be listening. " * is_local
        + "Allow this only if you have just started it yourself.",
    )
