"""A modern client's rounds, and the `requestState` that links them.

A modern server's own state is only sealed. A legacy server asks in the middle of a call, so that call
is parked: it runs on while the client is sent `input_required`, and the next round picks it up again.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from typing import Any

from trunkline.core.call import Call
from trunkline.protocol.downgrade import downgrade_question
from trunkline.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    URL_ELICITATION_REQUIRED,
    LimitReached,
    RpcError,
)
from trunkline.protocol.headers import NAMED_BY
from trunkline.protocol.questions import Lack, check_capability, missing_capability
from trunkline.protocol.revisions import MODERN, NEWEST_LEGACY
from trunkline.protocol.wire import Fields, fields_of, is_object, items_of, text_of
from trunkline.upstream.bridge.rounds import needs_input, opening_params
from trunkline.upstream.runtime import Runtime

Send = Callable[[Call], Awaitable[Fields]]

_ELICIT = "elicitation/create"
# A modern server decides for itself how long its state holds; this only bounds a token's life.
_SERVER_STATE_LIFE = 7 * 86400
# Questions that a server asks at once arrive one by one. This wait puts them in one round.
_TOGETHER = 0.02


class _SuspendedCall:
    """A running call, and the sink of whichever round is its current one."""

    def __init__(self, call: Call, send: Send) -> None:
        self.user = call.client.user
        self.round: Call | None = call
        self.questions: dict[str, tuple[Fields, asyncio.Future[Fields]]] = {}
        self.stirred = asyncio.Event()
        self.expiry: asyncio.TimerHandle | None = None
        self._asked = 0
        self.task = asyncio.ensure_future(send(call.but(sink=self)))
        self.task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Future[Fields]) -> None:
        if not task.cancelled():
            task.exception()
        self.stirred.set()

    def notify(self, method: str, params: Fields) -> None:
        if self.round is None:
            return
        if method != "notifications/progress":
            self.round.sink.notify(method, params)
        elif "progressToken" in self.round.meta:
            self.round.sink.notify(method, {**params, "progressToken": self.round.meta["progressToken"]})

    async def ask(self, method: str, params: Fields) -> Fields:
        self._asked += 1
        key, answer = f"q{self._asked}", asyncio.get_running_loop().create_future()
        self.questions[key] = ({"method": method, "params": params}, answer)
        self.stirred.set()
        try:
            return await answer  # type: ignore[no-any-return]
        finally:
            self.questions.pop(key, None)

    def answer(self, responses: Fields) -> None:
        for key, response in responses.items():
            if key in self.questions and is_object(response):
                answer = self.questions.pop(key)[1]
                if not answer.done():
                    answer.set_result(fields_of(response))

    def drop(self, reason: str | None = None) -> None:
        self.task.cancel(reason)
        for _, answer in self.questions.values():
            if not answer.done():
                answer.set_exception(RpcError(INTERNAL_ERROR, "The client did not answer."))


class SuspendedCalls:
    def __init__(self, server: str, runtime: Runtime, send: Send, on_late_end: Callable[[], None]) -> None:
        """`on_late_end` is called when a call that was parked has ended, however it did."""
        self._server = server
        self._runtime = runtime
        self._send = send
        self._on_late_end = on_late_end
        self._parked: dict[str, _SuspendedCall] = {}

    async def request(self, call: Call, *, may_be_asked: bool) -> Fields:
        """`may_be_asked` says that the server may be a legacy one, and the client can take questions."""
        kind, state = self._unseal(call) if "requestState" in call.params else (None, "")
        if kind == "parked":
            return await self._resume(call, state)
        if kind == "server":
            call = call.but(params={**call.params, "requestState": state})
        elif kind == "visit":
            answers = fields_of(call.params.get("inputResponses")).values()
            if any(text_of(fields_of(answer).get("action")) != "accept" for answer in answers):
                raise RpcError(INTERNAL_ERROR, "The server needs a visit to a web page, which was declined.")
            call = call.but(params=opening_params(call))
        try:
            if may_be_asked:
                return await self._attend(_SuspendedCall(call, self._send), call)
            return self._sealed(call, await self._send(call))
        except RpcError as error:
            if error.code != URL_ELICITATION_REQUIRED:
                raise
            return self._visit(call, error)

    async def _attend(self, parked: _SuspendedCall, call: Call) -> Fields:
        try:
            while not parked.task.done() and not parked.questions:
                parked.stirred.clear()
                await parked.stirred.wait()
                if parked.questions:
                    await asyncio.sleep(_TOGETHER)
        except asyncio.CancelledError as cancellation:
            parked.drop(str(cancellation))
            raise
        finally:
            parked.round = None
        # An open question may belong to another of the client's calls, so it goes out before a result.
        if not parked.questions:
            return self._sealed(call, parked.task.result())
        limits = self._runtime.config.limits
        if sum(other.user == parked.user for other in self._parked.values()) >= limits.calls_per_user:
            parked.drop()
            raise LimitReached(
                f"{limits.calls_per_user} calls wait for an answer already (limits.callsPerUser)."
            )
        if parked.expiry is None:
            parked.task.add_done_callback(lambda _: self._on_late_end())
        # New in each round, so that a round cannot be replayed.
        handle = secrets.token_hex(12)
        self._parked[handle] = parked
        parked.expiry = asyncio.get_running_loop().call_later(limits.parked_for, self._expire, handle)
        questions = {key: question for key, (question, _) in parked.questions.items()}
        return _input_required(questions, self._seal(call, "parked", handle, limits.parked_for))

    async def _resume(self, call: Call, handle: str) -> Fields:
        parked = self._parked.pop(handle, None)
        if parked is None or parked.expiry is None:
            raise RpcError(
                INVALID_PARAMS, "The call of this requestState is over or has expired. Start it again."
            )
        parked.expiry.cancel()
        parked.round = call
        parked.answer(fields_of(call.params.get("inputResponses")))
        return await self._attend(parked, call)

    def _expire(self, handle: str) -> None:
        if parked := self._parked.pop(handle, None):
            parked.drop()

    def _sealed(self, call: Call, result: Fields) -> Fields:
        if "requestState" in result and needs_input(result):
            result["requestState"] = self._seal(
                call, "server", text_of(result["requestState"]), _SERVER_STATE_LIFE
            )
        return result

    def _visit(self, call: Call, error: RpcError) -> Fields:
        """Turn the legacy "visit these pages, then call again" error into a round."""
        questions = {}
        for number, page in enumerate(items_of(fields_of(error.fields.get("data")).get("elicitations")), 1):
            params = downgrade_question(_ELICIT, fields_of(page), NEWEST_LEGACY, MODERN)
            try:
                check_capability(call.client.capabilities, _ELICIT, params)
            except Lack as lack:
                data = fields_of(error.fields["data"])
                raise missing_capability(f"{error} ({lack})", lack.required or {}, data) from None
            questions[f"q{number}"] = {"method": _ELICIT, "params": params}
        if not questions:
            raise RpcError(INTERNAL_ERROR, str(error), error.fields.get("data"))
        return _input_required(questions, self._seal(call, "visit", None, _SERVER_STATE_LIFE))

    def _binding(self, call: Call) -> tuple[Any, ...]:
        target = text_of(call.params.get(NAMED_BY[call.method]))
        return "state", call.client.user, self._server, call.method, target

    def _seal(self, call: Call, kind: str, state: str | None, life: float) -> str:
        return self._runtime.sealer.seal([kind, state, int(time.time() + life) + 1], *self._binding(call))

    def _unseal(self, call: Call) -> tuple[str, Any]:
        contents = self._runtime.sealer.unseal(text_of(call.params["requestState"]), *self._binding(call))
        if contents is None or contents[2] < time.time():
            raise RpcError(
                INVALID_PARAMS, "The requestState is invalid or has expired. Start the call again."
            )
        return contents[0], contents[1]

    def close(self) -> None:
        for handle in list(self._parked):
            self._expire(handle)


def _input_required(questions: Fields, state: str) -> Fields:
    return {"resultType": "input_required", "inputRequests": questions, "requestState": state}
