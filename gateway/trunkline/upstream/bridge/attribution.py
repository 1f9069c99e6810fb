"""What is known of each call when a server's question or log line has to be matched to one.

A message that names no call can come from anything that may still run there: a call in flight, a call that
was abandoned, or a task. It goes to a client only if all of those are that client's.
"""

from typing import Any

from msgspec import Struct

from trunkline.core.call import Call, Client
from trunkline.protocol.methods import MAY_NEED_INPUT
from trunkline.util import clock

# Most questions come right after the call that causes them has begun, or has had an answer.
_RECENT = 0.1
# The name of a method is the caller's to choose, and is remembered.
_LONGEST_METHOD = 200


class CallState(Struct, gc=False):
    """A call's time at an instance."""

    # When it began, or last asked or was answered.
    active: float
    # False while it waits for the server to start, or for its turn.
    is_running: bool = True
    has_waited_for_turn: bool = False
    open_questions: int = 0
    may_have_asked: bool = False
    # Set when it left a question unanswered for too long, after which it may ask no more.
    has_lost_turn: bool = False
    # The capabilities for want of which one of its questions was refused.
    lacked: dict[str, Any] | None = None

    def start(self, now: float) -> None:
        self.active, self.is_running = now, True


def tool_of(call: Call) -> str:
    """Name the tool or prompt that a call runs, or else its method."""
    return (call.route and call.route.name) or call.method[:_LONGEST_METHOD]


def can_ask(call: Call) -> bool:
    return not call.client.modern or call.method in MAY_NEED_INPUT


def likeliest(calls: dict[Call, CallState], client: Client) -> Call | None:
    """Pick among one client's calls. A wrong pick still reaches the right person, if the call can ask."""
    lately = clock.now() - _RECENT

    def rank(call: Call) -> tuple[bool, bool, bool, float]:
        state = calls[call]
        # A call with an open question may be parked, and its client may never come back for more.
        is_free = not state.open_questions
        # Calls that were sent together ask in their order; otherwise the latest is the likeliest.
        is_next = is_free and state.active > lately
        return can_ask(call), is_free, is_next, -state.active if is_next else state.active

    own = (call for call in calls if call.client.identity == client.identity)
    return max(own, key=rank, default=None)
