"""The credentials that rest on a sign-in: access tokens, people's own keys and browser sessions.

An access token carries its roles and is good for ten minutes without anyone being asked. The others last
longer, so every ten minutes their record is looked up and the provider is asked about their user. The same
check keeps a long call or a stream going after the access token that opened it has expired.
"""

import math
from contextlib import suppress

import msgspec

from trunkline.access.identity import CheckNeeded, Identity, InvalidCredential
from trunkline.access.revocation import record_name
from trunkline.access.signin.errors import UserRefused
from trunkline.access.signin.realm import Realm
from trunkline.access.signin.seals import Sealed
from trunkline.core.provider_tokens import ProviderUnavailable
from trunkline.core.store.database import StoreUnavailable
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict
from trunkline.util.tasks import BackgroundTasks

# For how long the provider's word holds.
TRUST_SECONDS = 600
# An enterprise grant cannot be checked again, so what it has under way gets this much longer.
_GRACE_SECONDS = 300
_RETRY_SECONDS = 15
_MAX_CHECKED = 20_000
_ENDED = "The credential is unknown or has been revoked."


class Credential(Sealed, frozen=True):
    """The fields that access tokens, people's own keys and browser sessions share."""

    user: str
    # The id of the sign-in that it rests on. Empty for an enterprise grant.
    person: str
    # The id of its record: a grant, a key or a browser session.
    id: str
    # In seconds since the epoch, or None for a key without an end.
    expires: float | None


class AccessToken(Credential, frozen=True):
    """A client's token for one resource."""

    prefix = "tla_"
    roles: tuple[str, ...]
    resource: str


class StandingKey(Credential, frozen=True):
    """A key that a person has made, or the one inside a browser's cookie."""

    prefix = "tlp_"


class CredentialRecord(msgspec.Struct, frozen=True):
    """A credential's entry in the store. The credential is good only while this exists."""


class CredentialChecker:
    """Tells whom a credential stands for."""

    prefixes = (AccessToken.prefix.encode(), StandingKey.prefix.encode())

    def __init__(self, realm: Realm) -> None:
        self._realm = realm
        # By the credential's id: its groups and until when they hold, or None if it has ended.
        self._checked: BoundedDict[str, tuple[tuple[str, ...], float] | None] = BoundedDict(_MAX_CHECKED)
        self._retry_at: BoundedDict[str, float] = BoundedDict(_MAX_CHECKED)
        self._tasks = BackgroundTasks()

    def verify(self, text: bytes) -> Identity:
        """Raises `InvalidCredential`; `CheckNeeded` means that `check` can tell."""
        credential = self._open(text)
        if isinstance(credential, AccessToken):
            if clock.wall() >= (expires := credential.expires or 0):
                raise InvalidCredential("The token has expired.")
            resource = credential.resource
            return Identity(credential.user, credential.roles, expires, resource=resource, id=credential.id)
        if (identity := self._as_checked(credential)) is None or clock.wall() >= identity.expires:
            raise CheckNeeded(_ENDED)
        return identity

    async def check(self, text: bytes) -> None:
        """Raises `InvalidCredential`, `StoreUnavailable` or `ProviderUnavailable`."""
        await self._check(self._open(text))

    def under_way(self, text: bytes) -> Identity:
        """Like `verify`, for a request that was let in. An outage does not end it."""
        credential = self._open(text)
        if not credential.person:
            assert isinstance(credential, AccessToken)
            if clock.wall() >= (expires := (credential.expires or 0) + _GRACE_SECONDS):
                raise InvalidCredential("The token has expired.")
            return Identity(credential.user, credential.roles, expires, id=credential.id)
        roles = credential.roles if isinstance(credential, AccessToken) else ()
        identity = self._as_checked(credential) or Identity(credential.user, roles, 0, id=credential.id)
        if clock.wall() >= max(identity.expires, self._retry_at.get(credential.id, 0)):
            self._retry_at[credential.id] = clock.wall() + _RETRY_SECONDS
            self._tasks.start(self._check_quietly(credential))
        return identity

    async def close(self) -> None:
        await self._tasks.close()

    def _open(self, text: bytes) -> Credential:
        word = text.decode("latin-1")
        credential = self._realm.seals.open(AccessToken, word) or self._realm.seals.open(StandingKey, word)
        if credential is None or self._has_ended(credential):
            raise InvalidCredential(_ENDED)
        if isinstance(credential, StandingKey) and clock.wall() >= (credential.expires or math.inf):
            raise InvalidCredential("The key has expired.")
        return credential

    def _has_ended(self, credential: Credential) -> bool:
        ended = self._realm.revocations.has_ended
        if ended(credential.id) or self._checked.get(credential.id, ()) is None:
            return True
        if credential.person:
            return ended(credential.person)
        return self._realm.revocations.was_revoked_since(
            credential.user, (credential.expires or 0) - TRUST_SECONDS
        )

    def _as_checked(self, credential: Credential) -> Identity | None:
        if (checked := self._checked.get(credential.id)) is None:
            return None
        end = credential.expires if isinstance(credential, StandingKey) else None
        expires = min(checked[1], end or math.inf)
        return Identity(credential.user, self._realm.roles_of(checked[0]), expires, id=credential.id)

    async def _check(self, credential: Credential) -> None:
        user = credential.user
        with suppress(UserRefused):
            if await self._realm.records.get(user, record_name(credential.id), CredentialRecord):
                person = await self._realm.people.confirm(
                    user, credential.person, clock.wall() - TRUST_SECONDS / 2
                )
                self._checked[credential.id] = person.groups, person.checked + TRUST_SECONDS
                return
        self._checked[credential.id] = None
        raise InvalidCredential(_ENDED)

    async def _check_quietly(self, credential: Credential) -> None:
        with suppress(InvalidCredential, StoreUnavailable, ProviderUnavailable):
            await self._check(credential)
