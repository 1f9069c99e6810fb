"""The data and the actions of the screen "People"."""

import asyncio
import math
import time
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import msgspec

from trunkline.access.authenticator import Authenticator
from trunkline.access.key_admin import add_key, parse_expiry, remove_keys
from trunkline.access.keys import Key, id_of, read_keys
from trunkline.access.revocation import PERSON_RECORD
from trunkline.access.roles import ADMINS_ONLY, is_user_name, principal_of
from trunkline.access.signin.errors import OAuthRefusal
from trunkline.catalog.server_catalog import fold
from trunkline.config.models import AuthConfig
from trunkline.core.http import HTTPError
from trunkline.core.store.store import team_key
from trunkline.front.console.request import ConsoleRequest
from trunkline.front.http.request_audit import RequestAudit
from trunkline.gateway import Gateway
from trunkline.observe.log import logger
from trunkline.protocol.errors import NotDelivered

if TYPE_CHECKING:
    from trunkline.access.signin.service import SignIn
    from trunkline.catalog.accounts import AccountStatus

_MOST_SHOWN = 100


class _UserChoice(msgspec.Struct):
    """The body of an action on one user."""

    user: str


class _KeyChoice(_UserChoice):
    """The body of an action on one key."""

    id: str


class _NewKey(msgspec.Struct):
    """What a key is to be like. A person's own key takes no user and no roles."""

    user: str = ""
    roles: list[str] = []
    name: str = ""
    # As for `key add --expires`. Empty for a key without an end.
    expires: str = ""


class PeopleScreen:
    """Shows an admin everyone and their keys, and anyone else only themselves."""

    def __init__(self, gateway: Gateway, audit: RequestAudit) -> None:
        self._gateway = gateway
        self._audit = audit

    @property
    def _authenticator(self) -> Authenticator:
        if self._gateway.authenticator is None or not self._gateway.runtime.has_users:
            raise HTTPError(404, "This gateway has no `auth`, and so no users.")
        return self._gateway.authenticator

    @property
    def _sign_in(self) -> "SignIn | None":
        return self._authenticator.sign_in

    @property
    def _key_file(self) -> str | None:
        auth = self._gateway.config.auth
        return auth.keys if isinstance(auth, AuthConfig) else None

    async def _file_keys(self) -> list[Key]:
        return await asyncio.to_thread(read_keys, self._key_file) if self._key_file else []

    async def everyone(self, request: ConsoleRequest) -> dict[str, Any]:
        """Return those who have a key, have signed in, or have called lately."""
        keys: dict[str, list[Key]] = {user: [] for user in await self._signed_in()}
        for key in await self._file_keys():
            keys.setdefault(key.user, []).append(key)
        last_call = {call.user: call.ended for call in self._gateway.observer.recent.calls if call.user}
        wanted, offset = fold(request.query.get("q", "")), time.time() - time.monotonic()
        users = sorted((user for user in keys.keys() | last_call.keys() if wanted in fold(user)), key=fold)
        people = [
            await self._summary(user, keys.get(user, []))
            | {"lastCall": last_call[user] + offset if user in last_call else None}
            for user in users[:_MOST_SHOWN]
        ]
        roles = list(self._gateway.config.roles)
        return {"people": people, "found": len(users), "roles": roles, "hasKeyFile": bool(self._key_file)}

    async def _signed_in(self) -> set[str]:
        if self._sign_in is None:
            return set()
        prefix = team_key(self._gateway.config, "user/")
        names = (
            key.removeprefix(prefix).partition("/") for key in await self._gateway.runtime.store.keys(prefix)
        )
        return {unquote(user) for user, _, record in names if record == PERSON_RECORD}

    async def _summary(self, user: str, file_keys: list[Key]) -> dict[str, Any]:
        roles, keys = [role for key in file_keys for role in key.roles], list(map(_describe_key, file_keys))
        person = await self._sign_in.realm.people.find(user) if self._sign_in else None
        if person and self._sign_in:
            roles += self._sign_in.realm.roles_of(person.groups)
            keys += [msgspec.structs.asdict(key) for key in await self._sign_in.own_keys.list(user)]
        principal = principal_of(user, dict.fromkeys(roles), self._gateway.config)
        return {
            "user": user,
            "roles": principal.roles,
            "admin": principal.admin,
            "byProvider": bool(person),
            "keys": keys,
        }

    async def person(self, request: ConsoleRequest) -> dict[str, Any]:
        """Describe the visitor, with the rights that they have come with."""
        principal = request.visitor.principal
        keys = [key for key in await self._file_keys() if key.user == principal.name]
        return await self._summary(principal.name, keys) | {
            "roles": principal.roles,
            "admin": principal.admin,
            "rate": principal.rate,
            "credential": principal.credential,
            "makesOwnKeys": request.visitor.by_provider,
        }

    async def accounts(self, request: ConsoleRequest) -> "list[AccountStatus]":
        """Return the servers at which the visitor has, or can connect, an account of their own."""
        if not self._gateway.config.has_accounts:
            return []
        from trunkline.catalog.accounts import list_accounts

        try:
            return await list_accounts(self._gateway.catalog, request.visitor.principal)
        except NotDelivered as failure:
            logger.warning("The console cannot read the accounts of %s: %s", request.caller.user, failure)
            raise HTTPError(
                503, "Your accounts cannot be read just now; the gateway's log has the cause."
            ) from None

    async def add_key(self, request: ConsoleRequest) -> dict[str, str]:
        wanted = request.read(_NewKey)
        with self._audit.action(request.visitor.principal, "key/add", wanted.user) as action:
            if not wanted.roles:
                raise HTTPError(400, "Choose at least one role.")
            expires, config = parse_expiry(wanted.expires) if wanted.expires else None, self._gateway.config
            secret = await asyncio.to_thread(add_key, config, wanted.user, wanted.roles, wanted.name, expires)
            action.name += f"/{id_of(secret.encode())}"
        return {"secret": secret}

    async def add_own_key(self, request: ConsoleRequest) -> dict[str, str]:
        wanted, user = request.read(_NewKey), request.visitor.principal.name
        # Otherwise a key that has leaked could make others that outlive it.
        if not (request.visitor.by_provider and self._sign_in):
            raise HTTPError(403, "Sign in with your company account to make a key.")
        self._audit.admit_action(request.visitor.principal, "key/add")
        seconds = parse_expiry(wanted.expires).timestamp() - time.time() if wanted.expires else None
        try:
            return {"secret": (await self._sign_in.own_keys.add(user, wanted.name, seconds))[1]}
        except OAuthRefusal as refusal:
            raise HTTPError(400, str(refusal)) from None

    async def revoke_key(self, request: ConsoleRequest) -> dict[str, Any]:
        key, principal = request.read(_KeyChoice), request.visitor.principal
        if key.user != principal.name and not principal.admin:
            self._audit.refused(ADMINS_ONLY, principal.name)
            raise HTTPError(403, ADMINS_ONLY)
        with self._audit.action(principal, "key/revoke", f"{key.user}/{key.id}"):
            if self._sign_in and await self._sign_in.own_keys.revoke(key.user, key.id):
                return {}
            remove = partial(remove_keys, self._gateway.config, key.user, key.id)
            if self._key_file is None or await asyncio.to_thread(remove) == 0:
                raise HTTPError(404, "There is no such key.")
            self._authenticator.recheck()
        return {}

    async def revoke_user(self, request: ConsoleRequest) -> dict[str, Any]:
        user = request.read(_UserChoice).user
        with self._audit.action(request.visitor.principal, "user/revoke", user):
            if not is_user_name(user):
                raise HTTPError(400, "This is no user's name.")
            await self._authenticator.revoke(user)
        return {}


def _describe_key(key: Key) -> dict[str, Any]:
    return {
        "id": key.id,
        "name": key.name,
        "roles": key.roles,
        "created": key.created.timestamp(),
        "expires": None if key.expires == math.inf else key.expires,
        "problem": key.problem,
    }
