"""Turns the progress of a program's calls into the progress of `run_code`."""

from trunkline.core.call import Sink
from trunkline.protocol.wire import Fields, readable, text_of, value_of

_LONGEST_MESSAGE = 1000


class ProgramProgress:
    """Counts the calls that have ended, and the share that each running one has reported.

    The sum only rises, as progress must. It has no total, since nobody knows how many calls will follow.
    """

    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self._ended = 0
        self._shares: dict[object, float] = {}
        self._reported = -1.0

    def report(self, call: object, share: float, params: Fields) -> None:
        self._shares[call] = max(share, self._shares.get(call, 0))
        # A call whose total grows is still alive, and a client may time out unless it hears so.
        self._reported = max(self._ended + sum(self._shares.values()), self._reported + 1e-6)
        self.sink.notify("notifications/progress", {**params, "progress": round(self._reported, 7)})

    def end(self, call: object) -> None:
        self._shares.pop(call, None)
        self._ended += 1


class CallSink:
    """Sends the logs and questions of one of a program's calls as they are, and its progress to be summed."""

    def __init__(self, program: ProgramProgress, name: str) -> None:
        self.ask = program.sink.ask
        self._program = program
        self._name = name

    def notify(self, method: str, params: Fields) -> None:
        if method != "notifications/progress":
            self._program.sink.notify(method, params)
            return
        done, total = _amount(params.get("progress")), _amount(params.get("total"))
        said = text_of(params.get("message")) or (f"{done:g} of {total:g}" if total else f"{done:g}")
        message = readable(f"{self._name}: {said}", _LONGEST_MESSAGE)
        share = min(1, done / (total or done + 1))
        self._program.report(self, share, {"progressToken": params.get("progressToken"), "message": message})


def _amount(value: object) -> float:
    number = value_of(value)
    return float(number) if isinstance(number, int | float) and 0 < number < 1e300 else 0
