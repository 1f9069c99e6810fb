"""Shows admins how a server's tool definitions have changed, and takes their approval."""

from typing import Any

import msgspec

from trunkline.catalog.changes.definitions import ToolChange
from trunkline.catalog.changes.records import approve, changes_of
from trunkline.core.http import HTTPError
from trunkline.front.console.request import ConsoleRequest
from trunkline.front.http.request_audit import RequestAudit
from trunkline.gateway import Gateway
from trunkline.observe.log import visible

_MOST_WAITING, _MOST_PAST = 50, 10


class _Approval(msgspec.Struct):
    """The changes that the page has shown. One that has changed again since has another id."""

    server: str
    ids: list[str]


class ChangedDefinitions:
    """The part of the screen "Servers" that `trunkline approve` is on the command line."""

    def __init__(self, gateway: Gateway, audit: RequestAudit) -> None:
        self._gateway = gateway
        self._audit = audit

    async def of_server(self, request: ConsoleRequest) -> dict[str, Any]:
        gateway = self._gateway
        changes = await changes_of(gateway.runtime.store, gateway.config, request.query.get("name", ""))
        waiting = [change for change in changes if change.withheld]
        past = [change for change in reversed(changes) if not change.withheld]
        return {
            "waiting": list(map(_describe, waiting[:_MOST_WAITING])),
            "past": list(map(_describe, past[:_MOST_PAST])),
            "more": max(0, len(waiting) - _MOST_WAITING),
        }

    async def approve(self, request: ConsoleRequest) -> dict[str, int]:
        wanted, gateway = request.read(_Approval), self._gateway
        with self._audit.action(request.visitor.principal, "server/approve", wanted.server):
            # The audit line names one server, so no other's changes may pass with it.
            own = await changes_of(gateway.runtime.store, gateway.config, wanted.server)
            ids = {change.id for change in own}.intersection(wanted.ids)
            if not (count := await approve(gateway.runtime.store, gateway.config, ids)):
                raise HTTPError(409, "This no longer waits: it was approved, or has changed again.")
        return {"approved": count}


def _describe(change: ToolChange) -> dict[str, Any]:
    return {
        "id": change.id,
        "user": change.user,
        "time": change.time,
        "summary": visible(change.summary),
        "differences": [
            {key: text and visible(text) for key, text in msgspec.structs.asdict(each).items()}
            for each in change.differences
        ],
    }
