"""Keys that a person makes for themselves. They have the person's roles, and end with their sign-in."""

import secrets
from collections.abc import Callable

import msgspec

from trunkline.access.key_admin import check_key_name
from trunkline.access.revocation import record_name
from trunkline.access.signin.credentials import CredentialRecord, StandingKey
from trunkline.access.signin.errors import OAuthRefusal, UserRefused
from trunkline.access.signin.realm import Realm
from trunkline.util import clock

MAX_KEYS = 50
_LOCK_SECONDS = 10
_LIST = "keys"


class OwnKey(msgspec.Struct, frozen=True):
    """What is kept of a key. Times are in seconds since the epoch."""

    id: str
    name: str
    created: float
    expires: float | None


class _KeyList(msgspec.Struct, frozen=True):
    """One user's keys."""

    keys: tuple[OwnKey, ...] = ()


class OwnKeys:
    """Makes, lists and revokes people's own keys.

    Methods raise `OAuthRefusal`, `ConfigError` or `StoreUnavailable`.
    """

    def __init__(self, realm: Realm, audit: Callable[[str, str, str, str], None]) -> None:
        self._realm = realm
        self._audit = audit

    async def add(self, user: str, name: str, seconds: float | None = None) -> tuple[OwnKey, str]:
        """Return a new key's entry and its secret, which is not kept."""
        if (person := await self._realm.people.find(user)) is None:
            raise UserRefused("Sign in at the identity provider first.", user)
        check_key_name(name)
        now = clock.wall()
        key = OwnKey(secrets.token_hex(8), name, now, now + seconds if seconds else None)

        async with self._realm.records.lock(user, _LOCK_SECONDS):
            if len(keys := await self.list(user)) >= MAX_KEYS:
                raise OAuthRefusal("invalid_request", f"You have {MAX_KEYS} keys. Revoke one first.", user)
            await self._realm.records.set(user, _LIST, _KeyList((*keys, key)))
            await self._realm.records.set(user, record_name(key.id), CredentialRecord(), seconds or 0)
        self._audit(user, "key/add", key.id, "ok")
        return key, self._realm.seals.seal(StandingKey(user, person.id, key.id, key.expires))

    async def list(self, user: str) -> tuple[OwnKey, ...]:
        """A key that has expired or been revoked has no record any more."""
        keys = (await self._realm.records.get(user, _LIST, _KeyList) or _KeyList()).keys
        return tuple(
            [
                key
                for key in keys
                if await self._realm.records.get(user, record_name(key.id), CredentialRecord)
            ]
        )

    async def revoke(self, user: str, id: str) -> bool:
        """Return whether the user had such a key."""
        if not any(key.id == id for key in await self.list(user)):
            return False
        await self._realm.revocations.end_credential(user, id)
        self._audit(user, "key/revoke", id, "ok")
        return True
