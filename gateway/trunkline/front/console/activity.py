"""The data of the screen "Activity"."""

import time
from collections.abc import Iterable
from itertools import chain, dropwhile, islice, takewhile
from typing import Any

from trunkline.catalog.server_catalog import fold
from trunkline.front.console.request import ConsoleRequest
from trunkline.gateway import Gateway
from trunkline.observe.masking import mask_credentials
from trunkline.observe.recent import FinishedCall

_MOST_SHOWN = 100


class ActivityScreen:
    """Shows an admin everyone's latest calls, and anyone else their own."""

    def __init__(self, gateway: Gateway) -> None:
        self._metrics = gateway.metrics
        self._recent = gateway.observer.recent

    async def calls(self, request: ConsoleRequest) -> dict[str, Any]:
        """Return the calls that match, the newest first. `cursor`, sent back, leaves out those seen."""
        query, principal, run = request.query, request.visitor.principal, str(self._metrics.started)
        seen_run, _, number = query.get("cursor", "").partition("/")
        after = int(number[:20]) if seen_run == run and number.isdecimal() else 0
        outcome = query.get("outcome")
        calls: Iterable[FinishedCall] = takewhile(
            lambda call: call.number > after, self._newest_first(outcome)
        )
        if not principal.admin:
            calls = (call for call in calls if call.user == principal.name)
        if outcome and outcome != "problem":
            calls = (call for call in calls if call.outcome == outcome)
        for key, field in (("user", "user"), ("server", "server"), ("tool", "name")):
            if wanted := query.get(key):
                calls = _matching(calls, field, wanted)
        return {
            "calls": [describe_call(call) for call in islice(calls, _MOST_SHOWN)],
            "cursor": f"{run}/{self._recent.count}",
            "isWhole": not after,
        }

    def _newest_first(self, outcome: str | None) -> Iterable[FinishedCall]:
        calls, failures = self._recent.calls, reversed(self._recent.failures)
        if outcome and outcome != "ok":
            return failures
        return chain(reversed(calls), dropwhile(lambda call: call.number >= calls[0].number, failures))


def _matching(calls: Iterable[FinishedCall], field: str, wanted: str) -> Iterable[FinishedCall]:
    """A text in quotes is the whole name. Any other is a part of it, without regard to case or accents."""
    if len(wanted) > 1 and wanted[0] == wanted[-1] == '"':
        return (call for call in calls if getattr(call, field) == wanted[1:-1])
    part = fold(wanted)
    return (call for call in calls if part in fold(getattr(call, field)))


def describe_call(call: FinishedCall, *, with_payloads: bool = True) -> dict[str, Any]:
    described = {
        "time": time.time() - (time.monotonic() - call.ended),
        "user": call.user,
        "server": call.server,
        "method": call.method,
        "name": mask_credentials(call.name),
        "outcome": call.outcome,
        "seconds": call.seconds,
        "cacheHit": call.cache_hit,
    }
    if details := call.details:
        described |= {
            "cause": details.cause and mask_credentials(details.cause),
            "id": details.id,
            "credential": details.credential,
            "client": details.client,
            "address": details.address,
        }
        for key, payload in (("arguments", details.arguments), ("result", details.result)):
            if payload and with_payloads:
                described[key] = mask_credentials(payload.decode(errors="replace"))
    return described
