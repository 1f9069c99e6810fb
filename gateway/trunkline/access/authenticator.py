"""Turns an `Authorization` header into a principal, and notices when it stops being good."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from trunkline.access.challenges import challenge
from trunkline.access.identity import CheckNeeded, Identity, InvalidCredential, UnknownKey
from trunkline.access.keys import PREFIX, KeyRing
from trunkline.access.roles import misspelled_rules, principal_of
from trunkline.config.errors import ConfigError
from trunkline.config.models import AuthConfig, Config
from trunkline.core.caller import EVERYONE, Principal
from trunkline.core.http import HTTPError
from trunkline.core.provider_tokens import ProviderUnavailable
from trunkline.core.store.database import StoreUnavailable
from trunkline.upstream.runtime import Runtime
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict
from trunkline.util.descriptors import SpareDescriptor
from trunkline.util.tasks import BackgroundTasks

if TYPE_CHECKING:
    from trunkline.access.revocation import Notice, Revocations
    from trunkline.access.signin.service import SignIn
    from trunkline.access.tokens import JwtVerifier

log = logging.getLogger("trunkline")

# How old the gateway's view of the key file may be. The front looks at open streams as often,
# so a revoked key stops working everywhere within about a second.
RECHECK_SECONDS = 0.5
# Only good credentials are remembered, so strangers cannot push anyone out.
MAX_REMEMBERED = 20_000

# In place of an endpoint's path: the console, the other pages and the admins' routes. A person who lets a
# client use their tools has not let it in there, so a token that was issued to a client opens none of them.
NO_ENDPOINT = ""

_KEY_PREFIX = PREFIX.encode()


class Authenticator:
    """Checks keys and tokens, and remembers the good ones until they expire or their source changes."""

    def __init__(self, runtime: Runtime, audit: Callable[[str, str, str, str], None]) -> None:
        """`audit` takes a user, a method, a name and an outcome."""
        self._runtime = runtime
        self.audit = audit
        # By the header's bytes: its principal, when it expires, and the resource that it is bound to.
        self._known: BoundedDict[bytes | None, tuple[Principal, float, str | None]] = BoundedDict(
            MAX_REMEMBERED
        )
        # The same for expired tokens whose requests go on: the principal, and when to look again.
        self._under_way: BoundedDict[bytes | None, tuple[Principal, float]] = BoundedDict(MAX_REMEMBERED)
        self._signed_in_roles: BoundedDict[str, tuple[str, ...]] = BoundedDict(MAX_REMEMBERED)
        self.sign_in: SignIn | None = None
        self._sign_in_settings: object = None
        self._revocations: Revocations | None = None
        self._tasks = BackgroundTasks()
        self._tokens: JwtVerifier | None = None
        self._recheck_at = 0.0
        self._spare = SpareDescriptor()
        self._changed_users: set[str] = set()
        self._revoked_users: set[str] = set()
        self._keys: KeyRing | None = None
        self.reconfigure(runtime.config)

    async def start(self) -> None:
        """Raises `ConfigError` if the store is unfit to keep sign-ins."""
        if self.sign_in or self._runtime.config.has_accounts:
            try:
                await self._runtime.store.require()
            except StoreUnavailable as error:
                log.error("Until this is over, nobody can sign in: %s", error)
        if self._revocations:
            await self._revocations.read()

    def reconfigure(self, config: Config) -> None:
        auth = config.auth if isinstance(config.auth, AuthConfig) else AuthConfig()
        # A revocation that came just before the reload is seen only by the old key ring.
        self.recheck()
        self._config, self._auth = config, auth
        self._open = not config.authenticates
        self._keys = KeyRing(auth.keys, self._spare) if auth.keys else None
        if auth.jwt is None:
            self._tokens = None
        elif self._tokens is None or self._tokens.config.jwks_url != auth.jwt.jwks_url:
            from trunkline.access.tokens import JwtVerifier

            self._tokens = JwtVerifier(auth.jwt, self._known.clear, auth.allow_http)
        else:
            # The signing keys stay, so that open streams outlive the reload.
            self._tokens.config, self._tokens.signing.allow_http = auth.jwt, auth.allow_http
        self._follow_store(config, auth)
        self._known.clear()
        self._under_way.clear()
        for warning in misspelled_rules(config):
            log.warning("%s", warning)

    def _follow_store(self, config: Config, auth: AuthConfig) -> None:
        if self._revocations:
            self._revocations.config = config
        elif config.stores_users:
            from trunkline.access.revocation import Revocations

            self._revocations = Revocations(self._runtime.store, config, self._take_notice)
            self._tasks.start(self._revocations.follow())
        settings = auth.sign_in and (auth.sign_in, auth.allow_http, config.public_url)
        if settings == self._sign_in_settings:
            return
        if self.sign_in:
            self._tasks.start(self.sign_in.close())
        self._sign_in_settings, self.sign_in = settings, None
        if auth.sign_in and self._revocations:
            from trunkline.access.signin.service import SignIn

            self.sign_in = SignIn(self._runtime, auth, self._revocations, self.audit)
        self._runtime.provider_tokens = self.sign_in.realm.people.tokens_of if self.sign_in else None

    def _take_notice(self, notice: "Notice") -> None:
        for remembered in (self._known, self._under_way):
            for header in [header for header, entry in remembered.items() if entry[0].name == notice.user]:
                del remembered[header]
        if notice.extent != "credential":
            self._revoked_users.add(notice.user)

    async def authenticate(
        self, authorization: bytes | None, base_url: str, path: str | None = NO_ENDPOINT
    ) -> Principal:
        """Return who is calling the MCP endpoint at `path`, or any at all for None. Raises `HTTPError`."""
        try:
            try:
                return self._identify(authorization, base_url, path)
            except UnknownKey:
                await self._fetch_signing_keys()
            except CheckNeeded:
                assert self.sign_in is not None
                await self.sign_in.credentials.check(_bearer_of(authorization))
            return self._identify(authorization, base_url, path)
        except (ProviderUnavailable, StoreUnavailable):
            text = "The key cannot be checked with the identity provider just now. Try again shortly."
            raise HTTPError(503, text, [(b"retry-after", b"5")]) from None
        except InvalidCredential as rejection:
            if isinstance(rejection, UnknownKey) and self._tokens and not self._tokens.signing.reachable:
                # A 401 would make the client throw away a token that may well be good.
                text = "The identity provider's signing keys cannot be fetched. Try again shortly."
                raise HTTPError(503, text, [(b"retry-after", b"5")]) from None
            if authorization and self._keys and self._keys.unreadable and _KEY_PREFIX in authorization:
                text = "The gateway cannot read its key file; its log has the cause. Try again shortly."
                raise HTTPError(503, text, [(b"retry-after", b"1")]) from None
            raise challenge(
                self._auth, base_url, path or "/mcp", str(rejection) if authorization else None
            ) from None

    def current(self, authorization: bytes | None) -> Principal | None:
        """Return whom the credential of a request under way stands for now, or None once it has ended."""
        try:
            if principal := self.remembered(authorization):
                return principal
            if self.sign_in is None or not _bearer_of(authorization).startswith(
                self.sign_in.credentials.prefixes
            ):
                return self._identify(authorization)
            if (known := self._under_way.get(authorization)) is None or clock.wall() >= known[1]:
                identity = self.sign_in.credentials.under_way(_bearer_of(authorization))
                principal = principal_of(identity.user, identity.roles, self._config, identity.id)
                known = self._under_way[authorization] = principal, identity.expires
            return known[0]
        except InvalidCredential:
            return None

    async def revoke(self, user: str) -> int:
        """End all that a user has. Return how many keys that included. Raises `HTTPError`."""
        from trunkline.access.key_admin import remove_keys

        try:
            count = await asyncio.to_thread(remove_keys, self._config, user) if self._keys else 0
            self.recheck()
            if self._revocations:
                await self._revocations.end_user(user)
        except (ConfigError, StoreUnavailable) as error:
            raise HTTPError(503, f"The revocation is not complete. {error}") from None
        self._revoked_users.add(user)
        return count

    def take_changed_users(self) -> set[str]:
        """Return the users whose keys were given other roles since the last time."""
        changed, self._changed_users = self._changed_users, set()
        return changed

    def take_revoked_users(self) -> set[str]:
        """Return the users who were revoked, or lost their last key, since the last time."""
        revoked, self._revoked_users = self._revoked_users, set()
        return revoked

    async def close(self) -> None:
        self._spare.close()
        await self._tasks.close()
        if self.sign_in is not None:
            await self.sign_in.close()
        if self._tokens is not None:
            await self._tokens.signing.close()

    def remembered(
        self, authorization: bytes | None, base_url: str = "", path: str | None = None
    ) -> Principal | None:
        """Return whom a credential stands for, if that is known without verifying it."""
        if self._open:
            return EVERYONE
        if time.monotonic() >= self._recheck_at:
            self.recheck()
        known = self._known.get(authorization)
        if known is None or clock.wall() >= known[1]:
            return None
        return known[0] if known[2] is None or _covers(known[2], base_url, path) else None

    def _identify(
        self, authorization: bytes | None, base_url: str = "", path: str | None = None
    ) -> Principal:
        if principal := self.remembered(authorization, base_url, path):
            return principal
        identity = self._verify(_bearer_of(authorization))
        if identity.resource is not None and not _covers(identity.resource, base_url, path):
            raise InvalidCredential(
                "The token is meant for another endpoint."
                if path
                else "A client's token is good for MCP only. Use a key, which you can make in the console."
            )
        principal = principal_of(identity.user, identity.roles, self._config, identity.id)
        self._known[authorization] = principal, identity.expires, identity.resource
        return principal

    def recheck(self) -> None:
        """Look for changes to the key file, and to the signing keys if those are old."""
        self._recheck_at = time.monotonic() + RECHECK_SECONDS
        if self._keys is not None and self._keys.refresh():
            self._known.clear()
            self._changed_users |= self._keys.users_with_new_roles
            self._revoked_users |= self._keys.revoked_users
        if self._tokens is not None:
            self._tokens.signing.refresh_if_old()

    def _verify(self, credential: bytes) -> Identity:
        if self.sign_in is not None and credential.startswith(self.sign_in.credentials.prefixes):
            identity = self.sign_in.credentials.verify(credential)
            if self._signed_in_roles.get(identity.user, identity.roles) != identity.roles:
                self._changed_users.add(identity.user)
            self._signed_in_roles[identity.user] = identity.roles
            return identity
        if self._tokens is not None and not credential.startswith(_KEY_PREFIX):
            identity = self._tokens.verify(credential)
            if self._revocations and self._revocations.was_revoked_since(identity.user, identity.issued):
                raise InvalidCredential("The token's user has been revoked.")
            return identity
        # A key works as soon as `key add` has printed it.
        self.recheck()
        key = self._keys.find(credential) if self._keys else None
        if key is None:
            raise InvalidCredential("The key is unknown or has been revoked.")
        if clock.wall() >= key.expires:
            raise InvalidCredential("The key has expired.")
        return Identity(key.user, key.roles, key.expires, id=key.id)

    async def _fetch_signing_keys(self) -> None:
        if self._tokens is not None:
            await self._tokens.signing.refresh()


def _bearer_of(authorization: bytes | None) -> bytes:
    scheme, _, credential = (authorization or b"").partition(b" ")
    if scheme.lower() != b"bearer":
        raise InvalidCredential("The Authorization header must start with Bearer.")
    return credential.strip()


def _covers(resource: str, base_url: str, path: str | None) -> bool:
    return path is None or (path != NO_ENDPOINT and resource in (base_url + path.removesuffix("/"), base_url))
