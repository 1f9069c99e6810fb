"""The methods that only the legacy era has."""

import asyncio

from trunkline.catalog.capabilities import describe_gateway
from trunkline.core.call import Call, Handler
from trunkline.core.caller import SESSION_OMITTED, Caller
from trunkline.front.session import Session
from trunkline.gateway import Gateway
from trunkline.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError, SessionRequired
from trunkline.protocol.params import required_text
from trunkline.protocol.revisions import SEVERITY, TRUNKLINE
from trunkline.protocol.wire import Fields
from trunkline.upstream.backend import McpBackend
from trunkline.upstream.subscriptions import RESOURCES


async def _initialize(gateway: Gateway, session: Session, call: Call) -> Fields:
    revision = session.client.revision
    return {
        "protocolVersion": revision,
        "serverInfo": TRUNKLINE,
        **await describe_gateway(gateway.catalog, call.caller, session.client),
    }


async def _ping(gateway: Gateway, session: Session, call: Call) -> Fields:
    return {}


async def _set_level(gateway: Gateway, session: Session, call: Call) -> Fields:
    level = required_text(call.params, "level")
    if level not in SEVERITY:
        raise RpcError(INVALID_PARAMS, f'"level" must be one of: {", ".join(SEVERITY)}.')
    session.client.log_level = level
    await asyncio.gather(
        *(instance.sender.want_logs(session.client) for instance in gateway.catalog.running_for(call.caller))
    )
    return {}


async def _subscribe(gateway: Gateway, session: Session, call: Call) -> Fields:
    if call.caller.session == SESSION_OMITTED:
        raise SessionRequired
    await gateway.subscriptions.subscribe(
        session.listener, RESOURCES, uri := required_text(call.params, "uri")
    )
    session.subscriptions.add(uri)
    return {}


async def _unsubscribe(gateway: Gateway, session: Session, call: Call) -> Fields:
    gateway.subscriptions.unsubscribe(session.listener, RESOURCES, uri := required_text(call.params, "uri"))
    session.subscriptions.discard(uri)
    return {}


_METHODS = {
    "initialize": _initialize,
    "ping": _ping,
    "logging/setLevel": _set_level,
    "resources/subscribe": _subscribe,
    "resources/unsubscribe": _unsubscribe,
}


def handlers(gateway: Gateway) -> dict[str, Handler]:
    async def handle(call: Call) -> Fields:
        # A session is its client's sink until it ends.
        if not isinstance(session := call.client.sink, Session):
            raise RpcError(INTERNAL_ERROR, "The session has ended.")
        return await _METHODS[call.method](gateway, session, call)

    return dict.fromkeys(_METHODS, handle)


def take_notice(gateway: Gateway, session: Session, caller: Caller, method: str, params: Fields) -> None:
    if method == "notifications/progress":
        for instance in gateway.catalog.running_for(caller):
            instance.inbox.answer_progresses(session.client, params)
    elif method == "notifications/roots/list_changed":
        for instance in gateway.catalog.running_for(caller):
            if instance.inbox.shares_roots:
                instance.outdate_results()
                instance.sender.notify(method, {})
    elif isinstance(backend := gateway.catalog.alone(caller, method), McpBackend):
        # One that Trunkline does not know, which a server gets only if it is running.
        own = backend.pool.running_for(caller)
        if own and own.sender.notify(method, params):
            own.outdate_results()
