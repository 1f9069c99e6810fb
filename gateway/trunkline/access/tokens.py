"""Checks JWTs from the team's identity provider."""

from collections.abc import Callable
from typing import Any

import jwt

from trunkline.access.identity import Identity, InvalidCredential, UnknownKey
from trunkline.access.jwks import SigningKeys
from trunkline.access.keys import id_of
from trunkline.access.roles import is_user_name
from trunkline.config.models import JwtConfig
from trunkline.core.http import ENDPOINT_PATH
from trunkline.util import clock

# Public-key algorithms only: whoever can read a published secret could sign with it.
ALGORITHMS = {
    "RSA": ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"],
    "EC": ["ES256", "ES384", "ES512"],
    "OKP": ["EdDSA"],
}
# A provider whose clock runs ahead issues tokens that are not valid yet. Expiry gets no such grace.
CLOCK_SKEW_SECONDS = 60

_EXPIRED = "The token has expired."
_REASONS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: _EXPIRED,
    jwt.ImmatureSignatureError: "The token is not valid yet.",
    jwt.InvalidIssuerError: "The token comes from another issuer.",
    jwt.MissingRequiredClaimError: "The token lacks an issuer, an audience or an expiry.",
}
_LONGEST_ID = 100


class JwtVerifier:
    """Turns a JWT into the user and roles that it names, if it is genuine and meant for this gateway."""

    def __init__(self, config: JwtConfig, keys_changed: Callable[[], None], allow_http: bool) -> None:
        self.config = config
        self.signing = SigningKeys(config.jwks_url, keys_changed, allow_http)

    def verify(self, token: bytes) -> Identity:
        """Check a token against the signing keys in hand. Raises `InvalidCredential`."""
        claims = verified_claims(token, self.signing.keys, [self.config.issuer])
        if not any(_is_ours(each, self.config.audience) for each in audiences_of(claims)):
            raise InvalidCredential("The token is meant for another audience.")
        user, roles = user_in(claims, self.config.user_claim), roles_in(claims, self.config.roles_claim)
        id = str(claims.get("jti") or id_of(token))[:_LONGEST_ID]
        return Identity(user, roles, float(claims["exp"]), float(claims.get("iat", 0)), id=id)


def verified_claims(token: bytes, keys: list[jwt.PyJWK], issuers: list[str]) -> dict[str, Any]:
    """Check a token's signature, issuer and times. Raises `InvalidCredential`."""
    try:
        claims = _decode(token, keys, issuers)
        expires = float(claims["exp"])
    except (jwt.PyJWTError, ValueError, TypeError, OverflowError) as error:
        # The library's own texts can quote the token.
        raise InvalidCredential(_REASONS.get(type(error), "The token is not valid.")) from None
    if expires <= clock.wall():
        raise InvalidCredential(_EXPIRED)
    return claims


def _decode(token: bytes, keys: list[jwt.PyJWK], issuers: list[str]) -> dict[str, Any]:
    key_id = jwt.get_unverified_header(token).get("kid")
    for key in keys:
        if key_id not in (None, key.key_id):
            continue
        try:
            return jwt.decode(
                token,
                key.key,
                algorithms=ALGORITHMS.get(key.key_type or "", []),
                issuer=issuers,
                leeway=CLOCK_SKEW_SECONDS,
                # The caller checks the audience and the user. The library would refuse numeric ids.
                options={
                    "require": ["exp", "aud"],
                    "verify_aud": False,
                    "verify_sub": False,
                    "verify_jti": False,
                },
            )
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError, jwt.InvalidKeyError):
            continue
    # A bad signature under a known id counts too: some providers rotate a key and keep its id.
    raise UnknownKey("The token is not signed by the identity provider.")


def audiences_of(claims: dict[str, Any]) -> list[str]:
    named = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
    return [each for each in named if isinstance(each, str)]


def user_in(claims: dict[str, Any], claim: str) -> str:
    user = claim_of(claims, claim)
    if type(user) is int:
        user = str(user)
    if not isinstance(user, str) or not is_user_name(user):
        raise InvalidCredential("The token names no usable user.")
    if is_unverified(claims, claim):
        raise InvalidCredential("The token's email address is not verified.")
    return user


def is_unverified(claims: dict[str, Any], claim: str) -> bool:
    """Tell whether a claim is an email address that the provider says it has not verified."""
    return claim == "email" and claims.get("email_verified") in (False, "false")


def roles_in(claims: dict[str, Any], claim: str) -> tuple[str, ...]:
    roles = claim_of(claims, claim)
    if isinstance(roles, str):
        # Only scopes are a spaced list. The group "Former admins" is not the role "admins".
        return tuple(roles.split()) if claim in ("scope", "scp") else (roles,)
    return tuple(role for role in roles if isinstance(role, str)) if isinstance(roles, list) else ()


def _is_ours(named: str, audience: str) -> bool:
    """Tell whether a token's `aud` is the audience, or one of the gateway's endpoints there.

    A client asks for a token for the endpoint's URL, and many providers copy that into `aud`.
    """
    audience = audience.removesuffix("/")
    root = audience.removesuffix("/mcp")
    return named.removesuffix("/") == audience or (
        named.startswith(root) and ENDPOINT_PATH.fullmatch(named, len(root)) is not None
    )


def claim_of(claims: dict[str, Any], name: str) -> Any:
    """Return the claim of that name, or else follow a dotted path such as `realm_access.roles`."""
    if name in claims:
        return claims[name]
    first, _, rest = name.partition(".")
    return claim_of(claims[first], rest) if isinstance(claims.get(first), dict) else None
