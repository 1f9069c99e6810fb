"""The people who have signed in, and whether the provider still vouches for them."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from trunkline.access.revocation import PERSON_RECORD, Revocations, record_name
from trunkline.access.signin.claims import groups_of, name_of, subject_of
from trunkline.access.signin.errors import UserRefused
from trunkline.access.signin.provider import REFRESH_TIMEOUT_SECONDS, Claims, IdentityProvider
from trunkline.access.signin.records import UserRecords
from trunkline.core.provider_tokens import ProviderTokens, ProviderUnavailable
from trunkline.core.store.database import StoreUnavailable
from trunkline.util import clock
from trunkline.util.tasks import wait_for_all

log = logging.getLogger("trunkline")

# Longer than all the requests of one check can take.
_LOCK_SECONDS = REFRESH_TIMEOUT_SECONDS + 30
_WAIT_SECONDS = 9
_SAVE_ATTEMPTS = 3600
_EXPIRY_MARGIN = 60
_DUPLICATE_MARGIN = 5


class Person(msgspec.Struct, frozen=True):
    """A user's sign-in at the provider, which all of their clients, keys and browsers rest on."""

    # New after each refusal or revocation, so that nothing from before comes back to life.
    id: str
    realm: str
    subject: str
    groups: tuple[str, ...] = ()
    # None once the provider has refused them, and for someone who has only come by an enterprise grant.
    tokens: ProviderTokens | None = None
    # The claims that only an ID token can renew.
    kept: Claims = {}
    # When the provider last vouched for them.
    checked: float = 0
    # Names the refresh for which it was asked then, if it was for one.
    checked_for: str = ""

    def is_vouched_for(self, since: float, refresh: str) -> bool:
        """A refresh's duplicate may arrive between the provider's answer and the grant's next generation."""
        is_duplicate = bool(refresh) and refresh == self.checked_for
        return self.checked >= since - (_DUPLICATE_MARGIN if is_duplicate else 0)


class People:
    """Keeps one set of the provider's tokens for each user, and refreshes it in one place at a time."""

    def __init__(
        self,
        provider: IdentityProvider,
        records: UserRecords,
        revocations: Revocations,
        realm: str,
        on_refusal: Callable[[UserRefused], None],
    ) -> None:
        self._provider = provider
        self._records = records
        self._revocations = revocations
        self._realm = realm
        self._on_refusal = on_refusal
        self._checks: dict[str, asyncio.Task[None]] = {}

    async def admit(self, tokens: ProviderTokens, claims: Claims, kept: Claims) -> tuple[str, Person]:
        """Record a sign-in, and return the user's name. Raises `UserRefused`."""
        config = self._provider.config
        user, subject = name_of(claims, config), subject_of(claims)
        groups = groups_of(claims, config, user)

        def signed_in(old: Person | None) -> Person:
            before = self._holder(old, user, subject)
            id, newest = secrets.token_hex(8), tokens
            if before.tokens and self._is_good(before):
                # Some providers give a refresh token only at the first consent.
                refresh_token = tokens.refresh_token or before.tokens.refresh_token
                id, newest = before.id, replace(tokens, refresh_token=refresh_token)
            return Person(id, self._realm, subject, groups, newest, kept, clock.wall())

        async with self._records.lock(user, _LOCK_SECONDS):
            person = await self._records.update(user, PERSON_RECORD, Person, signed_in)
        assert person is not None and person.tokens is not None
        if person.tokens.expires and not person.tokens.refresh_token:
            log.warning("%s will soon have to sign in again: allow refresh tokens at the provider", user)
        return user, person

    async def reserve_name(self, user: str, subject: str) -> None:
        """Tie a name to the provider's account that first uses it. Raises `UserRefused` for any other."""
        await self._records.update(user, PERSON_RECORD, Person, lambda old: self._holder(old, user, subject))

    def _holder(self, stored: Person | None, user: str, subject: str) -> Person:
        if stored is None or stored.realm != self._realm:
            return Person(secrets.token_hex(8), self._realm, subject)
        if stored.subject != subject:
            # The name leads to the former holder's connections, cached results and servers' files.
            text = "Another account has your name here. An admin can free it: trunkline key revoke."
            raise UserRefused(text, user)
        return stored

    async def find(self, user: str) -> Person | None:
        person = await self._records.get(user, PERSON_RECORD, Person)
        return person if person and self._is_good(person) else None

    def _is_good(self, person: Person) -> bool:
        return (
            bool(person.tokens) and person.realm == self._realm and not self._revocations.has_ended(person.id)
        )

    async def get(self, user: str, id: str) -> Person:
        person = await self.find(user)
        if person is None or person.id != id:
            raise UserRefused("The sign-in has ended. Sign in again.", user)
        return person

    async def confirm(self, user: str, id: str, since: float, refresh: str = "") -> Person:
        """Return someone for whom the provider has vouched `since` then, asking it if need be."""
        if (person := await self.get(user, id)).is_vouched_for(since, refresh):
            return person
        if user not in self._checks:
            # A task of its own, since a refresh that is cut short loses the provider's next token.
            self._checks[user] = asyncio.create_task(self._check(user, id, since, refresh))
            self._checks[user].add_done_callback(lambda task: self._forget(user, task))
        await wait_for_all([check := self._checks[user]], _WAIT_SECONDS)
        if not check.done() or check.cancelled():
            raise ProviderUnavailable("The identity provider or the store is slow to answer.")
        check.result()
        return await self.get(user, id)

    async def tokens_of(self, user: str) -> ProviderTokens | None:
        """Return tokens that are good for another minute, or None if the user has to sign in."""
        person = await self.find(user)
        if person and person.tokens and (person.tokens.expires or 1e18) < clock.wall() + _EXPIRY_MARGIN:
            try:
                person = await self.confirm(user, person.id, clock.wall())
            except UserRefused:
                return None
        return person.tokens if person else None

    async def close(self) -> None:
        await wait_for_all(self._checks.values(), 3)
        for check in (checks := list(self._checks.values())):
            check.cancel()
        await wait_for_all(checks)

    def _forget(self, user: str, check: asyncio.Task[None]) -> None:
        del self._checks[user]
        if not check.cancelled():
            check.exception()

    async def _check(self, user: str, id: str, since: float, refresh: str) -> None:
        async with self._records.lock(user, _LOCK_SECONDS):
            if (person := await self.get(user, id)).is_vouched_for(since, refresh):
                return
            try:
                await self._ask_provider(user, person, refresh)
            except UserRefused as refusal:
                refusal.user = user
                await self._end(user, person)
                self._on_refusal(refusal)
                raise

    async def _ask_provider(self, user: str, person: Person, refresh: str) -> None:
        assert person.tokens is not None
        tokens = await self._provider.refresh(person.tokens)
        if tokens != person.tokens:
            await self._save(user, replace(person, tokens=tokens))
        claims = await self._provider.current_claims(
            tokens, new_id_token=tokens.id_token != person.tokens.id_token, kept=person.kept
        )
        if subject_of(claims) != person.subject:
            raise UserRefused("The identity provider now names someone else.")
        groups = groups_of(claims, self._provider.config, user)
        checked = replace(person, tokens=tokens, groups=groups, checked=clock.wall(), checked_for=refresh)
        await self._save(user, checked)

    async def _save(self, user: str, person: Person) -> None:
        """Outlasts an outage, since the provider may no longer take the tokens that the store holds."""
        for _ in range(_SAVE_ATTEMPTS):
            with suppress(StoreUnavailable):
                await self._records.update(
                    user, PERSON_RECORD, Person, lambda old: person if old and old.id == person.id else old
                )
                return
            await asyncio.sleep(1)

    async def _end(self, user: str, person: Person) -> None:
        """Connected accounts stay: the cause may only be that the provider's own session has run out."""
        await self._revocations.end_sign_in(user, person.id)
        await self._save(user, Person(person.id, person.realm, person.subject))
        await self._records.delete_all(user, record_name(""))
