"""Signing in at GitHub, which has no ID token. Claims are put together from its API."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlsplit

import httpx2

from trunkline.access.signin.errors import UserRefused
from trunkline.access.signin.provider import Attempt, Claims, IdentityProvider, json_of
from trunkline.access.signin.redirects import with_query
from trunkline.access.signin.seals import s256
from trunkline.config.models import SignInConfig
from trunkline.config.sign_in import allowed_values
from trunkline.core.provider_tokens import ProviderTokens, ProviderUnavailable
from trunkline.util import clock

_PAGE_SIZE, _MAX_PAGES = 100, 20
_REFRESH_AHEAD_SECONDS = 120


class GitHubProvider(IdentityProvider):
    """Gives `sub` and `id` (the number), `login`, `org`, and the teams in those organizations."""

    def __init__(self, config: SignInConfig, allow_http: bool) -> None:
        super().__init__(config, allow_http)
        self._site = (config.issuer or "https://github.com").rstrip("/")
        host = urlsplit(self._site).netloc
        is_hosted = host == "github.com" or host.endswith(".ghe.com")
        self._api = f"https://api.{host}" if is_hosted else f"{self._site}/api/v3"
        self._token_url = f"{self._site}/login/oauth/access_token"

    async def authorization_url(self, attempt: Attempt) -> str:
        return with_query(
            f"{self._site}/login/oauth/authorize",
            client_id=self.config.client_id,
            redirect_uri=attempt.redirect_uri,
            scope=" ".join(dict.fromkeys(["read:org", *self.config.scopes])),
            state=attempt.state,
            code_challenge=s256(attempt.verifier),
            code_challenge_method="S256",
        )

    async def redeem(
        self, attempt: Attempt, answer: Mapping[str, str]
    ) -> tuple[ProviderTokens, Claims, Claims]:
        form = {
            "code": answer.get("code", ""),
            "redirect_uri": attempt.redirect_uri,
            "code_verifier": attempt.verifier,
        }
        tokens = await self._request_tokens(self._token_url, form, basic=False)
        return tokens, await self.current_claims(tokens, new_id_token=False, kept={}), {}

    async def refresh(self, tokens: ProviderTokens) -> ProviderTokens:
        # A refresh ends the old access token, which a server may be using.
        if not tokens.refresh_token or (tokens.expires or 0) > clock.wall() + _REFRESH_AHEAD_SECONDS:
            return tokens
        form = {"grant_type": "refresh_token", "refresh_token": tokens.refresh_token}
        return await self._request_tokens(self._token_url, form, basic=False, before=tokens)

    async def current_claims(self, tokens: ProviderTokens, *, new_id_token: bool, kept: Claims) -> Claims:
        user = await self._get(tokens, "/user", dict)
        if not isinstance(user.get("id"), int):
            raise UserRefused("GitHub names no user.")
        organizations = []
        for name in allowed_values(self.config.require.get("org", ())):
            membership = await self._get(tokens, f"/user/memberships/orgs/{quote(name, safe='')}", dict)
            # Someone who is only invited is `pending`.
            if membership.get("state") == "active":
                organizations.append(name)
        teams = await self._teams(tokens, organizations) if organizations else []
        return {
            "sub": str(user["id"]),
            "id": user["id"],
            "login": user.get("login"),
            "org": organizations,
            **dict.fromkeys(("team", "teams", "groups", "roles"), teams),
        }

    async def _teams(self, tokens: ProviderTokens, organizations: list[str]) -> list[str]:
        """Anyone can make a team called `admins` in an organization of their own."""
        ours, slugs = {name.lower() for name in organizations}, []
        for page in range(1, _MAX_PAGES + 1):
            teams = await self._get(tokens, f"/user/teams?per_page={_PAGE_SIZE}&page={page}", list)
            slugs += [team["slug"] for team in teams if team["organization"]["login"].lower() in ours]
            if len(teams) < _PAGE_SIZE:
                return slugs
        # Going on without the rest could drop a role that only denies.
        raise UserRefused(
            f"You are in {_MAX_PAGES * _PAGE_SIZE} teams or more, which the gateway cannot read."
        )

    async def _get(self, tokens: ProviderTokens, path: str, kind: type) -> Any:
        """Return an empty value for what the user may not see."""
        response = await self._send(
            "GET", self._api + path, headers={"authorization": f"Bearer {tokens.access_token}"}
        )
        if response.status_code == httpx2.codes.UNAUTHORIZED:
            raise UserRefused("GitHub no longer accepts the sign-in.")
        if response.is_success:
            return json_of(response, kind)
        # GitHub reports its rate limits as 403 too.
        is_limited = "retry-after" in response.headers or "rate limit" in response.text.lower()
        if is_limited or response.status_code not in (httpx2.codes.FORBIDDEN, httpx2.codes.NOT_FOUND):
            raise ProviderUnavailable(f"GitHub answers HTTP {response.status_code}.")
        return kind()
