"""Has the person accept a call before it goes on.

The answer is never stored. It reaches the one call that is waiting for it, which for a modern client is a
suspended one whose state holds for one round. That call runs the server's own rounds itself, so they
neither ask again nor leave anything to replay.
"""

import json
from fnmatch import fnmatchcase
from typing import Any

from trunkline.cache.keys import key_of
from trunkline.core.call import Call, Handler, Route
from trunkline.observe.log import visible
from trunkline.protocol.errors import URL_ELICITATION_REQUIRED, NotDelivered, Refused, RouteOutdated, RpcError
from trunkline.protocol.questions import CapabilityMissing, check_capability
from trunkline.protocol.wire import Fields, readable, text_of
from trunkline.util.turns import Turns

_ELICIT = "elicitation/create"
# A longer text is shown by its two ends. A call that is too long even so is one that nobody could judge.
_LONGEST_TEXT, _LONGEST_SHOWN = 10_000, 100_000


def confirm(turns: Turns, route: Route, forward: Handler) -> Handler:
    if route.method != "tools/call" or not _needs_confirming(route):
        return forward
    from trunkline.protocol.arguments import arguments_of, read_large_arguments

    route.may_ask = True

    async def handle(call: Call) -> Fields:
        raw = arguments_of(call.params)
        subject = key_of(route.server, route.source, raw)
        if call.record.confirmed != subject:
            _require_forms(call)
            arguments = await turns.run(read_large_arguments(raw), len(raw))
            await _ask(call, _question(route, arguments))
            call.record.confirmed = subject
            # A person may take minutes, and the other guards have judged the definition as it was before.
            listing = route.backend.listing(call.caller)
            if listing and "tools" in listing.items and route.source not in listing.items["tools"].raws:
                raise RouteOutdated
        try:
            result = await forward(call)
        except BaseException as error:
            if not _has_not_run(error):
                call.record.confirmed = ""
            raise
        call.record.confirmed = ""
        return result

    return handle


def _has_not_run(error: BaseException) -> bool:
    """After these errors the same call comes again, and its answer is still unused."""
    needs_visit = isinstance(error, RpcError) and error.code == URL_ELICITATION_REQUIRED
    return needs_visit or isinstance(error, NotDelivered)


def _needs_confirming(route: Route) -> bool:
    globs = route.config.confirm
    return any(
        not route.read_only and route.definition.get("annotations", {}).get("destructiveHint") is not False
        if glob == "destructive"
        else fnmatchcase(route.name, glob)
        for glob in ([globs] if isinstance(globs, str) else globs)
    )


def _require_forms(call: Call) -> None:
    try:
        check_capability(call.client.capabilities, _ELICIT, {})
    except CapabilityMissing:
        raise Refused(
            f"{call.record.name} needs a person to confirm each call, and this client cannot ask: it does "
            "not support elicitation. Nothing was run. Use a client that does."
        ) from None


async def _ask(call: Call, question: Fields) -> None:
    try:
        answer = await call.sink.ask(_ELICIT, question)
    except RpcError as error:
        raise Refused(
            f"{call.record.name} needs a person to confirm each call, and this client cannot ask: "
            f"{readable(str(error), 300).rstrip('.')}. Nothing was run."
        ) from None
    if text_of(answer.get("action")) != "accept":
        raise Refused(f"The person declined to confirm this call of {call.record.name}. Nothing was run.")


def _question(route: Route, arguments: dict[str, Any]) -> Fields:
    try:
        shown = json.dumps(_abridged(arguments), ensure_ascii=False)
        if len(shown) <= _LONGEST_SHOWN:
            shown = json.dumps(json.loads(shown), indent=2, ensure_ascii=False)
    except RecursionError:
        shown = None
    if shown is None or len(shown) > _LONGEST_SHOWN:
        raise Refused("These arguments are too long to show to the person who must confirm. Split the call.")
    shown = "\n".join(map(visible, shown.split("\n")))
    return {
        "message": f"Run {route.merged} with these arguments?\n\n{shown}",
        "requestedSchema": {"type": "object", "properties": {}},
    }


def _abridged(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _abridged(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_abridged, value))
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        half = _LONGEST_TEXT // 2
        return f"{value[:half]} [{len(value) - _LONGEST_TEXT:,} characters are not shown] {value[-half:]}"
    return value
