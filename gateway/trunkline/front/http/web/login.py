"""The pages at which a browser signs in for the gateway's own pages, and out again."""

from collections.abc import Callable
from urllib.parse import urlencode

from trunkline.core.http import Response
from trunkline.front.http.web import pages
from trunkline.front.http.web.authorize import AuthorizationPages
from trunkline.front.http.web.browser import BrowserSessions, Visitor, local_path
from trunkline.front.http.web.pages import Markup, html
from trunkline.front.http.web.request import WebRequest
from trunkline.front.http.web.throttle import RefusalLog

_PROVIDER_LINK = '<p class="row"><a class="button primary" href="{url}">Use your company account</a></p>'
_NO_ROLES = "none, so you may use nothing. Ask whoever runs this gateway for one"
_KEY_CONTROLS = Markup(
    '<label for="key">Your key</label><input id="key" name="key" type="password" required '
    'autocomplete="off"><button>Sign in</button>'
)


class LoginPages:
    """Offers the provider, a key, or both."""

    def __init__(
        self,
        browsers: BrowserSessions,
        provider: AuthorizationPages | None,
        takes_keys: bool,
        audit: Callable[[str, str, str, str], None],
        refusals: RefusalLog,
    ) -> None:
        self._browsers = browsers
        self._provider = provider
        self._takes_keys = takes_keys
        self._audit = audit
        self._refusals = refusals

    async def show(self, request: WebRequest) -> Response:
        fields = request.fields()
        then = local_path(fields.get("next"))
        if "next" not in fields and (visitor := await self._browsers.visitor(request)):
            return self._signed_in(request, visitor)
        if self._provider and (not self._takes_keys or fields.get("with") == "provider"):
            return await self._provider.to_provider(request, None, then)
        return self._choices(request, then)

    async def enter_key(self, request: WebRequest) -> Response:
        fields = self._browsers.check_form(request)
        then = local_path(fields.get("next"))
        principal = await self._browsers.begin_with_key(request, fields.get("key", "").strip())
        if principal is None:
            self._refusals.record("", "signIn", "The key is unknown or has ended.")
            return self._choices(request, then, "This key is unknown or has ended.")
        self._audit(principal.name, "signIn", "A browser, with a key", "ok")
        return pages.redirect(request.base_url + then)

    async def sign_out(self, request: WebRequest) -> Response:
        self._browsers.check_form(request)
        await self._browsers.end(request)
        return pages.message("Signed out", "This browser is signed out. Your clients stay signed in.")

    def _signed_in(self, request: WebRequest, visitor: Visitor) -> Response:
        token = self._browsers.form_token(request)
        return pages.page(
            "Signed in",
            html("<p>This browser is signed in as <b>{user}</b>.</p>", user=visitor.principal.name),
            html("<p>Your roles: {roles}.</p>", roles=", ".join(visitor.principal.roles) or _NO_ROLES),
            pages.form(f"{request.base_url}/signout", Markup("<button>Sign out</button>"), csrf=token),
        )

    def _choices(self, request: WebRequest, then: str, problem: str = "") -> Response:
        url, parts = f"{request.base_url}/signin", []
        if self._provider:
            parts.append(html(_PROVIDER_LINK, url=f"{url}?{urlencode({'with': 'provider', 'next': then})}"))
        parts.append(pages.form(url, _KEY_CONTROLS, csrf=self._browsers.form_token(request), next=then))
        if problem:
            parts.append(html('<p class="problem" role="alert">{problem}</p>', problem=problem))
        return pages.page("Sign in", *parts, status=403 if problem else 200)
