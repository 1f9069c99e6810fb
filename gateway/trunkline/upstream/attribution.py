"""Decides which client a server's question or log line is for. It never guesses between clients."""

from dataclasses import dataclass
from time import monotonic

from trunkline.protocol.call import Call, Client

# Most questions come right at the start of the call that causes them.
_RECENT = 1.0


@dataclass(slots=True)
class Stay:
    """A call's time at an instance."""

    began: float
    questions: int = 0


def sole_identity(calls: dict[Call, Stay]) -> bool:
    first = next(iter(calls)).client.identity
    return all(call.client.identity == first for call in calls)


def likeliest(calls: dict[Call, Stay], client: Client | None = None) -> Call | None:
    """Pick among one client's calls. A wrong pick still reaches the right person."""
    own = [call for call in calls if client is None or call.client.identity == client.identity]
    lately = monotonic() - _RECENT
    fresh = (call for call in own if not calls[call].questions and calls[call].began > lately)
    return next(fresh, own[-1] if own else None)
