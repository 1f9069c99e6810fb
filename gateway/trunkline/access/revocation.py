"""Ends a user, or one of their credentials, on every replica.

Tokens are checked without asking the store, so deleting a record would not stop them. Whoever ends
something therefore also adds a notice to one list in the store, which each replica reads twice a second.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable
from typing import Literal

import msgspec

from trunkline.config.models import Config
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import Store, team_key, user_key
from trunkline.util import clock

log = logging.getLogger("trunkline")

_READ_EVERY = 0.5
# The gateway's own tokens are long expired after an hour. A provider's JWT may last much longer.
_KEPT, _KEPT_FOR_JWTS = 3600, 30 * 86400
_CLOCK_SKEW = 5
# The name of the record of a user's sign-in at the provider.
PERSON_RECORD = "person"


class Notice(msgspec.Struct, frozen=True):
    """Says that something has ended."""

    # One credential; all that rest on a user's sign-in at the provider; or all that the user has.
    extent: Literal["credential", "signIn", "user"]
    user: str
    # The id of the credential or of the sign-in.
    id: str
    time: float


_notices = msgspec.json.Decoder(list[Notice])


async def publish(store: Store, config: Config, notice: Notice) -> None:
    def add(stored: bytes | None) -> bytes:
        kept = [
            each
            for each in _notices.decode(stored or b"[]")
            if notice.time - each.time < (_KEPT_FOR_JWTS if each.extent == "user" else _KEPT)
        ]
        return msgspec.json.encode([*kept, notice])

    await store.update(team_key(config, "revocations"), add)


class _Identified(msgspec.Struct):
    """As much of a sign-in's record as it takes to end it."""

    id: str


async def revoke_user(store: Store, config: Config, user: str) -> list[str]:
    """End a user's tokens, and delete all that the store holds for them. Raises `StoreUnavailable`.

    Return the servers whose services have not revoked the tokens of the user's connected accounts.
    """
    from trunkline.upstream.oauth.revocation import DeletedAccounts

    record = await store.get(user_key(config, user, PERSON_RECORD))
    id = msgspec.json.decode(record, type=_Identified).id if record else secrets.token_hex(8)
    await publish(store, config, Notice("user", user, id, clock.wall()))
    await (accounts := DeletedAccounts(store, config, user)).copy()
    await store.delete_all(user_key(config, user))
    return await accounts.revoke()


def not_revoked_at(servers: list[str], user: str) -> str:
    return (
        f"The tokens of {user} for {', '.join(servers)} are deleted here, but the service did not revoke "
        "them. Remove Trunkline's access there."
    )


def record_name(id: str) -> str:
    """Name the record of a grant, a key or a browser session."""
    return f"credential/{id}"


async def revoke_credential(store: Store, config: Config, user: str, id: str) -> bool:
    """End one of those, and return whether there was one. Raises `StoreUnavailable`."""
    if await store.get(key := user_key(config, user, record_name(id))) is None:
        return False
    await publish(store, config, Notice("credential", user, id, clock.wall()))
    await store.take(key)
    return True


class Revocations:
    """One replica's view of the notices. It keeps the last view through an outage."""

    def __init__(self, store: Store, config: Config, on_notice: Callable[[Notice], None]) -> None:
        self.config = config
        self._store = store
        self._on_notice = on_notice
        self._started = clock.wall() - _CLOCK_SKEW
        self._stored: bytes | None = None
        self._notices: set[Notice] = set()
        self._ids: set[str] = set()
        self._revoked_at: dict[str, float] = {}
        self._turn = asyncio.Lock()
        self._failing = False

    def has_ended(self, id: str) -> bool:
        return id in self._ids

    def was_revoked_since(self, user: str, time: float) -> bool:
        return user in self._revoked_at and self._revoked_at[user] >= time

    async def end_credential(self, user: str, id: str) -> bool:
        if found := await revoke_credential(self._store, self.config, user, id):
            await self.read()
        return found

    async def end_sign_in(self, user: str, id: str) -> None:
        await publish(self._store, self.config, Notice("signIn", user, id, clock.wall()))
        await self.read()

    async def end_user(self, user: str) -> None:
        if servers := await revoke_user(self._store, self.config, user):
            log.warning("%s", not_revoked_at(servers, user))
        await self.read()

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_READ_EVERY)
            await self.read()

    async def read(self) -> None:
        try:
            async with self._turn:
                stored = await self._store.get(team_key(self.config, "revocations"))
        except StoreUnavailable as error:
            if not self._failing:
                log.warning("Revocations by other processes take effect once this is over: %s", error)
            self._failing = True
            return
        self._failing = False
        if stored == self._stored:
            return
        self._stored, notices = stored, _notices.decode(stored or b"[]")
        new, self._notices = [each for each in notices if each not in self._notices], set(notices)
        self._ids = {each.id for each in notices}
        self._revoked_at = {each.user: each.time for each in notices if each.extent == "user"}
        for notice in new:
            self._on_notice(notice if notice.time > self._started else _as_history(notice))


def _as_history(notice: Notice) -> Notice:
    """The user may be back by now, so an old notice ends only the credentials that it names."""
    return msgspec.structs.replace(notice, extent="credential")
