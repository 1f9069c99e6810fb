"""Decides which client a server's question or log line is for. It never guesses between clients."""

from typing import Any

from msgspec import Struct

from trunkline.core.call import Call, Client
from trunkline.protocol.methods import MAY_NEED_INPUT
from trunkline.util import clock

# Most questions come right after the call that causes them has begun, or has had an answer.
_RECENT = 0.1


class CallState(Struct, gc=False):
    """A call's time at an instance."""

    # When it began, or last asked or was answered.
    active: float
    open_questions: int = 0
    # The capabilities for want of which one of its questions was refused.
    lacked: dict[str, Any] | None = None


def sole_identity(calls: dict[Call, CallState]) -> bool:
    first = next(iter(calls)).client.identity
    return all(call.client.identity == first for call in calls)


def can_ask(call: Call) -> bool:
    return not call.client.modern or call.method in MAY_NEED_INPUT


def likeliest(calls: dict[Call, CallState], client: Client | None = None) -> Call | None:
    """Pick among one client's calls. A wrong pick still reaches the right person, if the call can ask."""
    lately = clock.now() - _RECENT

    def rank(call: Call) -> tuple[bool, bool, bool, float]:
        state = calls[call]
        # A call with an open question may be parked, and its client may never come back for more.
        is_free = not state.open_questions
        # Calls that were sent together ask in their order; otherwise the latest is the likeliest.
        is_next = is_free and state.active > lately
        return can_ask(call), is_free, is_next, -state.active if is_next else state.active

    own = (call for call in calls if client is None or call.client.identity == client.identity)
    return max(own, key=rank, default=None)
