"""One user's own account at one server.

The lasting store holds the tokens, and a small record of the connection that is read without the SDK. The
record's id is new with each authorization. It is part of the keys of the user's cached results and lists,
so nothing from an earlier account is served.
"""

import asyncio
import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec

from trunkline.config.launch.prepare import prepare
from trunkline.config.models import Config, OAuthConfig, ServerConfig
from trunkline.core.call import Client
from trunkline.core.store.store import Store, team_key, user_key
from trunkline.upstream.oauth.errors import AccountNeeded, AuthorizationNeeded, OAuthFailure
from trunkline.upstream.oauth.source import TokenSource
from trunkline.upstream.runtime import Runtime
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict

if TYPE_CHECKING:
    from trunkline.upstream.oauth.sdk.client import OAuthClient
    from trunkline.upstream.oauth.sdk.stores import PrefixedStore

CONNECT_PATH = "/connect/"
# The SDK gives each authorization server a path of its own, so that their answers cannot be mixed up.
ACCOUNT_CALLBACK_PATH = "/oauth/{issuer_hash}/callback"
# In a user's part of the store: how the names of all accounts begin, and how that of a connection ends.
ACCOUNTS, CONNECTION_RECORD = "account/", "connection"
_CLIENTS_REMEMBERED = 16


class ConnectionRecord(msgspec.Struct, frozen=True):
    """Says that a user has connected an account."""

    id: str
    # In seconds since the epoch.
    since: float


def accounts_prefix(server: str) -> str:
    """Return how the names begin under which a user's part of the store holds a server's accounts."""
    return f"{ACCOUNTS}{quote(server, safe='')}/"


def account_prefix(config: Config, user: str, server: str, url: str) -> str:
    """Return how the keys of one account begin. A token never follows an entry to another URL."""
    return user_key(
        config, user, f"{accounts_prefix(server)}{hashlib.sha256(url.encode()).hexdigest()[:16]}/"
    )


def account_settings(server: ServerConfig, user: str) -> tuple[str, OAuthConfig]:
    """Return the URL and `oauth` with what their files and secrets hold now. Raises `ConfigError`."""
    launch = prepare(msgspec.structs.replace(server, headers={}), user)
    return launch.url or "", launch.oauth or OAuthConfig()


def issuer_pins(store: Store, config: Config) -> "PrefixedStore":
    """Return where each server's first issuer is remembered, for all users."""
    from trunkline.upstream.oauth.sdk.stores import PrefixedStore

    return PrefixedStore(store, team_key(config, "accounts/"))


class ConnectedAccount(TokenSource):
    """One user's tokens for one server, and the steps of connecting and disconnecting.

    Methods that use the store may raise `StoreUnavailable`, and those that use the SDK `OAuthFailure`.
    """

    def __init__(
        self,
        server: ServerConfig,
        user: str,
        runtime: Runtime,
        on_change: Callable[["ConnectedAccount", bool], None],
    ) -> None:
        """`on_change` is also told whether the connection itself is another. Raises `ConfigError`."""
        super().__init__("")
        self.server, self.user = server.name, user
        self.connection: ConnectionRecord | None = None
        self.is_loaded = False
        # Whether the authorization server has refused the tokens, so that the user has to connect again.
        self.has_expired = False
        self._config = server
        self._oauth = OAuthConfig()
        self._runtime = runtime
        self._on_change = on_change
        self._loading = asyncio.Lock()
        self._changed = asyncio.Event()
        # The legacy clients that were sent to the link, by the id of that elicitation.
        self._prompted: BoundedDict[str, Client] = BoundedDict(_CLIENTS_REMEMBERED)
        self.follow_settings()

    def follow_settings(self) -> None:
        """Raises `ConfigError`."""
        url, oauth = account_settings(self._config, self.user)
        if (url, oauth) != (self.url, self._oauth):
            self._oauth, self._client = oauth, None
        if url != self.url:
            self._prefix = account_prefix(self._runtime.config, self.user, self.server, url)
            self._record_key = self._prefix + CONNECTION_RECORD
            self.url, self.connection = url, None

    @property
    def is_usable(self) -> bool:
        return self.connection is not None and not self.has_expired

    def stamp(self) -> object:
        return self.connection.id if self.connection else None

    @property
    def path(self) -> str:
        return CONNECT_PATH + quote(self.server, safe="")

    @property
    def link_mark(self) -> str:
        """Names the user in a link. It grants nothing: the browser has to be signed in as them."""
        return self._runtime.sealer.seal([], "connect", self.server, self.user)

    @property
    def link(self) -> str:
        return f"{self._runtime.base_url}{self.path}?for={self.link_mark}"

    async def load(self) -> None:
        """Read the connection from the store, where any replica may have changed it."""
        async with self._loading:
            stored = await self._runtime.store.get(self._record_key)
            connection = msgspec.json.decode(stored, type=ConnectionRecord) if stored else None
            if connection == self.connection and self.is_loaded:
                return
            was_loaded, self.is_loaded = self.is_loaded, True
            self.connection, self.has_expired = connection, False
            self._on_change(self, was_loaded)
        self._changed.set()
        self._changed = asyncio.Event()
        while connection and self._prompted:
            id, client = self._prompted.popitem()
            if client.sink:
                client.sink.notify("notifications/elicitation/complete", {"elicitationId": id})

    async def await_change(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with clock.timeout(seconds):
                await self._changed.wait()

    def expect_visit(self, client: Client) -> str:
        """Return an elicitation's id, under which the client will hear that the user has connected."""
        id = secrets.token_hex(12)
        if not client.modern:
            self._prompted[id] = client
        return id

    async def finish(self, callback_url: str, session: str) -> None:
        await (await self.client()).finish(callback_url, session)
        record = ConnectionRecord(secrets.token_hex(8), clock.wall())
        await self._runtime.store.set(self._record_key, msgspec.json.encode(record))
        await self.load()

    async def disconnect(self) -> bool:
        """Delete the account, and tell whether the authorization server has revoked its tokens too."""
        await self._runtime.store.take(self._record_key)
        await self.load()
        client = await self.client()
        await client.drop_challenge()
        return await client.forget()

    async def authorization(self) -> str | None:
        # A request never goes out without a token.
        if self.connection is None:
            raise self._with_remedy(AuthorizationNeeded(""))
        return await super().authorization()

    def note_success(self) -> None:
        self.has_expired = False

    def _new_client(self) -> "OAuthClient":
        from trunkline.upstream.oauth.sdk.client import OAuthClient
        from trunkline.upstream.oauth.sdk.stores import PrefixedStore

        runtime = self._runtime
        return OAuthClient(
            self.url,
            self._oauth,
            PrefixedStore(runtime.store, self._prefix),
            pins=issuer_pins(runtime.store, runtime.config),
            gateway_callback=runtime.base_url + ACCOUNT_CALLBACK_PATH,
            confined=True,
        )

    def _with_remedy(self, need: AuthorizationNeeded) -> OAuthFailure:
        if self.is_usable and not need.for_more_scope:
            self.has_expired = True
            self._on_change(self, False)
        return AccountNeeded(f"its user has to connect their account at {self.path}", need.for_more_scope)
