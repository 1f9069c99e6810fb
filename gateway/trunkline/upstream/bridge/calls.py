"""The calls that are in flight at one instance."""

from time import monotonic

from trunkline.core.call import Call, Client
from trunkline.upstream.bridge.attribution import CallState


class CallsInFlight:
    """An instance's calls from their arrival to their end. True while there is one."""

    def __init__(self) -> None:
        self.states: dict[Call, CallState] = {}
        self.last_used = monotonic()
        self.last_client: Client | None = None
        self.open_questions = 0

    def __len__(self) -> int:
        return len(self.states)

    def begin(self, call: Call) -> CallState:
        call.record.asked |= self.open_questions > 0
        self.last_client = call.client
        state = self.states[call] = CallState(monotonic())
        return state

    def end(self, call: Call) -> None:
        del self.states[call]
        self.last_used = monotonic()

    def count_question(self, call: Call | None, change: int) -> None:
        self.open_questions += change
        if call and (state := self.states.get(call)):
            state.open_questions += change
            state.active = monotonic()
