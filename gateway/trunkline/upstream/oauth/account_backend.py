"""A remote server at which each user has their own account.

Until a user has connected, their list holds only the gateway's `connect` tool, and they have no instance.
Replicas learn of each other's changes from a short list of notices in the store.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from weakref import WeakKeyDictionary

import msgspec

from trunkline.config.errors import ConfigError
from trunkline.config.models import ServerConfig
from trunkline.core.call import Route
from trunkline.core.caller import Caller
from trunkline.core.listing import Items, Listing, ServerInfo
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import team_key
from trunkline.observe.log import logger
from trunkline.protocol.errors import NotDelivered
from trunkline.protocol.names import expose_name
from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import fields_of, freeze, text_of
from trunkline.upstream.backend import McpBackend
from trunkline.upstream.oauth.account import ConnectedAccount, accounts_prefix
from trunkline.upstream.runtime import Runtime
from trunkline.upstream.subscriptions import FAMILIES
from trunkline.util.tasks import alongside

_READ_EVERY = 0.5
# A replica that has missed more notices than this reads all of its users' connections again.
_NOTICES_KEPT = 100
# Each is a random id and a user.
_notices = msgspec.json.Decoder(list[tuple[str, str]])


def _tool(name: str, description: str, *, destructive: bool) -> msgspec.Raw:
    schema, hints = {"type": "object", "properties": {}}, {"destructiveHint": destructive}
    return freeze({"name": name, "description": description, "inputSchema": schema, "annotations": hints})


class AccountBackend(McpBackend):
    """Gives each connected user an instance that sends their own tokens."""

    def __init__(self, config: ServerConfig, runtime: Runtime) -> None:
        self._accounts: dict[str, ConnectedAccount] = {}
        super().__init__(config, runtime, self.with_current_settings)
        name = config.name
        self.connect_tool = _tool(
            "connect",
            f"Connect the user's own {name} account. Gives a link to open; its tools appear then.",
            destructive=False,
        )
        # The second name is for a server that has a tool of the first.
        self._disconnect_tools = [
            _tool(each, f"Disconnect the user's {name} account from this gateway.", destructive=True)
            for each in ("disconnect", "disconnect_from_gateway")
        ]
        self.gateway_tools = (self.connect_tool, *self._disconnect_tools)
        capabilities = {family: {"listChanged": True} for family in FAMILIES}
        self._unconnected = Listing(
            ServerInfo(NEWEST_LEGACY, capabilities), {"tools": Items([self.connect_tool])}
        )
        self._no_tools = Items([])
        self._with_disconnect: WeakKeyDictionary[Items, Items] = WeakKeyDictionary()
        self._last_notice: tuple[str, str] | None = None

    def account_of(self, user: str) -> ConnectedAccount:
        """Raises `NotDelivered` if the server's settings cannot be filled in."""
        if (account := self._accounts.get(user)) is None:
            try:
                account = self._accounts[user] = ConnectedAccount(
                    self.config, user, self._runtime, self._changed
                )
            except ConfigError as error:
                raise NotDelivered(str(error)) from None
        return account

    def with_current_settings(self, user: str) -> ConnectedAccount:
        """Return a user's account for a new instance or authorization."""
        account = self.account_of(user)
        # A file that is being written leaves the old values in force.
        with suppress(ConfigError):
            account.follow_settings()
        return account

    async def loaded(self, user: str) -> ConnectedAccount:
        """Return a user's account as the store has it now, or in an outage as it was last."""
        account = self.account_of(user)
        try:
            await account.load()
        except StoreUnavailable as error:
            if not account.is_loaded:
                logger.warning("%s: cannot read the account of %s: %s", self.name, user, error)
                raise NotDelivered(
                    "the gateway's store of accounts does not answer; try again later"
                ) from None
        return account

    # Connecting

    async def finish_connecting(self, user: str, callback_url: str, session: str) -> None:
        """Raises `NotDelivered` or `StoreUnavailable`, as `disconnect` does."""
        try:
            await (await self.loaded(user)).finish(callback_url, session)
        except NotDelivered:
            self._runtime.events.account_changed(user, self.name, "connect", "refused")
            raise
        await self._publish(user, "connect")

    async def disconnect(self, user: str) -> bool:
        """Tell whether the authorization server has revoked the tokens too."""
        account = await self.loaded(user)
        try:
            return await account.disconnect()
        finally:
            if account.connection is None:
                await self._publish(user, "disconnect")

    def end_user(self, user: str) -> None:
        """Only a revocation deletes the account. A key or a sign-in may just have run out."""
        super().end_user(user)
        self._accounts.pop(user, None)
        self._runtime.events.listing_replaced()

    def _changed(self, account: ConnectedAccount, is_other_connection: bool) -> None:
        user, events = account.user, self._runtime.events
        events.listing_replaced()
        if is_other_connection:
            (self.pool.restart_user if account.connection else self.pool.end_user)(user)
            for family in FAMILIES:
                events.list_changed(self.name, family, lambda caller: caller.user == user, user)

    # Lists

    def listing(self, caller: Caller) -> Listing | None:
        account = self._accounts.get(caller.user)
        # An expired account keeps its list, so that a call can lead to the link.
        return super().listing(caller) if account and account.connection else None

    def with_gateway_tools(self, caller: Caller, own: Listing | None) -> Listing | None:
        account = self._accounts.get(caller.user)
        if account is None or not account.is_loaded:
            return None
        if own is None:
            return None if account.is_usable else self._unconnected
        tools = own.items.get("tools", self._no_tools)
        if (extended := self._with_disconnect.get(tools)) is None:
            is_taken = any(text_of(fields_of(raw).get("name")) == "disconnect" for raw in tools.raws)
            extended = self._with_disconnect[tools] = Items([*tools.raws, self._disconnect_tools[is_taken]])
        return Listing(own.server_info, {**own.items, "tools": extended})

    def expect(self, caller: Caller, kind: str, *, missed: bool = False) -> Awaitable[None] | None:
        account = self._accounts.get(caller.user)
        if account and account.is_usable:
            return super().expect(caller, kind, missed=missed)
        return self._load_and_expect(caller, kind, missed)

    async def _load_and_expect(self, caller: Caller, kind: str, missed: bool) -> None:
        with suppress(NotDelivered):
            if (await self.loaded(caller.user)).connection and (
                wait := super().expect(caller, kind, missed=missed)
            ):
                await wait

    async def await_listing(self, caller: Caller, kind: str) -> None:
        account = await self.loaded(caller.user)
        try:
            if account.is_usable:
                await super().await_listing(caller, kind)
        except NotDelivered:
            if account.is_usable:
                raise

    def unlisted_route(self, caller: Caller, name: str) -> Route | None:
        """Any call leads to the link while there is no account, and `connect` always answers."""
        account = self._accounts.get(caller.user)
        merged = expose_name(self.config.prefix, "connect", self._runtime.config.max_name_length)
        if account and (not account.is_usable or name in (merged, "connect")):
            return Route("tools/call", self, "connect", merged, self.connect_tool, self.connect_tool)
        return None

    # Other replicas

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with super().running(), alongside(self._follow_store):
            yield

    @property
    def _notices_key(self) -> str:
        return team_key(self._runtime.config, f"{accounts_prefix(self.name)}notices")

    async def _publish(self, user: str, action: str) -> None:
        self._runtime.events.account_changed(user, self.name, action, "ok")
        notice = (secrets.token_hex(8), user)
        await self._runtime.store.update(
            self._notices_key,
            lambda stored: msgspec.json.encode([*_notices.decode(stored or b"[]"), notice][-_NOTICES_KEPT:]),
        )

    async def _follow_store(self) -> None:
        while True:
            await asyncio.sleep(_READ_EVERY)
            with suppress(StoreUnavailable):
                if self._accounts:
                    await self._read_notices()

    async def _read_notices(self) -> None:
        notices = _notices.decode(await self._runtime.store.get(self._notices_key) or b"[]")
        if not notices or notices[-1] == self._last_notice:
            return
        users = set(self._accounts)
        if self._last_notice in notices:
            users &= {user for _, user in notices[notices.index(self._last_notice) + 1 :]}
        for user in users:
            if account := self._accounts.get(user):
                await account.load()
        self._last_notice = notices[-1]
