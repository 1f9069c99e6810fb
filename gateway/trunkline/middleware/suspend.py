"""Lets anything further down ask a modern client a question in the middle of a call.

A modern client takes no requests. It gets an `input_required` result, and repeats the call with its answers
and a `requestState`. So a call that asks is suspended: it runs on in a task, and the next round picks it up
where it stands, without passing any later step again. A modern server keeps its own state, which is only
sealed here. Either way the state is bound to the user, the name and the arguments.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Raw, Struct

from trunkline.cache.keys import key_of
from trunkline.config.models import Limits
from trunkline.core.call import Call, Handler, Route
from trunkline.core.quotas import Claim, UserQuotas
from trunkline.core.sealing import Sealer
from trunkline.protocol.downgrade import downgrade_question
from trunkline.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    URL_ELICITATION_REQUIRED,
    LimitReached,
    RouteOutdated,
    RpcError,
    ServerFailure,
    drop_tracebacks,
    unreadable_reply,
)
from trunkline.protocol.methods import MAY_NEED_INPUT
from trunkline.protocol.questions import (
    CapabilityMissing,
    can_be_asked,
    check_capability,
    missing_capability,
    needs_input,
    opening_params,
)
from trunkline.protocol.revisions import MODERN, NEWEST_LEGACY
from trunkline.protocol.wire import Fields, encode, fields_of, is_object, items_of, text_of
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict

_ELICIT = "elicitation/create"
# A modern server, or the timer of a suspended call, decides how long state holds. This only bounds a token.
_STATE_LIFE = 7 * 86400
# Questions that a server asks at once arrive one by one. This wait puts them in one round.
_TOGETHER = 0.02
_MOST_VISITS = 10_000


class _SuspendedCall:
    """A running call, and the sink of whichever round is its current one."""

    def __init__(self, call: Call, route: Route, forward: Handler) -> None:
        self.user = call.client.user
        self.route = route
        self.target = call.target
        self.questions: dict[str, tuple[Fields, asyncio.Future[Fields]]] = {}
        # The bytes of the first round's request, which stay in memory until the call ends.
        self._request_size = call.record.size
        # Set between rounds, to count what has been added to `size`. Raises `LimitReached`.
        self.recount: Callable[[], None] | None = None
        self.record = call.record
        self._round: Call | None = call
        self._stirred = asyncio.Event()
        self._asked = 0
        own = call.but(params=dict(call.params), sink=self)
        self._task: asyncio.Future[Fields] = asyncio.create_task(self._run(forward, own))
        self._task.add_done_callback(self._finished)

    @property
    def size(self) -> int:
        """The bytes that it keeps: its request, its questions, and its outcome once it has one."""
        kept = [fields_of(question["params"]) for question, _ in self.questions.values()]
        if self._task.done() and not self._task.cancelled():
            error = self._task.exception()
            kept.append(getattr(error, "fields", {}) if error else self._task.result())
        values = (value for fields in kept for value in fields.values())
        return self._request_size + sum(len(each if type(each) is Raw else encode(each)) for each in values)

    @staticmethod
    async def _run(forward: Handler, call: Call) -> Fields:
        return await forward(call)

    def _finished(self, task: asyncio.Future[Fields]) -> None:
        # A traceback leads back here, and would keep the call's payload until the next collection.
        try:
            if isinstance(error := task.exception(), RpcError | ServerFailure):
                drop_tracebacks(error)
        except asyncio.CancelledError as cancellation:
            drop_tracebacks(cancellation)
        try:
            if self.recount:
                self.recount()
        except LimitReached as limit:
            self._task = task.get_loop().create_future()
            self._task.set_exception(unreadable_reply(limit))
            self._task.exception()
        self._stirred.set()

    def notify(self, method: str, params: Fields) -> None:
        if self._round is None:
            return
        if method != "notifications/progress":
            self._round.sink.notify(method, params)
        elif "progressToken" in self._round.meta:
            self._round.sink.notify(method, {**params, "progressToken": self._round.meta["progressToken"]})

    async def ask(self, method: str, params: Fields) -> Fields:
        self._asked += 1
        self.record.suspended = True
        key = f"q{self._asked}"
        answer: asyncio.Future[Fields] = asyncio.get_running_loop().create_future()
        self.questions[key] = ({"method": method, "params": params}, answer)
        self._stirred.set()
        try:
            if self.recount:
                self.recount()
            return await answer
        finally:
            self.questions.pop(key, None)
            # Its error's traceback leads back here, which would keep the call until the next collection.
            del answer

    def resume(self, call: Call) -> None:
        self._round, call.record.resumed = call, True
        for key, response in fields_of(call.params.get("inputResponses")).items():
            if key in self.questions and is_object(response):
                answer = self.questions.pop(key)[1]
                if not answer.done():
                    answer.set_result(fields_of(response))

    async def end_of_round(self) -> Fields | None:
        """Return the call's result, or None once it has questions for the client."""
        try:
            while not self._task.done() and not self.questions:
                self._stirred.clear()
                await self._stirred.wait()
                if self.questions:
                    await asyncio.sleep(_TOGETHER)
        except asyncio.CancelledError as cancellation:
            self.drop(str(cancellation))
            raise
        finally:
            self._round = None
        # An open question may belong to another of the client's calls, so it goes out before a result.
        return None if self.questions else self._task.result()

    def drop(self, reason: str | None = None) -> None:
        self._task.cancel(reason)
        for _, answer in self.questions.values():
            if not answer.done():
                answer.set_exception(RpcError(INTERNAL_ERROR, "The client did not answer."))


class _StateSeal(Struct, gc=False):
    """Seals and opens the `requestState` of one call."""

    sealer: Sealer
    call: Call
    # As they came, since later steps change them.
    name: str
    arguments: Any

    def _subject(self) -> tuple[str, ...]:
        return "state", self.call.client.user, self.call.method, self.name, key_of(self.arguments)

    def seal(self, kind: str, state: Any, life: float) -> str:
        contents = [kind, state, int(clock.wall() + life) + 1]
        return self.sealer.seal(contents, *self._subject())

    def open(self, token: Any) -> tuple[str, Any]:
        contents = self.sealer.unseal(text_of(token), *self._subject())
        if contents is None or contents[2] < clock.wall():
            raise _invalid_state()
        return contents[0], contents[1]


class SuspendedCalls:
    """The calls that wait for a modern client to come back with an answer."""

    def __init__(self, sealer: Sealer, limits: Callable[[], Limits], quotas: UserQuotas) -> None:
        self._quotas = quotas
        self._sealer = sealer
        self._limits = limits
        # By user, and then by a handle that is new in each round, so that a round cannot be replayed.
        self._waiting: dict[str, dict[str, tuple[_SuspendedCall, clock.Timer, Claim]]] = {}
        # What was confirmed for the calls that wait for a visit to a page, by a handle that holds once.
        self._confirmed: BoundedDict[str, str] = BoundedDict(_MOST_VISITS)

    def suspend(self, route: Route, forward: Handler) -> Handler:
        if route.method not in MAY_NEED_INPUT:
            return forward

        def handle(call: Call) -> Awaitable[Fields]:
            if call.client.modern and not call.record.suspended:
                return self._round(route, forward, call)
            return forward(call)

        return handle

    def _seal_of(self, call: Call) -> _StateSeal:
        return _StateSeal(self._sealer, call, call.record.name, call.params.get("arguments", {}))

    def route_of(self, call: Call) -> Route | None:
        """Return the route of the call that this one resumes, which a reload may have taken away."""
        if not call.client.modern or "requestState" not in call.params:
            return None
        kind, handle = self._seal_of(call).open(call.params["requestState"])
        waiting = self._waiting.get(call.client.user, {}).get(handle) if kind == "suspended" else None
        if waiting is None:
            return None
        route = waiting[0].route
        return route if call.caller.may_use(route.server, waiting[0].target, call.record.name) else None

    def server_state_of(self, call: Call) -> str | None:
        """Return the server's own `requestState`, if that is what the call carries."""
        kind, state = self._seal_of(call).open(call.params["requestState"])
        return state[0] if kind == "server" else None

    async def _round(self, route: Route, forward: Handler, call: Call) -> Fields:
        seal, suspended = self._seal_of(call), None
        if "requestState" in call.params:
            kind, state = seal.open(call.params["requestState"])
            if kind == "suspended":
                suspended = self._take(call.client.user, state)
                suspended.resume(call)
            else:
                if kind == "visit":
                    call.record.confirmed = self._confirmed.pop(state, "")
                call = call.but(params=_continuing_params(call, kind, state))
        try:
            if suspended is None:
                may_ask = route.may_ask or route.backend.may_ask(call.caller)
                if not (may_ask and can_be_asked(call.client.capabilities)):
                    return _sealed(seal, call, await forward(call))
                suspended = _SuspendedCall(call, route, forward)
            result = await suspended.end_of_round()
            return self._wait_for_answers(suspended, seal) if result is None else _sealed(seal, call, result)
        except RpcError as error:
            if error.code != URL_ELICITATION_REQUIRED:
                raise
            questions, handle = _visits(call, error), ""
            if suspended and suspended.record.confirmed:
                self._confirmed[handle := secrets.token_hex(12)] = suspended.record.confirmed
                clock.Timer(self._limits().parked_for, self._confirmed.pop, handle, None)
            return _input_required(questions, seal.seal("visit", handle, _STATE_LIFE))
        except RouteOutdated:
            if suspended:
                call.record.confirmed = suspended.record.confirmed
            raise

    def _wait_for_answers(self, suspended: _SuspendedCall, seal: _StateSeal) -> Fields:
        limits, quota = self._limits(), self._quotas.of(suspended.user)
        handle = secrets.token_hex(12)
        claim = Claim(lambda reason: self._expire(suspended.user, handle))
        try:
            if len(self._waiting.get(suspended.user, ())) >= limits.calls_per_user:
                raise LimitReached(
                    f"{limits.calls_per_user} calls wait for an answer already (limits.callsPerUser)."
                )
            # This round's request still counts, which leaves room for the next one to repeat it.
            quota.reserve(claim, suspended.size)
        except LimitReached:
            suspended.drop()
            raise
        suspended.recount = lambda: quota.reserve(claim, suspended.size)
        timer = clock.Timer(limits.parked_for, self._expire, suspended.user, handle)
        self._waiting.setdefault(suspended.user, {})[handle] = suspended, timer, claim
        questions = {key: question for key, (question, _) in suspended.questions.items()}
        return _input_required(questions, seal.seal("suspended", handle, _STATE_LIFE))

    def _take(self, user: str, handle: str) -> _SuspendedCall:
        waiting = self._waiting.get(user, {})
        if handle not in waiting:
            raise RpcError(
                INVALID_PARAMS, "The call of this requestState is over or has expired. Start it again."
            )
        suspended, timer, claim = waiting.pop(handle)
        timer.cancel()
        suspended.recount = None
        self._quotas.of(user).release(claim)
        if not waiting:
            del self._waiting[user]
        return suspended

    def _expire(self, user: str, handle: str) -> None:
        self._take(user, handle).drop()

    def drop_all(self, user: str | None = None) -> None:
        """Cancel one user's suspended calls, or everyone's."""
        for each in list(self._waiting) if user is None else [user]:
            for handle in list(self._waiting.get(each, ())):
                self._expire(each, handle)


def _origin(call: Call) -> list[str]:
    """A reload may give a name to another server, which must not get the first one's state."""
    return [call.route.server if call.route else "", call.target]


def _continuing_params(call: Call, kind: str, state: Any) -> Fields:
    if kind == "server":
        if state[1:] != _origin(call):
            raise _invalid_state()
        return {**call.params, "requestState": state[0]}
    answers = fields_of(call.params.get("inputResponses")).values()
    if any(text_of(fields_of(answer).get("action")) != "accept" for answer in answers):
        raise RpcError(INTERNAL_ERROR, "The server needs a visit to a web page, which was declined.")
    call.record.visited = True
    return opening_params(call.params)


def _sealed(seal: _StateSeal, call: Call, result: Fields) -> Fields:
    if "requestState" in result and needs_input(result):
        state = [text_of(result["requestState"]), *_origin(call)]
        result["requestState"] = seal.seal("server", state, _STATE_LIFE)
    return result


def _visits(call: Call, error: RpcError) -> Fields:
    """Turn the legacy "visit these pages, then call again" error into questions."""
    questions, data = {}, fields_of(error.fields.get("data"))
    for number, page in enumerate(items_of(data.get("elicitations")), 1):
        params = downgrade_question(_ELICIT, fields_of(page), NEWEST_LEGACY, MODERN)
        try:
            check_capability(call.client.capabilities, _ELICIT, params)
        except CapabilityMissing as lack:
            raise missing_capability(f"{error} ({lack})", lack.required or {}, data) from None
        questions[f"q{number}"] = {"method": _ELICIT, "params": params}
    if not questions:
        raise RpcError(INTERNAL_ERROR, str(error), error.fields.get("data"))
    return questions


def _input_required(questions: Fields, state: str) -> Fields:
    return {"resultType": "input_required", "inputRequests": questions, "requestState": state}


def _invalid_state() -> RpcError:
    return RpcError(
        INVALID_PARAMS,
        "The requestState is invalid, has expired or is for other arguments. Start the call again.",
    )
