"""A user's connected accounts, as pages and the console show them."""

from typing import Literal

from msgspec import Struct

from trunkline.catalog.catalog import Catalog
from trunkline.core.caller import MERGED, Caller, Principal
from trunkline.upstream.oauth.account_backend import AccountBackend


class AccountStatus(Struct, frozen=True):
    """One server at which a user can have an account."""

    server: str
    state: Literal["connected", "expired", "not connected"]
    # When it was connected, in seconds since the epoch.
    since: float | None
    # The gateway's page on which a signed-in browser connects it.
    path: str


def account_backends(catalog: Catalog, principal: Principal) -> dict[str, AccountBackend]:
    """Return the servers with accounts that a user's roles reach. Each has `disconnect(user)`."""
    visible = catalog.visible(Caller(principal.name, None, {}, principal, MERGED))
    return {backend.name: backend for backend in visible if isinstance(backend, AccountBackend)}


async def account_status(backend: AccountBackend, user: str) -> AccountStatus:
    """Raises `NotDelivered` with the cause."""
    account = await backend.loaded(user)
    if account.connection is None:
        return AccountStatus(backend.name, "not connected", None, account.path)
    return AccountStatus(
        backend.name,
        "expired" if account.has_expired else "connected",
        account.connection.since,
        account.path,
    )


async def list_accounts(catalog: Catalog, principal: Principal) -> list[AccountStatus]:
    """Raises `NotDelivered` with the cause."""
    return [
        await account_status(each, principal.name) for each in account_backends(catalog, principal).values()
    ]
