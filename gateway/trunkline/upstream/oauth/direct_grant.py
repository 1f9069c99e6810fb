"""Tokens that need no browser. They can be asked for again at any time, so they are kept only in memory."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from trunkline.config.models import AuthConfig, IdentityProviderConfig, OAuthConfig
from trunkline.core.provider_tokens import ProviderUnavailable
from trunkline.core.store.database import StoreUnavailable
from trunkline.upstream.oauth.errors import AuthorizationNeeded, OAuthFailure, TokenOutage
from trunkline.upstream.oauth.login import LoginFolder
from trunkline.upstream.oauth.source import TokenSource
from trunkline.upstream.runtime import Runtime

if TYPE_CHECKING:
    from trunkline.upstream.oauth.sdk.client import OAuthClient


class DirectGrant(TokenSource):
    """Gets tokens by the client's own credentials, by a fixed assertion, or by a user's provider token."""

    def __init__(self, server: str, url: str, oauth: OAuthConfig, runtime: Runtime, user: str) -> None:
        super().__init__(url)
        self._server, self._oauth, self._runtime, self._user = server, oauth, runtime, user

    def _new_client(self) -> "OAuthClient":
        from mcp.client.oauth import InMemoryOAuthStore

        from trunkline.upstream.oauth.sdk.client import OAuthClient
        from trunkline.upstream.oauth.sdk.stores import LoginStore

        oauth, auth = self._oauth, self._runtime.config.auth
        if not oauth.identity_provider and isinstance(auth, AuthConfig) and (ours := auth.sign_in):
            provider = IdentityProviderConfig(
                issuer=ours.issuer or "", client_id=ours.client_id, client_secret=ours.client_secret
            )
            oauth = replace(oauth, identity_provider=provider)
        return OAuthClient(
            self.url,
            oauth,
            InMemoryOAuthStore(),
            pins=LoginStore(LoginFolder(self._server, self.url).path, self._runtime.sealer),
            subject=self._provider_token if oauth.exchanges_user_token else None,
            confined=self._runtime.has_users,
        )

    async def _provider_token(self) -> str:
        """The provider's own token is exchanged, never the one that the caller gave the gateway."""
        from mcp.client.oauth import AuthorizationRequiredError

        tokens_of = self._runtime.provider_tokens
        try:
            tokens = await tokens_of(self._user) if tokens_of and self._user else None
        except (ProviderUnavailable, StoreUnavailable):
            raise TokenOutage("the identity provider or the gateway's store does not answer") from None
        if token := tokens and (
            tokens.id_token if self._oauth.grant == "enterprise" else tokens.access_token
        ):
            return token
        raise AuthorizationRequiredError

    def _with_remedy(self, need: AuthorizationNeeded) -> OAuthFailure:
        where = f" at {self._runtime.base_url}/signin" if self._runtime.base_url else ""
        return OAuthFailure(f"it acts as the user who calls, so sign in with your identity provider{where}")
