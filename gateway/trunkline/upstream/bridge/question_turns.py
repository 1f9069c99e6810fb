"""Has the calls of a tool that asks questions take turns, so that it is certain whose each question is.

A server that does not link its questions to calls can be understood only while a single client has work
there. So a call that is expected to ask waits until it is alone, and other clients' calls wait for it: those
that ask until it ends, and the rest briefly. Every wait is bounded. A call that goes ahead without its turn
is still safe, since a question that could be two clients' is refused.

A tool is expected to ask once it has, and also after a refused question that may have been its own, until it
finishes alone without asking. Its very first call gets a short head start, as most questions come at once.

An abandoned call counts as running only for a while, or it would keep others from asking for good. After
that, it still keeps a question from a running call whose tool is less likely to ask than its own.
"""

import asyncio
import math
from collections.abc import Callable, Hashable, MutableMapping
from enum import Enum, auto
from typing import Any

from trunkline.core.call import Call
from trunkline.protocol.questions import can_be_asked
from trunkline.upstream.bridge.attribution import CallState, can_ask, tool_of
from trunkline.upstream.bridge.calls import CallsInFlight
from trunkline.upstream.connection import Connection
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict

# How long an unanswered question, or a call that is slow to end, keeps another client's question waiting.
_PATIENCE = 10.0
# How long a turn holds up a call that is not expected to ask.
_BRIEF = 2.0
# Longer than any one abandoned call is taken to run on, so only a steady series of them lasts this long.
_OUTWAITED = 45.0
# How long an abandoned call may still be the source of a question.
_ABANDONED_MAY_ASK = 600.0
_HEAD_START = 0.6
_RECHECK = 0.1
_TOOLS_REMEMBERED = 10_000
_ABANDONED_REMEMBERED = 1000
_LONGEST_URI = 500


class _Habit(Enum):
    """What a tool has shown of itself so far."""

    QUIET = auto()
    SUSPECTED = auto()
    ASKS = auto()


# Looking a member up in its enum is slow, and every call needs this one.
_QUIET = _Habit.QUIET
_LIKELIHOOD = {_QUIET: 0, None: 1, _Habit.SUSPECTED: 2, _Habit.ASKS: 2}


class QuestionTurns:
    """Decides when each call may go to one instance of a legacy server."""

    _connection: Connection

    def __init__(
        self,
        calls: CallsInFlight,
        withdraw_questions: Callable[[Hashable], None],
        known: MutableMapping[str, Any],
        server: str,
    ) -> None:
        """A server's instances share its tools' habits through `known`, so that a reload forgets none."""
        self._calls = calls
        self._withdraw_questions = withdraw_questions
        self._habits: BoundedDict[str, _Habit] = known.setdefault(server, BoundedDict(_TOOLS_REMEMBERED))
        self._waiting: dict[Call, tuple[CallState, asyncio.Future[None]]] = {}
        self._holders: set[Call] = set()
        # By client and likelihood of asking, when a call was last abandoned before it had asked.
        self._abandoned: BoundedDict[tuple[Hashable, int], float] = BoundedDict(_ABANDONED_REMEMBERED)
        # When a turn last began, asked or ended. Waiters are patient for as long as turns move on.
        self._moved_at = 0.0
        self._withdrawn_at = -math.inf
        self._timer: clock.Timer | None = None
        self._is_due = False

    def is_clear(self, call: Call) -> bool:
        """Tell whether a call may go without `wait`."""
        return not (self._waiting or self._holders) and self._habit_of(call) is _QUIET

    def is_known_to_ask(self, call: Call) -> bool:
        return self._habit_of(call) is _Habit.ASKS

    def suspects_abandoned_call(self, call: Call) -> bool:
        """Tell whether another client's abandoned call is a likelier source of a question than this one."""
        own, since = _LIKELIHOOD[self._habit_of(call)], clock.now() - _ABANDONED_MAY_ASK
        return any(
            likelihood > own and when > since and client != call.client.identity
            for (client, likelihood), when in self._abandoned.items()
        )

    def forget_abandoned_calls(self) -> None:
        self._abandoned.clear()

    async def wait(self, call: Call, state: CallState, connection: Connection) -> None:
        self._connection = connection
        state.active, state.is_running, state.has_waited_for_turn = clock.now(), False, True
        turn = asyncio.get_running_loop().create_future()
        self._waiting[call] = state, turn
        self._review_soon()
        try:
            await turn
        finally:
            self._waiting.pop(call, None)

    def asked(self, call: Call, method: str) -> None:
        """A question came while this call's client was alone."""
        own = self._calls.running()
        # Among a client's several calls, the one that asked is only a guess.
        self.suspect_all()
        # Nor need a question for roots come from a call at all.
        if len(own) == 1 and method != "roots/list":
            self._habits[_subject(call)] = _Habit.ASKS
        self._holders.add(call)
        self._moved_at = clock.now()

    def suspect_all(self) -> None:
        """A question came that any of the running calls may have asked."""
        running = self._calls.running()
        if len(running) > 1 and any(map(self.is_known_to_ask, running)):
            running = {call: state for call, state in running.items() if self._habit_of(call) is None}
        for call, state in running.items():
            state.may_have_asked = True
            if not self.is_known_to_ask(call):
                self._habits[_subject(call)] = _Habit.SUSPECTED

    async def before_answer(self, call: Call) -> None:
        """Let the calls end that went ahead during a question, since its answer may lead to another."""
        self._withdrawn_at = -math.inf
        if state := self._calls.states.get(call):
            state.active = began = clock.now()
            while clock.now() - began < _BRIEF and self._has_other_clients(call):
                await clock.sleep(_RECHECK / 5)

    def ended(self, call: Call, state: CallState, answered: bool) -> None:
        # A call that went without waiting was of a tool known to be quiet, so there is nothing to learn.
        if (
            state.has_waited_for_turn
            and answered
            and not state.may_have_asked
            and self._habit_of(call) in (None, _Habit.SUSPECTED)
        ):
            self._habits.pop(_subject(call), None)
            self._habits[tool_of(call)] = _Habit.QUIET
        if not answered and call.record.sent and not state.may_have_asked:
            self._abandoned[call.client.identity, _LIKELIHOOD[self._habit_of(call)]] = clock.now()
        if call in self._holders:
            self._holders.remove(call)
            self._moved_at = clock.now()
        if self._waiting:
            self._review_soon()

    def _habit_of(self, call: Call) -> _Habit | None:
        return self._habits.get(call.target) or self._habits.get(tool_of(call))

    def _has_other_clients(self, call: Call) -> bool:
        return any(other.client.identity != call.client.identity for other in self._calls.running())

    def _review_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._review)

    def _review(self) -> None:
        """Let go every waiting call that may."""
        self._is_due = False
        if self._timer:
            self._timer.cancel()
        now, running = clock.now(), self._calls.running()
        present = {call.client.identity for call in running}
        lingering = set(self._connection.lingering())
        holding, about_to_ask, starting = set(), set(), set()
        asking: dict[Hashable, float] = {}
        for call, state in running.items():
            client, age = call.client.identity, now - state.active
            if state.open_questions:
                asking[client] = min(age, asking.get(client, age))
            if call in self._holders:
                holding.add(client)
                if age < _BRIEF and not state.open_questions:
                    about_to_ask.add(client)
            elif age < _HEAD_START and self._habit_of(call) is None:
                starting.add(client)

        is_first = True
        for call, (state, turn) in list(self._waiting.items()):
            if turn.done():
                continue
            own, waited = {call.client.identity}, now - state.active
            habit = self._habit_of(call)
            is_askable = can_ask(call) and can_be_asked(call.client.capabilities)
            if is_askable and habit in (_Habit.ASKS, _Habit.SUSPECTED):
                is_overdue = now - max(state.active, self._moved_at) >= _PATIENCE
                is_clear = lingering <= own or now - max(state.active, self._moved_at) >= _OUTWAITED
                if not (asking.keys() <= own and is_clear):
                    if is_first:
                        self._withdraw_overdue(asking, own)
                    is_first = False
                    continue
                if not (is_overdue or (is_first and present <= own)):
                    if is_first and holding <= own and waited < _BRIEF:
                        # Otherwise steady traffic would never leave it alone.
                        about_to_ask |= own
                    is_first = False
                    continue
                self._holders.add(call)
                holding |= own
                about_to_ask |= own
            elif waited < _BRIEF and not about_to_ask <= own:
                continue
            elif is_askable and habit is None:
                if waited < _HEAD_START and not starting <= own:
                    continue
                starting |= own
            present |= own
            state.start(now)
            turn.set_result(None)
            del self._waiting[call]
        self._timer = clock.Timer(_RECHECK, self._review) if self._waiting else None

    def _withdraw_overdue(self, asking: dict[Hashable, float], own: set[Hashable]) -> None:
        # A row of calls that nobody answers must not cost the full patience each.
        now = clock.now()
        patience = _BRIEF if now - self._withdrawn_at < _PATIENCE else _PATIENCE
        for client, age in asking.items():
            if client not in own and age >= patience:
                self._withdrawn_at = now
                self._withdraw_questions(client)


def _subject(call: Call) -> str:
    """One resource that asks should not make every read take turns."""
    return call.target if 0 < len(call.target) <= _LONGEST_URI else tool_of(call)
