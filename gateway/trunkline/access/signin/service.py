"""The parts of sign-in, put together for one config."""

import logging
from collections.abc import Callable, Iterable

from trunkline.access.revocation import Revocations
from trunkline.access.signin.clients import ClientRegistry
from trunkline.access.signin.credentials import CredentialChecker
from trunkline.access.signin.enterprise import EnterpriseGrant
from trunkline.access.signin.errors import UserRefused
from trunkline.access.signin.github import GitHubProvider
from trunkline.access.signin.grants import Grants
from trunkline.access.signin.openid import OpenIdProvider
from trunkline.access.signin.own_keys import OwnKeys
from trunkline.access.signin.people import People
from trunkline.access.signin.realm import Realm
from trunkline.access.signin.records import UserRecords
from trunkline.access.signin.seals import Seals
from trunkline.config.models import AuthConfig
from trunkline.core.store.store import team_key
from trunkline.upstream.runtime import Runtime

log = logging.getLogger("trunkline")


class SignIn:
    """The parts of sign-in for one config.

    Holds no state that the store does not, so a reload can replace it.
    """

    def __init__(
        self,
        runtime: Runtime,
        auth: AuthConfig,
        revocations: Revocations,
        audit: Callable[[str, str, str, str], None],
    ) -> None:
        """`audit` takes a user, a method, a name and an outcome."""
        assert auth.sign_in is not None
        self.config = config = auth.sign_in
        self._runtime = runtime
        self.audit = audit
        name = f"{(config.issuer or 'github').rstrip('/')} {config.client_id}"
        seals = Seals(runtime.sealer, team_key(runtime.config, name))
        records = UserRecords(runtime.store, runtime.config)
        kind = GitHubProvider if config.provider == "github" else OpenIdProvider
        self.provider = provider = kind(config, auth.allow_http)
        people = People(provider, records, revocations, name, self._refused)
        self.realm = realm = Realm(seals, records, people, revocations, self._roles_of)
        # Clients keep their ids for good, so those must not depend on the settings.
        self.clients = ClientRegistry(config, Seals(runtime.sealer, "clients"))
        self.grants = Grants(realm, config.max_age)
        self.credentials = CredentialChecker(realm)
        self.own_keys = OwnKeys(realm, audit)
        self.enterprise = EnterpriseGrant(realm, provider) if isinstance(provider, OpenIdProvider) else None

    def _roles_of(self, groups: Iterable[str]) -> tuple[str, ...]:
        roles = self._runtime.config.roles
        return tuple(group for group in dict.fromkeys(groups) if group in roles) or self.config.default_roles

    async def close(self) -> None:
        await self.credentials.close()
        await self.realm.people.close()
        await self.provider.close()

    def _refused(self, refusal: UserRefused) -> None:
        log.info("%s is signed out: %s", refusal.user, refusal)
        self.audit(refusal.user, "signIn/check", str(refusal), "refused")
