"""The latest calls, in memory, for the console and for `trunkline logs`.

A call that went well costs one small struct and one append. Readers do all the rest, when they read.
Failures have a ring of their own and are also counted by kind, so that neither traffic nor a flood of one
failure pushes out another.
"""

from collections import deque
from itertools import chain, islice

from msgspec import Struct

from trunkline.observe.masking import mask_credentials
from trunkline.protocol.wire import readable
from trunkline.util.bounded import BoundedDict

_LONGEST_NAME, _SEARCHED = 200, 8192
_KEPT_CALLS, _KEPT_FAILURES, _KEPT_KINDS = 5000, 1000, 500
# Failures are counted over five minutes, in so many steps of so many seconds.
_STEPS, _STEP_SECONDS = 30, 10


def shortened(name: str) -> str:
    """A long name is masked first, since a URI's password is not recognised once its `@` is cut off."""
    return name if len(name) <= _LONGEST_NAME else mask_credentials(readable(name, _SEARCHED))[:_LONGEST_NAME]


class CallDetails(Struct, gc=False):
    """What is worked out only for a call that failed or is audited. None stands for unknown."""

    cause: str | None = None
    id: str | None = None
    credential: str | None = None
    client: str | None = None
    address: str | None = None
    # The beginning of their JSON, if the audit trail records them.
    arguments: bytes | None = None
    result: bytes | None = None


class FinishedCall(Struct, gc=False):
    """One call, read or get."""

    # By the monotonic clock.
    ended: float
    seconds: float
    user: str
    server: str
    method: str
    name: str
    outcome: str
    cache_hit: bool
    details: CallDetails | None
    # Counts from 1 in each run of the gateway.
    number: int = 0


class RepeatedFailure:
    """The calls of one user that ended alike at one server."""

    def __init__(self, first: FinishedCall) -> None:
        self.latest = first
        self._counts: BoundedDict[float, int] = BoundedDict(_STEPS)

    def add(self, call: FinishedCall) -> None:
        self.latest, step = call, call.ended // _STEP_SECONDS
        self._counts[step] = self._counts.get(step, 0) + 1

    def count(self, now: float) -> int:
        """Return how many ended in the last five minutes."""
        return sum(count for step, count in self._counts.items() if now // _STEP_SECONDS - step < _STEPS)


class RecentCalls:
    """The latest calls and failures, in memory. Only the event loop adds to it."""

    def __init__(self) -> None:
        self.count = 0
        self.calls: deque[FinishedCall] = deque(maxlen=_KEPT_CALLS)
        self.failures: deque[FinishedCall] = deque(maxlen=_KEPT_FAILURES)
        self.repeated: BoundedDict[tuple[str, str, str], RepeatedFailure] = BoundedDict(_KEPT_KINDS)

    def add(self, call: FinishedCall) -> None:
        call.number = self.count = self.count + 1
        self.calls.append(call)
        if call.outcome != "ok":
            self.failures.append(call)
            kind = call.user, call.server, call.outcome
            self.repeated[kind] = failure = self.repeated.pop(kind, None) or RepeatedFailure(call)
            failure.add(call)

    def since(self, number: int, most: int) -> list[FinishedCall]:
        """Return the newest calls after that one, the oldest first. Any thread may ask."""
        if number >= self.count:
            return []
        # `list` both begins and ends the iteration, in one step, so the event loop adds no call during it.
        newest = list(islice(chain.from_iterable(map(reversed, [self.calls])), most))
        return [call for call in newest if call.number > number][::-1]
