"""The questions that a modern child has put to modern clients, and whose answers are still to come.

Such a question is a result, so no call is in flight while it is open. But its `requestState` may mean
something only to the process that gave it, which therefore has to run on, and to get the answer.
"""

from trunkline.core.call import Call, Route
from trunkline.protocol.wire import Fields, text_of
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict

_REMEMBERED = 10_000


class OpenRounds:
    """The rounds that wait at one instance. True while there is one."""

    def __init__(self) -> None:
        # The route and target of each call that is to come back, and until when it may.
        self._open: BoundedDict[int, tuple[Route, str, float]] = BoundedDict(_REMEMBERED)
        self._last_deadline = 0.0

    def __bool__(self) -> bool:
        return bool(self._open) and clock.now() < self._last_deadline

    def open(self, call: Call, result: Fields, patience: float) -> None:
        if call.route and (state := text_of(result.get("requestState"))) is not None:
            self._last_deadline = clock.now() + patience
            self._open[_key(call, state)] = call.route, call.target, self._last_deadline

    def close(self, call: Call) -> None:
        if "requestState" in call.params:
            self._open.pop(_key(call, text_of(call.params["requestState"])), None)

    def find(self, call: Call, state: str | None) -> tuple[Route, str] | None:
        """Return the route and target of the call that was given this `requestState` here."""
        found = self._open.get(_key(call, state))
        return found[:2] if found and clock.now() < found[2] else None

    def clear(self) -> None:
        self._open.clear()


def _key(call: Call, state: str | None) -> int:
    # A hash, since a state may be large.
    return hash((call.caller.user, *call.caller.headers.values(), call.method, call.record.name, state))
