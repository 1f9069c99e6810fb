"""Has the services revoke the tokens of a user who is revoked here.

It works on a copy of the user's accounts, so that the store is rid of them before any service is asked.
"""

import asyncio
from contextlib import suppress
from urllib.parse import unquote

from trunkline.config.errors import ConfigError
from trunkline.config.models import Config, ServerConfig
from trunkline.core.store.store import Store, user_key
from trunkline.upstream.oauth.account import (
    ACCOUNTS,
    CONNECTION_RECORD,
    account_prefix,
    account_settings,
    issuer_pins,
)
from trunkline.upstream.oauth.errors import OAuthFailure
from trunkline.upstream.oauth.source import load_sdk
from trunkline.util import clock

_TIMEOUT_SECONDS = 20


class DeletedAccounts:
    """What the store held of one user's connected accounts."""

    def __init__(self, store: Store, config: Config, user: str) -> None:
        self._store, self._config, self._user = store, config, user
        self._folder = user_key(config, user, ACCOUNTS)
        self._values: dict[str, str] = {}

    async def copy(self) -> None:
        """Raises `StoreUnavailable`."""
        for key in await self._store.keys(self._folder):
            if value := await self._store.get(key):
                self._values[key] = value.decode()

    async def revoke(self) -> list[str]:
        """Return the servers at which tokens may still be good."""
        prefixes = [
            key.removesuffix(CONNECTION_RECORD) for key in self._values if key.endswith(CONNECTION_RECORD)
        ]
        revoked = await asyncio.gather(*map(self._revoke, prefixes))
        return sorted({self._name(each) for each, done in zip(prefixes, revoked, strict=True) if not done})

    def _name(self, prefix: str) -> str:
        return unquote(prefix.removeprefix(self._folder).partition("/")[0])

    async def _revoke(self, prefix: str) -> bool:
        server = self._config.servers.get(self._name(prefix))
        with suppress(ConfigError, OAuthFailure, TimeoutError):
            return server is not None and await self._revoke_at(server, prefix)
        return False

    async def _revoke_at(self, server: ServerConfig, prefix: str) -> bool:
        url, oauth = account_settings(server, self._user)
        if prefix != account_prefix(self._config, self._user, server.name, url):
            return False
        await load_sdk()
        from trunkline.upstream.oauth.sdk.client import OAuthClient
        from trunkline.upstream.oauth.sdk.stores import CopiedStore

        pins = issuer_pins(self._store, self._config)
        client = OAuthClient(url, oauth, CopiedStore(self._values, prefix), pins=pins, confined=True)
        async with clock.timeout(_TIMEOUT_SECONDS):
            return await client.forget()
