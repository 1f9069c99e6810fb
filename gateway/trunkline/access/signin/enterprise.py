"""Enterprise-managed authorization: a client signs in with the provider's assertion, an ID-JAG."""

import secrets

import jwt

from trunkline.access.challenges import own_resource
from trunkline.access.identity import InvalidCredential
from trunkline.access.revocation import record_name
from trunkline.access.signin.claims import groups_of, name_of, subject_of
from trunkline.access.signin.credentials import TRUST_SECONDS, AccessToken, CredentialRecord
from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.openid import OpenIdProvider
from trunkline.access.signin.provider import Claims
from trunkline.access.signin.realm import Realm
from trunkline.access.signin.seals import s256
from trunkline.access.tokens import audiences_of, claim_of
from trunkline.util import clock

GRANT_TYPE = "urn:ietf:params:oauth:grant-type:jwt-bearer"
PROFILE = "urn:ietf:params:oauth:grant-profile:id-jag"
_TYPE = "oauth-id-jag+jwt"
# An assertion stands in for a refresh token, so its client may send it again when its token nears its end.
_REUSE_SECONDS = TRUST_SECONDS / 2


class EnterpriseGrant:
    """Trades an assertion for an access token. There is no refresh token: the provider is asked each time."""

    def __init__(self, realm: Realm, provider: OpenIdProvider) -> None:
        self._realm = realm
        self._provider = provider

    async def verify(self, assertion: str) -> Claims:
        """Return the claims of an assertion that the provider has signed. Raises `OAuthRefusal`."""
        try:
            # An ID token has the same signature, and must not pass for a grant.
            if (
                str(jwt.get_unverified_header(assertion).get("typ")).lower().removeprefix("application/")
                != _TYPE
            ):
                raise _refusal(f"does not have the type {_TYPE}")
            return await self._provider.verify(assertion)
        except (InvalidCredential, jwt.PyJWTError):
            raise _refusal("has expired, or is not the identity provider's") from None

    async def redeem(self, claims: Claims, client_id: str, asked: str | None, base_url: str) -> AccessToken:
        """Raises `OAuthRefusal`."""
        config = self._provider.config
        user = name_of(claims, config)
        if [each.rstrip("/") for each in audiences_of(claims)] != [base_url]:
            raise _refusal("is meant for another authorization server", user)
        if claims.get("client_id") != client_id:
            raise _refusal("was issued to another client", user)
        if "cnf" in claims:
            raise _refusal("is bound to a key, and the gateway checks no DPoP proof. Ask without DPoP", user)
        named = claims.get("resource") or asked or base_url
        allowed = [
            own_resource(str(each), base_url) for each in (named if isinstance(named, list) else [named])
        ]
        resource = asked or next(filter(None, allowed), None)
        if resource is None or not (resource in allowed or base_url in allowed):
            raise OAuthRefusal("invalid_target", "The assertion is for another resource.", user)
        groups = groups_of(claims, config, user)
        if self._realm.revocations.was_revoked_since(user, float(claims.get("iat", 0))):
            raise _refusal("is older than its user's revocation", user)
        await self._realm.people.reserve_name(user, subject_of(claims))
        # Providers put few claims in an assertion.
        if claim_of(claims, config.roles_claim) is None and (person := await self._realm.people.find(user)):
            groups = (await self._realm.people.confirm(user, person.id, clock.wall() - TRUST_SECONDS)).groups
        jti = claims.get("jti")
        if not jti or not await self._realm.records.is_first_use(s256(str(jti)), _REUSE_SECONDS):
            raise _refusal("has no jti, or has just been used", user)
        id = secrets.token_hex(8)
        # Only what has a record can be revoked.
        await self._realm.records.set(user, record_name(id), CredentialRecord(), 2 * TRUST_SECONDS)
        return AccessToken(user, "", id, clock.wall() + TRUST_SECONDS, self._realm.roles_of(groups), resource)


def _refusal(cause: str, user: str = "") -> OAuthRefusal:
    return OAuthRefusal("invalid_grant", f"The assertion {cause}.", user)
