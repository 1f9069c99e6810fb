"""One account at one server, through the SDK's OAuth client: its settings, tokens and authorizations."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.oauth import (
    AuthContext,
    AuthorizationRequiredError,
    AuthorizationServerMetadata,
    Challenge,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthStore,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    StoreKey,
    Tokens,
    UserAuth,
)

from trunkline.config.models import OAuthConfig
from trunkline.upstream.failure_text import bounded
from trunkline.upstream.oauth.errors import AuthorizationNeeded, OAuthFailure, TokenOutage
from trunkline.upstream.oauth.sdk.grants import SubjectToken, grant_for, signer_for
from trunkline.upstream.oauth.sdk.http import new_http_client
from trunkline.upstream.transports.http.failures import HttpStatusError

# Each store holds one owner's values, so the SDK need not tell owners apart.
_OWNER = "trunkline"
_CHALLENGE = StoreKey(kind="challenge")
_CHALLENGE_SECONDS = 86400
_USE_A_TOKEN = 'get a token from the service and give it as "headers": {"Authorization": "Bearer ${TOKEN}"}'
_FOR_PROGRAMMERS = re.compile(r"\. (?:(?!\. ).)*ServerSettings.*")
_REMEDIES = {
    "access_denied": "access was denied in the browser",
    "expired": "the browser did not come back in time",
    "insecure_server_url": "tokens are sent only over HTTPS or on loopback. "
    "Give it, its issuer and a team's gateway https:// URLs",
    "issuer_not_listed": "it names another authorization server than the one that its client is for. "
    "If the new one is right, set it as `oauth.issuer`",
    "resource_mismatch": "its metadata is for another URL. If that is meant, set `oauth.resource`",
    "scope_not_granted": "the call needs a scope that the token lacks. Add it to `oauth.scopes`",
    "pkce_not_advertised": "its authorization server does not say that it supports PKCE, without which a "
    f'login can be stolen. Ask its operator to list "S256" in `code_challenge_methods_supported`, '
    f"or {_USE_A_TOKEN}",
}


class _KeepingSteps(OAuthSteps):
    """Keeps the last refresh's result, since a refresh token works once and the store may fail to take it."""

    _last: tuple[str | None, Tokens] | None = None

    async def refresh(self, ctx: StepContext, tokens: Tokens, /, **params: str | None) -> Tokens:
        stored = tokens.refresh_token
        if self._last and self._last[0] == stored != self._last[1].refresh_token:
            tokens = self._last[1]
            if not tokens.expires_soon:
                return tokens
        self._last = stored, await super().refresh(ctx, tokens, **params)
        return self._last[1]


class OAuthClient:
    """Gets and renews the OAuth tokens for one server.

    Every method raises `OAuthFailure` with the cause in words for a user.
    """

    def __init__(
        self,
        url: str,
        oauth: OAuthConfig,
        store: OAuthStore,
        *,
        pins: OAuthStore | None = None,
        gateway_callback: str | None = None,
        subject: SubjectToken | None = None,
        confined: bool = False,
    ) -> None:
        """`pins` remembers the issuer, if `store` does not last or is not for all who share the client.

        If `confined`, a public server cannot send it to a private address.
        """
        self._url, self._oauth, self._store, self._pins = url, oauth, store, pins or store
        self._gateway_callback = gateway_callback
        self._subject = subject or self._assertion
        configured = [each for each in (url, oauth.issuer, oauth.token_url) if each]
        self._http = partial(new_http_client, configured if confined else ())
        self._settings: ServerSettings | None = None
        self._steps = _KeepingSteps()
        with self.explained():
            self.auth = self._auth_with(self._find_settings)

    def _auth_with(self, settings: Any) -> UserAuth:
        app = OAuthApp(
            "Trunkline",
            store=self._store,
            client_metadata_url=self._oauth.client_metadata_url,
            server_settings=settings,
            steps=self._steps,
            http_client_factory=self._http,
        )
        return app.auth(self._url, user_id=_OWNER)

    async def tokens(self, rejected: str | None, refusal: HttpStatusError | None) -> tuple[str, float]:
        """Return an access token, refreshed if need be, and the time at which it ends."""
        challenge = self._challenge_in(refusal.status, refusal.challenge or "") if refusal else None
        with self.explained():
            try:
                token = await self.auth.get_access_token(rejected_token=rejected, challenge=challenge)
            except AuthorizationRequiredError:
                if challenge:
                    await self._keep(challenge)
                raise
            stored = await self.auth.get_tokens()
        if stored is None or stored.access_token != token:
            return token, 0
        return token, stored.expires_at or math.inf

    async def begin(self, session: str) -> tuple[str, str]:
        """Return the address to send a browser to, and the `state` that it will bring back."""
        with self.explained():
            request = await self.auth.start_authorization(await self.kept_challenge(), session_id=session)
        return request.url, request.state

    async def finish(self, callback_url: str, session: str) -> None:
        with self.explained():
            await self.auth.finish_authorization(callback_url, session_id=session)
        await self.drop_challenge()

    async def forget(self) -> bool:
        """Delete the tokens, and tell whether the authorization server has revoked them too."""
        with self.explained():
            return await self.auth.delete_tokens()

    # The server's last challenge, which says what the next authorization has to ask for

    def _challenge_in(self, status: int, header: str) -> Challenge | None:
        response = httpx2.Response(status, headers=[(b"www-authenticate", header.encode())])
        return Challenge.from_response(response, self._url)

    async def kept_challenge(self) -> Challenge | None:
        kept = await _get(self._store, _CHALLENGE)
        return Challenge.model_validate_json(kept) if kept else None

    async def _keep(self, challenge: Challenge) -> None:
        # Without it the next authorization asks for too little, and the server says so again.
        with suppress(OAuthUnavailableError), _store_failures():
            kept = await self._store.get(_CHALLENGE)
            if kept and (earlier := Challenge.model_validate_json(kept)).insufficient_scope:
                scope = " ".join(dict.fromkeys((*earlier.scopes, *challenge.scopes)))
                params = challenge.params | {"error": "insufficient_scope", "scope": scope}
                challenge = Challenge(server_url=self._url, params=params)
            await self._store.compare_and_set(
                _CHALLENGE, kept, challenge.model_dump_json(), _CHALLENGE_SECONDS
            )

    async def drop_challenge(self) -> None:
        with suppress(OAuthUnavailableError), _store_failures():
            if kept := await self._store.get(_CHALLENGE):
                await self._store.compare_and_set(_CHALLENGE, kept, None, None)

    # Settings

    async def _find_settings(self, context: AuthContext) -> ServerSettings:
        if self._settings is None:
            try:
                self._settings = await self._build_settings()
            except ValueError as error:
                raise _unusable(error) from None
        return self._settings

    async def _build_settings(self) -> ServerSettings:
        oauth, client = self._oauth, None
        grant = grant_for(oauth, self._subject)
        issuer = oauth.issuer or (oauth.token_url and _origin(oauth.token_url))
        if not issuer and (grant or oauth.client_id):
            issuer = await self._first_issuer()
        if issuer and oauth.client_id:
            client = RegisteredClient(
                issuer=issuer,
                client_id=oauth.client_id,
                client_secret=oauth.client_secret,
                assertion_provider=signer_for(oauth, oauth.client_id),
                metadata=_written_endpoints(oauth, issuer),
            )
        # Entra refuses `resource`, and does not advertise the PKCE that it supports.
        is_entra = (urlsplit(issuer or "").hostname or "").startswith("login.microsoftonline.")
        without: dict[str, str | None] = (
            {"resource": None} if is_entra or oauth.grant == "on-behalf-of" else {}
        )
        return ServerSettings(
            client=client,
            issuer=oauth.issuer if client else issuer,
            resource=oauth.resource,
            grant=grant,
            scopes=oauth.scopes or (() if grant else None),
            redirect_uri=self._gateway_callback or _loopback_callback(oauth),
            # On a gateway, one callback would serve several authorization servers, which could be mixed up.
            allow_fixed_redirect_uri=not self._gateway_callback or bool(oauth.issuer),
            authorization_params=without,
            token_params=without,
            assume_pkce_support=is_entra,
        )

    async def _first_issuer(self) -> str:
        """Return the issuer that the server named first. A client's secret never goes to a later one."""
        key = StoreKey(kind="issuer", id=f"{self._url} {self._oauth.client_id}")
        while (issuer := await _get(self._pins, key)) is None:
            found = await self._auth_with(
                {self._url: ServerSettings(resource=self._oauth.resource)}
            ).discover()
            with _store_failures():
                await self._pins.compare_and_set(key, None, found.authorization_server.issuer, None)
        return issuer

    async def _assertion(self) -> str:
        return self._oauth.assertion or ""

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the SDK's errors, whose advice is for programmers, into the gateway's own."""
        try:
            yield
        except ValueError as error:
            raise OAuthFailure(str(_unusable(error))) from None
        except OAuthError as error:
            if isinstance(error.__cause__, OAuthFailure):
                raise error.__cause__ from None
            if error.reason == "store_failed":
                cause = str(error.__cause__).rstrip(".") or "no answer in time"
                raise TokenOutage(f"the token store is unusable ({cause})", in_store=True) from None
            if isinstance(error, AuthorizationRequiredError):
                raise AuthorizationNeeded(str(error), error.reason == "insufficient_scope") from None
            kind = TokenOutage if isinstance(error, OAuthUnavailableError) else OAuthFailure
            raise kind(self._words_for(error)) from None

    def _words_for(self, error: OAuthError) -> str:
        if isinstance(error, PreRegistrationRequiredError):
            redirect = error.redirect_uri if self._gateway_callback else "http://localhost:PORT/callback"
            port = "" if self._gateway_callback else ' and "callbackPort": PORT'
            return (
                f"its authorization server does not let clients register themselves. Register one at "
                f'{error.issuer} with the redirect URI {redirect}, and give `oauth` its "clientId"{port}. '
                f"Or {_USE_A_TOKEN}"
            )
        words = _REMEDIES.get(error.reason) or _FOR_PROGRAMMERS.sub("", str(error))
        if error.reason == "client_rejected":
            return f"{words}. Check `clientId` and the secret or key in its `oauth`"
        if self._oauth.grant == "code" or not error.description or self._subject != self._assertion:
            return words
        secrets = [each for each in (self._oauth.client_secret, self._oauth.assertion) if each]
        return f"{words} ({bounded(error.description, secrets)})"


def _loopback_callback(oauth: OAuthConfig) -> str:
    if oauth.redirect_uri:
        parts = urlsplit(oauth.redirect_uri)
        port = oauth.callback_port or parts.port or 0
        return parts._replace(netloc=f"{re.sub(r':[0-9]*$', '', parts.netloc)}:{port}").geturl()
    if oauth.callback_port and oauth.client_id:
        return f"http://localhost:{oauth.callback_port}/callback"
    path = "callback" if oauth.client_id or oauth.client_metadata_url else "{issuer_hash}/callback"
    return f"http://127.0.0.1:{oauth.callback_port or 0}/{path}"


def _written_endpoints(oauth: OAuthConfig, issuer: str) -> AuthorizationServerMetadata | None:
    if not oauth.token_url:
        return None
    return AuthorizationServerMetadata(
        issuer=issuer,
        token_endpoint=oauth.token_url,
        authorization_endpoint=oauth.authorization_url,
        code_challenge_methods_supported=("S256",),
    )


def _origin(url: str) -> str:
    return urlsplit(url)._replace(path="", query="", fragment="").geturl()


def _unusable(error: ValueError) -> OAuthError:
    return OAuthError(f"its `oauth` settings cannot be used ({str(error).splitlines()[0]})")


async def _get(store: OAuthStore, key: StoreKey) -> str | None:
    with _store_failures():
        return await store.get(key)


@contextmanager
def _store_failures() -> Iterator[None]:
    """Report a store's failure as the SDK does."""
    try:
        yield
    except Exception as error:
        raise OAuthUnavailableError(reason="store_failed") from error
