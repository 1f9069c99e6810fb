"""Signing in at an OpenID provider. Differences between providers are told from what they publish."""

from collections.abc import Mapping

import jwt
import msgspec

from trunkline.access.identity import InvalidCredential, UnknownKey
from trunkline.access.jwks import SigningKeys
from trunkline.access.signin.errors import UserRefused
from trunkline.access.signin.provider import Attempt, Claims, IdentityProvider, json_of
from trunkline.access.signin.redirects import with_query
from trunkline.access.signin.seals import s256
from trunkline.access.tokens import audiences_of, claim_of, verified_claims
from trunkline.config.models import SignInConfig
from trunkline.core.provider_tokens import ProviderTokens, ProviderUnavailable
from trunkline.util import clock

_DISCOVERY_SECONDS = 3600
_GOOGLE = "https://accounts.google.com"


class _Discovery(msgspec.Struct):
    """The provider's metadata."""

    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    scopes_supported: tuple[str, ...] | None = None
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("client_secret_basic",)
    authorization_response_iss_parameter_supported: bool = False
    cloud_instance_name: str | None = None

    @property
    def is_entra(self) -> bool:
        return self.cloud_instance_name is not None or self.issuer.rstrip("/").endswith("/v2.0")


class OpenIdProvider(IdentityProvider):
    """Takes a user's claims from the ID token, and from userinfo what that lacks."""

    def __init__(self, config: SignInConfig, allow_http: bool) -> None:
        super().__init__(config, allow_http)
        self._discovery: _Discovery | None = None
        self._rediscover_at = 0.0
        self._keys: SigningKeys | None = None

    async def authorization_url(self, attempt: Attempt) -> str:
        found = await self.discover()
        return with_query(
            self._checked(found.authorization_endpoint),
            response_type="code",
            client_id=self.config.client_id,
            redirect_uri=attempt.redirect_uri,
            scope=" ".join(self._scopes(found)),
            state=attempt.state,
            nonce=attempt.nonce,
            # Entra does not advertise PKCE, and a provider without it ignores these.
            code_challenge=s256(attempt.verifier),
            code_challenge_method="S256",
            # OpenID gives a refresh token only with this. At Entra it would shut out all who may not consent.
            prompt=None if found.is_entra else "consent",
            # Google's way to ask for one.
            access_type=None if "offline_access" in (found.scopes_supported or ()) else "offline",
        )

    def _scopes(self, found: _Discovery) -> list[str]:
        offered = found.scopes_supported
        usual = ("profile", "email", *(["groups"] if self.config.roles_claim == "groups" else []))
        wanted = self.config.scopes or [
            each for each in usual if (each in offered if offered else each != "groups")
        ]
        offline = ["offline_access"] if not offered or "offline_access" in offered else []
        return [*dict.fromkeys(["openid", *wanted, *offline])]

    async def is_source_of(self, answer: Mapping[str, str]) -> bool:
        found = await self.discover()
        assumed = None if found.authorization_response_iss_parameter_supported else found.issuer
        return answer.get("iss", assumed) == found.issuer

    async def redeem(
        self, attempt: Attempt, answer: Mapping[str, str]
    ) -> tuple[ProviderTokens, Claims, Claims]:
        form = {
            "grant_type": "authorization_code",
            "code": answer.get("code", ""),
            "redirect_uri": attempt.redirect_uri,
            "code_verifier": attempt.verifier,
        }
        tokens = await self._tokens(form, None)
        try:
            claims = await self._id_claims(tokens)
        except InvalidCredential as error:
            raise UserRefused(f"The identity provider's ID token is not accepted. {error}") from None
        if claims.get("nonce") != attempt.nonce:
            raise UserRefused("The identity provider's ID token belongs to another sign-in.")
        extra = await self._more_than(claims, tokens)
        return tokens, extra | claims, {name: claims[name] for name in claims.keys() - extra.keys()}

    async def refresh(self, tokens: ProviderTokens) -> ProviderTokens:
        if tokens.refresh_token is None:
            return tokens
        return await self._tokens(
            {"grant_type": "refresh_token", "refresh_token": tokens.refresh_token}, tokens
        )

    async def current_claims(self, tokens: ProviderTokens, *, new_id_token: bool, kept: Claims) -> Claims:
        if new_id_token:
            try:
                claims = await self._id_claims(tokens)
            except InvalidCredential as error:
                raise ProviderUnavailable(
                    f"The identity provider's ID token is not accepted. {error}"
                ) from None
            if not self._lacks_some(claims):
                return claims
            extra = await self._more_than(claims, tokens)
            # Userinfo answered at the sign-in, so going on without it would take the person's groups away.
            if not extra and "sub" not in kept:
                raise ProviderUnavailable("The identity provider's userinfo refuses a token just issued.")
            return extra | claims
        info = await self._userinfo(tokens)
        if info is None and tokens.refresh_token is None:
            raise UserRefused("The sign-in at the identity provider has expired.")
        if info is None and self._lacks_some(kept):
            raise ProviderUnavailable("The identity provider gives neither an ID token nor userinfo.")
        return kept | (info or {})

    async def verify(self, token: str) -> Claims:
        """Return the claims of a JWT that the provider has signed, or raise `InvalidCredential`."""
        found = await self.discover()
        if self._keys is None or self._keys.url != found.jwks_uri:
            self._keys = SigningKeys(self._checked(found.jwks_uri), lambda: None, self._allow_http)
        keys = self._keys
        issuers = [found.issuer, *(["accounts.google.com"] if found.issuer == _GOOGLE else [])]
        if keys.are_old:
            await keys.refresh()
        try:
            try:
                return verified_claims(token.encode(), keys.keys, issuers)
            except UnknownKey:
                await keys.refresh()
                return verified_claims(token.encode(), keys.keys, issuers)
        except UnknownKey:
            if keys.reachable:
                raise
            raise ProviderUnavailable("The identity provider's signing keys cannot be fetched.") from None

    async def close(self) -> None:
        if self._keys is not None:
            await self._keys.close()
        await super().close()

    async def _id_claims(self, tokens: ProviderTokens) -> Claims:
        claims, ours = await self.verify(tokens.id_token or ""), self.config.client_id
        if ours not in audiences_of(claims) or claims.get("azp", ours) != ours:
            raise InvalidCredential("It is meant for another client.")
        return claims

    def _lacks_some(self, claims: Claims) -> bool:
        needed = (self.config.roles_claim, self.config.user_claim or "sub", *self.config.require)
        return any(claim_of(claims, name) is None for name in needed)

    async def _more_than(self, claims: Claims, tokens: ProviderTokens) -> Claims:
        try:
            info = await self._userinfo(tokens)
        except ProviderUnavailable:
            if self._lacks_some(claims):
                raise
            return {}
        return info if info and info.get("sub") == claims.get("sub") else {}

    async def _userinfo(self, tokens: ProviderTokens) -> Claims | None:
        found = await self.discover()
        # Entra's holds nothing that its ID token does not.
        if found.userinfo_endpoint is None or found.is_entra:
            return None
        bearer = {"authorization": f"Bearer {tokens.access_token}"}
        response = await self._send("GET", found.userinfo_endpoint, headers=bearer)
        return json_of(response, dict) if response.is_success else None

    async def _tokens(self, form: dict[str, str], before: ProviderTokens | None) -> ProviderTokens:
        found = await self.discover()
        basic = "client_secret_basic" in found.token_endpoint_auth_methods_supported
        tokens = await self._request_tokens(found.token_endpoint, form, basic=basic, before=before)
        if tokens.id_token and (before is None or tokens.id_token != before.id_token):
            ends = filter(None, (tokens.expires, _expiry_of(tokens.id_token)))
            return msgspec.structs.replace(tokens, expires=min(ends, default=None))
        return tokens

    async def discover(self) -> _Discovery:
        if self._discovery is None or clock.wall() > self._rediscover_at:
            self._rediscover_at = clock.wall() + _DISCOVERY_SECONDS
            try:
                self._discovery = await self._fetch_discovery()
            except ProviderUnavailable:
                if self._discovery is None:
                    raise
        assert self._discovery is not None
        return self._discovery

    async def _fetch_discovery(self) -> _Discovery:
        issuer = (self.config.issuer or "").rstrip("/")
        url = f"{issuer}/.well-known/openid-configuration"
        try:
            found = msgspec.json.decode((await self._send("GET", url)).content, type=_Discovery)
        except (msgspec.DecodeError, ValueError):
            raise ProviderUnavailable(
                f"There is no OpenID metadata at {url}. Check auth.signIn.issuer."
            ) from None
        if found.issuer.rstrip("/") != issuer:
            raise ProviderUnavailable(
                f"The identity provider calls itself {found.issuer[:200]!r}. Correct auth.signIn.issuer."
            )
        return found


def _expiry_of(id_token: str) -> float | None:
    try:
        return float(jwt.decode(id_token, options={"verify_signature": False})["exp"])
    except (jwt.PyJWTError, KeyError, TypeError, ValueError):
        return None
