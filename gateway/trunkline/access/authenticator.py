"""Turns an `Authorization` header into a principal, and notices when it stops being good."""

import logging
import time
from typing import TYPE_CHECKING

from trunkline.access.challenges import challenge
from trunkline.access.identity import Identity, InvalidCredential, UnknownKey
from trunkline.access.keys import PREFIX, KeyRing
from trunkline.access.roles import misspelled_rules, principal_of
from trunkline.config.models import AuthConfig, Config
from trunkline.core.caller import EVERYONE, Principal
from trunkline.core.http import HTTPError
from trunkline.util.bounded import BoundedDict
from trunkline.util.descriptors import SpareDescriptor

if TYPE_CHECKING:
    from trunkline.access.tokens import JwtVerifier

log = logging.getLogger("trunkline")

# How old the gateway's view of the key file may be. The front looks at open streams as often,
# so a revoked key stops working everywhere within about a second.
RECHECK_SECONDS = 0.5
# Only good credentials are remembered, so strangers cannot push anyone out.
MAX_REMEMBERED = 20_000

_KEY_PREFIX = PREFIX.encode()


class Authenticator:
    """Checks keys and tokens, and remembers the good ones until they expire or their source changes."""

    def __init__(self, config: Config) -> None:
        # By the header's bytes: its principal, and when it expires.
        self._known: BoundedDict[bytes | None, tuple[Principal, float]] = BoundedDict(MAX_REMEMBERED)
        self._tokens: JwtVerifier | None = None
        self._recheck_at = 0.0
        self._spare = SpareDescriptor()
        self._changed_users: set[str] = set()
        self._revoked_users: set[str] = set()
        self._keys: KeyRing | None = None
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        auth = config.auth if isinstance(config.auth, AuthConfig) else AuthConfig()
        # A revocation that came just before the reload is seen only by the old key ring.
        self.recheck()
        self._config = config
        self._open = not config.authenticates
        self._keys = KeyRing(auth.keys, self._spare) if auth.keys else None
        if auth.jwt is None:
            self._tokens = None
        elif self._tokens is None or self._tokens.config.jwks_url != auth.jwt.jwks_url:
            from trunkline.access.tokens import JwtVerifier

            self._tokens = JwtVerifier(auth.jwt, self._known.clear)
        else:
            # The signing keys stay, so that open streams outlive the reload.
            self._tokens.config = auth.jwt
        self._known.clear()
        for warning in misspelled_rules(config):
            log.warning("%s", warning)

    async def authenticate(self, authorization: bytes | None, base_url: str, path: str = "/mcp") -> Principal:
        """Return who is calling the endpoint at `path`, or raise `HTTPError`."""
        try:
            try:
                return self._identify(authorization)
            except UnknownKey:
                await self._fetch_signing_keys()
                return self._identify(authorization)
        except InvalidCredential as rejection:
            if isinstance(rejection, UnknownKey) and self._tokens and not self._tokens.signing.reachable:
                # A 401 would make the client throw away a token that may well be good.
                text = "The identity provider's signing keys cannot be fetched. Try again shortly."
                raise HTTPError(503, text, [(b"retry-after", b"5")]) from None
            if authorization and self._keys and self._keys.unreadable and _KEY_PREFIX in authorization:
                text = "The gateway cannot read its key file; its log has the cause. Try again shortly."
                raise HTTPError(503, text, [(b"retry-after", b"1")]) from None
            jwt = self._tokens.config if self._tokens else None
            raise challenge(jwt, base_url, path, str(rejection) if authorization else None) from None

    def current(self, authorization: bytes | None) -> Principal | None:
        """Return whom a credential stands for now, or None once it has expired or been revoked."""
        try:
            return self._identify(authorization)
        except InvalidCredential:
            return None

    def take_changed_users(self) -> set[str]:
        """Return the users whose keys were given other roles since the last time."""
        changed, self._changed_users = self._changed_users, set()
        return changed

    def take_revoked_users(self) -> set[str]:
        """Return the users whose last key was revoked since the last time."""
        revoked, self._revoked_users = self._revoked_users, set()
        return revoked

    async def close(self) -> None:
        self._spare.close()
        if self._tokens is not None:
            await self._tokens.signing.close()

    def remembered(self, authorization: bytes | None) -> Principal | None:
        """Return whom a credential stands for, if that is known without verifying it."""
        if self._open:
            return EVERYONE
        if time.monotonic() >= self._recheck_at:
            self.recheck()
        known = self._known.get(authorization)
        return known[0] if known is not None and time.time() < known[1] else None

    def _identify(self, authorization: bytes | None) -> Principal:
        if principal := self.remembered(authorization):
            return principal
        identity = self._verify(authorization or b"")
        principal = principal_of(identity.user, identity.roles, self._config)
        self._known[authorization] = principal, identity.expires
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

    def _verify(self, authorization: bytes) -> Identity:
        scheme, _, credential = authorization.partition(b" ")
        credential = credential.strip()
        if scheme.lower() != b"bearer":
            raise InvalidCredential("The Authorization header must start with Bearer.")
        if self._tokens is not None and not credential.startswith(_KEY_PREFIX):
            return self._tokens.verify(credential)
        # A key works as soon as `key add` has printed it.
        self.recheck()
        key = self._keys.find(credential) if self._keys else None
        if key is None:
            raise InvalidCredential("The key is unknown or has been revoked.")
        if time.time() >= key.expires:
            raise InvalidCredential("The key has expired.")
        return Identity(key.user, key.roles, key.expires)

    async def _fetch_signing_keys(self) -> None:
        if self._tokens is not None:
            await self._tokens.signing.refresh()
