"""The pages on which a user connects and disconnects their own accounts.

A link grants nothing: whose account is connected is decided by the browser's session alone. The link only
names the user whom it was made for, so that one which was forwarded to a colleague is refused.
"""

import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import unquote

from trunkline.access.signin.seals import s256
from trunkline.catalog.accounts import AccountStatus, account_backends, account_status, list_accounts
from trunkline.core.caller import Principal
from trunkline.core.http import HTTPError, Response
from trunkline.core.store.store import user_key
from trunkline.front.http.web import pages
from trunkline.front.http.web.authorize import Offer
from trunkline.front.http.web.browser import BrowserSessions, Visitor
from trunkline.front.http.web.pages import html
from trunkline.front.http.web.request import WebRequest
from trunkline.gateway import Gateway
from trunkline.observe.log import logger
from trunkline.protocol.errors import NotDelivered
from trunkline.upstream.oauth.account import ACCOUNT_CALLBACK_PATH, CONNECT_PATH
from trunkline.upstream.oauth.account_backend import AccountBackend
from trunkline.upstream.oauth.errors import TokenOutage

CLIENT_DOCUMENT_PATH = "/oauth/client.json"
_ATTEMPT_SECONDS = 1200
_ROW = (
    '<p class="row"><span><b>{server}</b> <span class="quiet">{state}</span></span>'
    '<a class="button" href="{url}">{verb}</a></p>'
)


class ConnectPages:
    """Serves `/connect/`, `/connect/SERVER` and the callbacks of servers' authorization servers."""

    def __init__(self, gateway: Gateway, browsers: BrowserSessions) -> None:
        self._gateway = gateway
        self._runtime = gateway.runtime
        self._browsers = browsers

    async def show(self, request: WebRequest) -> Response:
        return await self._as_visitor(request, self._overview if request.path == CONNECT_PATH else self._page)

    async def act(self, request: WebRequest) -> Response:
        self._browsers.check_form(request)
        return await self._as_visitor(request, self._act)

    async def callback(self, request: WebRequest) -> Response:
        if not request.path.endswith("/callback") or request.path.count("/") != ACCOUNT_CALLBACK_PATH.count(
            "/"
        ):
            raise HTTPError(404, "There is nothing at this path.")
        if await self._browsers.visitor(request) is None:
            raise HTTPError(403, "This browser did not start this connection. Open the link again.")
        return await self._as_visitor(request, self._finish)

    async def client_document(self, request: WebRequest) -> Response:
        """The gateway's client ID metadata document, which `oauth.clientMetadataUrl` may name."""
        base_url = self._runtime.base_url
        document = {
            "client_id": base_url + CLIENT_DOCUMENT_PATH,
            "client_name": "Trunkline",
            "redirect_uris": [base_url + ACCOUNT_CALLBACK_PATH.format(issuer_hash="cimd")],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": "none",
        }
        return pages.json_response(200, document)

    async def offers(self, principal: Principal) -> list[Offer]:
        with suppress(NotDelivered):
            accounts = await list_accounts(self._gateway.catalog, principal)
            return [Offer(each.server, each.path) for each in accounts if each.state != "connected"]
        return []

    async def _as_visitor(
        self, request: WebRequest, answer: Callable[[WebRequest, Visitor], Awaitable[Response]]
    ) -> Response:
        if (visitor := await self._browsers.visitor(request)) is None:
            return self._browsers.ask_to_sign_in(request)
        try:
            return await answer(request, visitor)
        except NotDelivered as failure:
            logger.warning("%s: for %s: %s", request.path, visitor.principal.name, failure)
            is_ours = isinstance(failure, TokenOutage) and failure.in_store
            text = "the gateway cannot use its store just now" if is_ours else str(failure).rstrip(".")
            status = 503 if isinstance(failure, TokenOutage) else 400
            return pages.message("That did not work", f"{text[:1].upper()}{text[1:]}.", status)

    def _backend(self, name: str, visitor: Visitor) -> AccountBackend:
        if (backend := account_backends(self._gateway.catalog, visitor.principal).get(name)) is None:
            raise HTTPError(404, "There is no such server to connect, or none that you may use.")
        return backend

    def _backend_at(self, request: WebRequest, visitor: Visitor) -> AccountBackend:
        return self._backend(unquote(request.path.removeprefix(CONNECT_PATH)), visitor)

    async def _overview(self, request: WebRequest, visitor: Visitor) -> Response:
        rows = [
            html(
                _ROW, server=each.server, state=each.state, url=request.base_url + each.path, verb=_verb(each)
            )
            for each in await list_accounts(self._gateway.catalog, visitor.principal)
        ]
        none = html("<p>No server here needs an account of yours.</p>")
        return pages.page("Your accounts", _signed_in_as(visitor), *(rows or [none]))

    async def _page(self, request: WebRequest, visitor: Visitor) -> Response:
        backend, user = self._backend_at(request, visitor), visitor.principal.name
        account, csrf = await backend.loaded(user), self._browsers.form_token(request)
        mark = request.fields().get("for")
        if mark is not None and not hmac.compare_digest(mark.encode(), account.link_mark.encode()):
            self._gateway.account_changed(user, backend.name, "connect", "refused")
            return pages.page(
                "This link is for someone else",
                _signed_in_as(visitor),
                html("<p>The link was made for another user. If someone sent it to you, ignore it.</p>"),
                pages.form(f"{request.base_url}/signout", html("<button>Sign out</button>"), csrf=csrf),
                status=403,
            )
        status = await account_status(backend, user)
        connect = html(
            '<button class="primary" name="action" value="connect">Connect {name}</button>', name=backend.name
        )
        disconnect = html('<button name="action" value="disconnect">Disconnect</button>')
        if status.state == "connected" and mark is None:
            title, text = f"{backend.name} is connected", "You can close this tab and go back to your client."
            buttons = [html('<button name="action" value="connect">Connect again</button>'), disconnect]
        else:
            title = f"Connect {backend.name}"
            text = f"{backend.name} will ask you to approve. Your calls then use that account."
            buttons = [connect, disconnect] if account.connection else [connect]
        return pages.page(
            title,
            _signed_in_as(visitor),
            html("<p>{text}</p>", text=text),
            pages.form(request.base_url + account.path, html("{buttons}", buttons=buttons), csrf=csrf),
            html(
                '<p><a class="quiet" href="{url}">All your accounts</a></p>',
                url=request.base_url + CONNECT_PATH,
            ),
        )

    async def _act(self, request: WebRequest, visitor: Visitor) -> Response:
        backend, user = self._backend_at(request, visitor), visitor.principal.name
        if request.fields().get("action") == "disconnect":
            await backend.disconnect(user)
            return pages.redirect(request.base_url + CONNECT_PATH)
        url, state = await (await backend.with_current_settings(user).client()).begin(visitor.session)
        await self._runtime.store.set(
            self._attempt_key(visitor, state), backend.name.encode(), _ATTEMPT_SECONDS
        )
        return pages.redirect(url)

    async def _finish(self, request: WebRequest, visitor: Visitor) -> Response:
        store, key = self._runtime.store, self._attempt_key(visitor, request.fields().get("state", ""))
        if (name := await store.get(key)) is None:
            raise HTTPError(400, "This connection is over, or another user started it. Open the link again.")
        backend, user = self._backend(name.decode(), visitor), visitor.principal.name
        url = f"{request.base_url}{request.path}?{request.query.decode('latin-1')}"
        await backend.finish_connecting(user, url, visitor.session)
        await store.take(key)
        return pages.redirect(request.base_url + backend.account_of(user).path)

    def _attempt_key(self, visitor: Visitor, state: str) -> str:
        return user_key(self._runtime.config, visitor.principal.name, f"connecting/{s256(state)}")


def _signed_in_as(visitor: Visitor) -> pages.Markup:
    return html("<p>You are signed in as <b>{user}</b>.</p>", user=visitor.principal.name)


def _verb(account: AccountStatus) -> str:
    return "Manage" if account.state == "connected" else "Connect"
