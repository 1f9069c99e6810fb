"""The methods that only the legacy era has."""

import asyncio

from trunkline.catalog.capabilities import describe_gateway
from trunkline.core.call import Call
from trunkline.core.caller import SESSION_OMITTED, Caller
from trunkline.front.session import Session
from trunkline.gateway import Gateway
from trunkline.protocol.errors import INVALID_PARAMS, RpcError, SessionRequired
from trunkline.protocol.params import required_text
from trunkline.protocol.revisions import SEVERITY, TRUNKLINE
from trunkline.protocol.wire import Fields
from trunkline.upstream.subscriptions import RESOURCES


async def _initialize(gateway: Gateway, session: Session, call: Call, caller: Caller) -> Fields:
    revision = session.client.revision
    return {
        "protocolVersion": revision,
        "serverInfo": TRUNKLINE,
        **await describe_gateway(gateway.catalog, caller, revision),
    }


async def _ping(gateway: Gateway, session: Session, call: Call, caller: Caller) -> Fields:
    return {}


async def _set_level(gateway: Gateway, session: Session, call: Call, caller: Caller) -> Fields:
    level = required_text(call.params, "level")
    if level not in SEVERITY:
        raise RpcError(INVALID_PARAMS, f'"level" must be one of: {", ".join(SEVERITY)}.')
    session.client.log_level = level
    await asyncio.gather(*(instance.want_logs(session.client) for instance in gateway.running_for(caller)))
    return {}


async def _subscribe(gateway: Gateway, session: Session, call: Call, caller: Caller) -> Fields:
    if caller.session == SESSION_OMITTED:
        raise SessionRequired
    await gateway.subscriptions.subscribe(
        session.listener, RESOURCES, uri := required_text(call.params, "uri")
    )
    session.subscriptions.add(uri)
    return {}


async def _unsubscribe(gateway: Gateway, session: Session, call: Call, caller: Caller) -> Fields:
    gateway.subscriptions.unsubscribe(session.listener, RESOURCES, uri := required_text(call.params, "uri"))
    session.subscriptions.discard(uri)
    return {}


METHODS = {
    "initialize": _initialize,
    "ping": _ping,
    "logging/setLevel": _set_level,
    "resources/subscribe": _subscribe,
    "resources/unsubscribe": _unsubscribe,
}


def take_notice(gateway: Gateway, session: Session, caller: Caller, method: str, params: Fields) -> None:
    if method == "notifications/progress":
        for instance in gateway.running_for(caller):
            instance.inbox.answer_progresses(session.client, params)
    elif method == "notifications/roots/list_changed":
        for instance in gateway.running_for(caller):
            if instance.passed_on({"roots": {}}):
                instance.outdate_results()
                instance.notify(method, {})
    else:
        gateway.pass_on_notice(caller, method, params)
