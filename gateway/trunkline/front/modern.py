"""What is particular to the modern era: the client in each request, `server/discover`, and listening."""

import asyncio
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import partial

from trunkline.catalog.capabilities import describe_gateway
from trunkline.catalog.subscriptions import MOST_TOPICS, Listener
from trunkline.catalog.tasks import require_extension
from trunkline.core.call import Call, Client, Handler
from trunkline.gateway import Gateway
from trunkline.protocol import envelope, headers, revisions
from trunkline.protocol.errors import INVALID_PARAMS, RESOURCE_NOT_FOUND, UNSUPPORTED_VERSION, RpcError
from trunkline.protocol.revisions import (
    LEGACY,
    MODERN,
    SERVER_INFO,
    SEVERITY,
    SUBSCRIPTION_ID,
    TRUNKLINE,
    UNCACHED,
)
from trunkline.protocol.wire import Fields, fields_of, freeze, is_object, items_of, text_of, value_of
from trunkline.upstream.subscriptions import FAMILIES, RESOURCES, TASKS
from trunkline.util import clock

_SUPPORTED = [MODERN, *LEGACY]
_OWN_META = freeze({SERVER_INFO: TRUNKLINE})
# How long a listen's acknowledgement waits for a server to accept a subscription.
_SUBSCRIBING = 8.0
_TOPICS_A_TURN = 128


def client_of(
    method: str, params: Fields, meta: Fields, user: str, http: Mapping[bytes, bytes] | None
) -> Client:
    """Take the client's description out of `meta`, checking it in the order that the spec's tests expect."""
    version, capabilities = (
        meta.pop(revisions.VERSION, None),
        value_of(meta.pop(revisions.CAPABILITIES, None)),
    )
    if version is None or not isinstance(capabilities, dict):
        raise RpcError(
            INVALID_PARAMS,
            f'Send initialize first, or put "{revisions.VERSION}"'
            f' and "{revisions.CAPABILITIES}" in params._meta.',
        )
    revision = text_of(version)
    if revision is None:
        raise RpcError(INVALID_PARAMS, f'"{revisions.VERSION}" must be a string.')
    if http is not None:
        headers.check_description(http, revision, method, params)
    if revision != MODERN:
        data = {"supported": [MODERN], "requested": revision}
        raise RpcError(
            UNSUPPORTED_VERSION, "Unsupported protocol version. Older ones begin with initialize.", data
        )
    info, level = meta.pop(revisions.CLIENT_INFO, None), None
    if revisions.LOG_LEVEL in meta and (level := text_of(meta.pop(revisions.LOG_LEVEL))) not in SEVERITY:
        raise RpcError(INVALID_PARAMS, f'"{revisions.LOG_LEVEL}" must be one of: {", ".join(SEVERITY)}.')
    # Two programs may share a user and a `clientInfo`, so over HTTP each request stands alone.
    identity: Hashable = "stdio" if http is None else object()
    # A copy, or the client would keep its whole request in memory.
    return Client(user, identity, MODERN, True, capabilities, info and info.copy(), level)


def finish(result: Fields) -> Fields:
    result.setdefault("resultType", "complete")
    result["_meta"] = {**envelope.meta_of(result), SERVER_INFO: TRUNKLINE} if "_meta" in result else _OWN_META
    return result


def finish_error(error: RpcError) -> RpcError:
    return error.but(code=INVALID_PARAMS) if error.code == RESOURCE_NOT_FOUND else error


def handlers(gateway: Gateway, closing: asyncio.Event) -> dict[str, Handler]:
    """`closing` ends the listen requests."""
    return {
        "server/discover": partial(_discover, gateway),
        "subscriptions/listen": partial(_listen, gateway, closing),
    }


async def _discover(gateway: Gateway, call: Call) -> Fields:
    said = await describe_gateway(gateway.catalog, call.caller, call.client)
    return {"supportedVersions": _SUPPORTED, **said, **UNCACHED}


async def _listen(gateway: Gateway, closing: asyncio.Event, call: Call) -> Fields:
    if not is_object(call.params.get("notifications")):
        raise RpcError(INVALID_PARAMS, 'subscriptions/listen needs "notifications", an object.')
    wanted = fields_of(call.params["notifications"])
    if items_of(wanted.get(TASKS)):
        require_extension(call)
    # Nothing may go before the acknowledgement.
    early: list[tuple[str, Fields]] | None = []

    def notify(method: str, params: Fields) -> None:
        if early is None:
            call.sink.notify(
                method, {**params, "_meta": {**envelope.meta_of(params), SUBSCRIPTION_ID: call.id}}
            )
        elif (method, params) not in early:
            early.append((method, params))

    families = tuple(family for family in FAMILIES if value_of(wanted.get(f"{family}ListChanged")) is True)
    listener = Listener(call.caller, notify, families)
    gateway.subscriptions.join(listener)
    try:
        accepted: Fields = {f"{family}ListChanged": True for family in families}
        accepted |= await _subscribe(gateway, listener, wanted)
        waiting, early = early or [], None
        for method, params in [
            ("notifications/subscriptions/acknowledged", {"notifications": accepted}),
            *waiting,
        ]:
            notify(method, params)
        await closing.wait()
        return {"_meta": {SUBSCRIPTION_ID: call.id}}
    finally:
        gateway.subscriptions.leave(listener)


async def _subscribe(gateway: Gateway, listener: Listener, wanted: Fields) -> Fields:
    asked = {
        kind: [name for name in map(text_of, items_of(wanted[kind])[:MOST_TOPICS]) if name is not None]
        for kind in (RESOURCES, TASKS)
        if kind in wanted
    }
    topics = [(kind, name) for kind in asked for name in asked[kind]]
    with suppress(TimeoutError):
        async with clock.timeout(_SUBSCRIBING), asyncio.TaskGroup() as attempts:
            for number, topic in enumerate(topics, 1):
                attempts.create_task(gateway.subscriptions.try_to_subscribe(listener, *topic))
                if number % _TOPICS_A_TURN == 0:
                    await asyncio.sleep(0)
    return {
        kind: [name for name in names if (kind, name) in listener.topics] for kind, names in asked.items()
    }
