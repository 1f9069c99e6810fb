"""The calls that are in flight at one instance."""

from trunkline.core.call import Call, Client
from trunkline.upstream.bridge.attribution import CallState
from trunkline.util import clock


class CallsInFlight:
    """An instance's calls from their arrival to their end. True while there is one."""

    def __init__(self) -> None:
        self.states: dict[Call, CallState] = {}
        self.last_used = clock.now()
        # The client that has made every call so far, if there is such a one.
        self.only_client: Client | None = None
        self.is_unused = True
        self.open_questions = 0
        self._has_written = False

    def __len__(self) -> int:
        return len(self.states)

    def begin(self, call: Call) -> CallState:
        """The call counts as running, until its sender has it wait."""
        if self.open_questions:
            call.record.asked = True
        if self.only_client is None:
            if self.is_unused:
                self.only_client, self.is_unused = call.client.to_remember(), False
        elif self.only_client.identity != call.client.identity:
            self.only_client = None
        state = self.states[call] = CallState(clock.now())
        return state

    def end(self, call: Call) -> None:
        del self.states[call]
        if call.on_sending is not None:
            self._has_written = True
        self.last_used = clock.roughly_now

    def forget_writes(self) -> bool:
        """Tell whether a write has come since this was last asked."""
        has_written, self._has_written = self._has_written, False
        return has_written

    def running(self) -> dict[Call, CallState]:
        return {call: state for call, state in self.states.items() if state.is_running}

    def mark_asked(self) -> None:
        """A question need not name its call, so it may shape the result of any."""
        for call in self.states:
            call.record.asked = True

    def count_question(self, call: Call | None, change: int) -> None:
        self.open_questions += change
        if call and (state := self.states.get(call)):
            state.open_questions += change
            state.active = clock.now()
