"""The methods that only the legacy era has."""

import asyncio

from trunkline.front.session import Session
from trunkline.protocol.call import Call
from trunkline.protocol.errors import INVALID_PARAMS, RpcError
from trunkline.protocol.params import required_text
from trunkline.protocol.revisions import SEVERITY, TRUNKLINE
from trunkline.protocol.wire import Fields
from trunkline.routing.overview import overview
from trunkline.routing.router import Router
from trunkline.routing.viewer import Viewer
from trunkline.upstream.subscriptions import RESOURCES


async def _initialize(router: Router, session: Session, call: Call, viewer: Viewer) -> Fields:
    revision = session.client.revision
    return {
        "protocolVersion": revision,
        "serverInfo": TRUNKLINE,
        **await overview(router.catalog, viewer, revision),
    }


async def _ping(router: Router, session: Session, call: Call, viewer: Viewer) -> Fields:
    return {}


async def _set_level(router: Router, session: Session, call: Call, viewer: Viewer) -> Fields:
    level = required_text(call.params, "level")
    if level not in SEVERITY:
        raise RpcError(INVALID_PARAMS, f'"level" must be one of: {", ".join(SEVERITY)}.')
    session.client.log_level = level
    await asyncio.gather(*(instance.want_logs(session.client) for instance in router.running_for(viewer)))
    return {}


async def _subscribe(router: Router, session: Session, call: Call, viewer: Viewer) -> Fields:
    await router.audience.subscribe(session.listener, RESOURCES, uri := required_text(call.params, "uri"))
    session.subscriptions.add(uri)
    return {}


async def _unsubscribe(router: Router, session: Session, call: Call, viewer: Viewer) -> Fields:
    router.audience.unsubscribe(session.listener, RESOURCES, uri := required_text(call.params, "uri"))
    session.subscriptions.discard(uri)
    return {}


METHODS = {
    "initialize": _initialize,
    "ping": _ping,
    "logging/setLevel": _set_level,
    "resources/subscribe": _subscribe,
    "resources/unsubscribe": _unsubscribe,
}


def take_notice(router: Router, session: Session, viewer: Viewer, method: str, params: Fields) -> None:
    if method == "notifications/progress":
        for instance in router.running_for(viewer):
            instance.inbox.answer_progresses(session.client, params)
    elif method == "notifications/roots/list_changed":
        for instance in router.running_for(viewer):
            if instance.passed_on({"roots": {}}):
                instance.outdate_results()
                instance.notify(method, {})
    else:
        router.pass_on_notice(viewer, method, params)
