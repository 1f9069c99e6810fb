"""What a person has allowed a client: from the code to the last refresh.

A refresh token names its grant and a generation, and each refresh moves the grant on by one. Clients send
the same refresh twice, from two windows or after a lost answer, so for a minute an older token gets the
newest tokens again. After that it can only be a stolen copy, or the owner coming after the thief, and it
ends the grant (RFC 9700, section 4.14.2).
"""

import hmac
import re
import secrets
from typing import Any

from msgspec.structs import replace

from trunkline.access.revocation import record_name
from trunkline.access.signin.clients import TokenClient, require_key
from trunkline.access.signin.credentials import TRUST_SECONDS, AccessToken, CredentialRecord
from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.realm import Realm
from trunkline.access.signin.seals import Sealed, Seals, s256
from trunkline.core.store.database import StoreUnavailable
from trunkline.util import clock

CODE_SECONDS = 60
DUPLICATE_SECONDS = 60
# Each of a user's clients refreshes once in ten minutes. Past this, the provider's own limits are at risk.
MAX_REFRESHES_A_MINUTE = 120
_ROTATIONS_KEPT = 16
_VERIFIER = re.compile(r"[A-Za-z0-9._~-]{43,128}")


class Authorization(Sealed, frozen=True):
    """A client's checked request to act for someone."""

    prefix = "tlq_"
    # The digest of the client's id, which can be long.
    client: str
    client_name: str
    redirect_uri: str
    state: str | None
    challenge: str
    resource: str
    needs_key: bool


class _Code(Sealed, frozen=True):
    """An authorization code."""

    prefix = "tlo_"
    user: str
    person: str
    grant: str
    client: str
    # The digest of the redirect URI.
    redirect: str
    challenge: str
    resource: str
    needs_key: bool
    expires: float


class _RefreshToken(Sealed, frozen=True):
    """One generation of a grant."""

    prefix = "tlr_"
    user: str
    grant: str
    generation: int


class _Grant(CredentialRecord, frozen=True):
    """A grant as the store holds it."""

    person: str
    client: str
    resource: str
    ends: float
    roles: tuple[str, ...]
    generation: int
    # When each of the latest generations began, the newest last.
    began: tuple[float, ...]
    # Whether the client showed its key for the code, and so has to for each refresh.
    needs_key: bool


class Grants:
    """Issues codes and tokens. Methods raise `OAuthRefusal`, and never for an outage."""

    def __init__(self, realm: Realm, max_age: float) -> None:
        self._realm = realm
        self._max_age = max_age

    def issue_code(self, request: Authorization, user: str, person: str) -> str:
        grant, expires = secrets.token_hex(8), clock.wall() + CODE_SECONDS
        bound = request.client, s256(request.redirect_uri), request.challenge, request.resource
        return self._realm.seals.seal(_Code(user, person, grant, *bound, request.needs_key, expires))

    async def redeem(
        self, text: str, client: TokenClient, redirect_uri: str | None, verifier: str, resource: str | None
    ) -> dict[str, Any]:
        code = self._realm.seals.open(_Code, text)
        if code is None or clock.wall() > code.expires:
            raise OAuthRefusal("invalid_grant", "The code is unknown or has expired.")
        user = code.user
        if code.client != s256(client.id):
            raise OAuthRefusal("invalid_grant", "The code was issued to another client.", user)
        require_key(client, code.needs_key, user)
        # OAuth 2.1 lets a client leave it out.
        if redirect_uri is not None and code.redirect != s256(redirect_uri):
            raise OAuthRefusal("invalid_grant", "The code was issued for another redirect_uri.", user)
        if not _VERIFIER.fullmatch(verifier) or not hmac.compare_digest(s256(verifier), code.challenge):
            raise OAuthRefusal("invalid_grant", "The code_verifier does not match.", user)
        audience = _within(code.resource, resource, user)
        person = await self._realm.people.get(user, code.person)
        if not await self._realm.records.is_first_use(code.grant, 5 * CODE_SECONDS):
            await self._realm.revocations.end_credential(user, code.grant)
            raise OAuthRefusal("invalid_grant", "The code has been used already.", user)
        now, roles = clock.wall(), self._realm.roles_of(person.groups)
        grant = _Grant(
            person.id, code.client, code.resource, now + self._max_age, roles, 0, (now,), client.by_key
        )
        await self._realm.records.set(user, record_name(code.grant), grant, self._max_age)
        return self._tokens(user, code.grant, grant, audience)

    async def refresh(self, text: str, client: TokenClient, resource: str | None) -> dict[str, Any]:
        arrived, token = clock.wall(), self._realm.seals.open(_RefreshToken, text)
        if token is None:
            raise OAuthRefusal("invalid_grant", "The refresh token is unknown.")
        user, name = token.user, record_name(token.grant)
        grant = _live(await self._realm.records.get(user, name, _Grant), user)
        if grant.client != s256(client.id):
            raise OAuthRefusal("invalid_grant", "The refresh token was issued to another client.", user)
        require_key(client, grant.needs_key, user)
        audience = _within(grant.resource, resource, user)
        if await self._realm.records.count(user, "refreshes", 60) > MAX_REFRESHES_A_MINUTE:
            raise OAuthRefusal("temporarily_unavailable", "Too many refreshes. Try again in a minute.", user)
        # A token that is ahead means that the store has lost its last writes, as a failover can.
        if token.generation >= grant.generation:
            refresh = f"{token.grant}.{token.generation}"
            person = await self._realm.people.confirm(user, grant.person, arrived, refresh)

            def rotate(old: _Grant | None) -> _Grant | None:
                if old is None or old.generation > token.generation:
                    return old
                began = (*old.began, clock.wall())[-_ROTATIONS_KEPT:]
                roles = self._realm.roles_of(person.groups)
                return replace(old, generation=token.generation + 1, began=began, roles=roles)

            try:
                rotated = await self._realm.records.update(user, name, _Grant, rotate, grant.ends - arrived)
            except StoreUnavailable:
                # The write may have got through, and the old token would then count as reused after the
                # outage. The new one works either way.
                rotated = rotate(grant)
            grant = _live(rotated, user)
        behind = grant.generation - token.generation
        if behind > len(grant.began) or arrived - grant.began[-behind] > DUPLICATE_SECONDS:
            await self._realm.revocations.end_credential(user, token.grant)
            raise OAuthRefusal(
                "invalid_grant", "The refresh token was used before, so its grant has ended.", user
            )
        return self._tokens(user, token.grant, grant, audience)

    async def revoke(self, text: str) -> str | None:
        """End the grant of a refresh or access token (RFC 7009). Return its user, if there was one."""
        if refresh := self._realm.seals.open(_RefreshToken, text):
            user, id = refresh.user, refresh.grant
        elif access := self._realm.seals.open(AccessToken, text):
            user, id = access.user, access.id
        else:
            return None
        return user if await self._realm.revocations.end_credential(user, id) else None

    def is_genuine(self, text: str) -> bool:
        """Tell, without the store, whether this gateway has issued a refresh token or a code."""
        return bool(self._realm.seals.open(_RefreshToken, text) or self._realm.seals.open(_Code, text))

    def _tokens(self, user: str, id: str, grant: _Grant, audience: str) -> dict[str, Any]:
        expires = min(grant.began[-1] + TRUST_SECONDS, grant.ends)
        access = AccessToken(user, grant.person, id, expires, grant.roles, audience)
        refresh = self._realm.seals.seal(_RefreshToken(user, id, grant.generation))
        return token_response(self._realm.seals, access) | {"refresh_token": refresh}


def token_response(seals: Seals, token: AccessToken) -> dict[str, Any]:
    life = round((token.expires or 0) - clock.wall())
    return {"access_token": seals.seal(token), "token_type": "Bearer", "expires_in": life}


def _live(grant: _Grant | None, user: str) -> _Grant:
    if grant is None or clock.wall() >= grant.ends:
        raise OAuthRefusal("invalid_grant", "The sign-in has ended. Sign in again.", user)
    return grant


def _within(granted: str, asked: str | None, user: str) -> str:
    """Return the token's audience. A grant for the whole gateway can be narrowed to one endpoint."""
    if asked is not None and not f"{asked}/".startswith(f"{granted}/"):
        raise OAuthRefusal("invalid_target", "The grant is for another resource.", user)
    return asked or granted
