"""Sends a user who lacks an account, or a scope, to their link, in the best way that their client has."""

from trunkline.core.call import Call, Handler, Route
from trunkline.core.store.database import StoreUnavailable
from trunkline.protocol.errors import (
    URL_ELICITATION_REQUIRED,
    NotDelivered,
    Refused,
    RouteOutdated,
    RpcError,
)
from trunkline.protocol.methods import MAY_NEED_INPUT
from trunkline.protocol.questions import CapabilityMissing, check_capability
from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import Fields
from trunkline.upstream.oauth.account import ConnectedAccount
from trunkline.upstream.oauth.account_backend import AccountBackend
from trunkline.upstream.oauth.errors import AuthorizationNeeded

# A modern client comes back as soon as it has opened the link. Asking again at once would nag the user,
# and clients give up on a request after a minute or less.
_VISIT_SECONDS = 20


def require_account(route: Route, forward: Handler) -> Handler:
    backend = route.backend
    if not isinstance(backend, AccountBackend):
        return forward

    async def connected(call: Call) -> ConnectedAccount:
        account = await backend.loaded(call.caller.user)
        if not account.is_usable and call.record.visited:
            await account.await_change(_VISIT_SECONDS)
        return account

    async def connect(call: Call) -> Fields:
        if not (account := await connected(call)).is_usable:
            raise _prompt(call, account)
        if call.record.name not in (route.merged, route.name):
            raise RouteOutdated
        return _text(f"The {backend.name} account is connected, and its tools are in the list.")

    async def disconnect(call: Call) -> Fields:
        try:
            is_revoked = await backend.disconnect(call.caller.user)
        except StoreUnavailable:
            raise NotDelivered("the gateway's store of accounts does not answer; try again later") from None
        rest = (
            ""
            if is_revoked
            else " To end the gateway's access there too, remove it in that service's settings."
        )
        return _text(f"The {backend.name} account is disconnected.{rest}")

    async def handle(call: Call) -> Fields:
        account = backend.account_of(call.caller.user)
        if not account.is_usable and (account := await connected(call)).connection is None:
            raise _prompt(call, account)
        connection = account.connection
        try:
            result = await forward(call)
        except NotDelivered as failure:
            # A start that failed for the lack of a token comes back as plain words.
            if account.is_usable and not isinstance(failure, AuthorizationNeeded):
                raise
            if call.record.visited and account.is_usable and account.connection is connection:
                await account.await_change(_VISIT_SECONDS)
            if account.is_usable and account.connection is not connection:
                raise RouteOutdated from None
            raise _prompt(call, account) from None
        if account.has_expired and not call.record.cache_hit:
            account.note_success()
        return result

    if route.source in backend.gateway_tools:
        return connect if route.source == backend.connect_tool else disconnect
    return handle


def _prompt(call: Call, account: ConnectedAccount) -> RpcError:
    if account.connection is None:
        message = f"Connect your {account.server} account."
    elif account.has_expired:
        message = f"The connection to your {account.server} account has ended. Connect it again."
    else:
        message = f"This needs more access to your {account.server} account."
    if not _opens_links(call):
        return Refused(f"{message} Ask the user to open this link, and then try again: {account.link}")
    visit = {
        "mode": "url",
        "message": message,
        "url": account.link,
        "elicitationId": account.expect_visit(call.client),
    }
    # Some clients declare more than they do, and show only an error's message.
    return RpcError(URL_ELICITATION_REQUIRED, f"{message} {account.link}", {"elicitations": [visit]})


def _opens_links(call: Call) -> bool:
    try:
        check_capability(call.client.capabilities, "elicitation/create", {"mode": "url"})
    except CapabilityMissing:
        return False
    return call.method in MAY_NEED_INPUT if call.client.modern else call.client.revision == NEWEST_LEGACY


def _text(text: str) -> Fields:
    return {"content": [{"type": "text", "text": text}]}
