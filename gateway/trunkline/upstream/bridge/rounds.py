"""A modern server's rounds for a call that is held open: `input_required` becomes questions to its sink."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from trunkline.core.call import Call, Sink
from trunkline.protocol.downgrade import downgrade_question
from trunkline.protocol.errors import MISSING_CAPABILITY, NotDelivered, RpcError, ServerFailure, Unsuited
from trunkline.protocol.questions import CONTINUATION, check_capability, needs_input, opening_params
from trunkline.protocol.revisions import MODERN, TASKS_EXTENSION
from trunkline.protocol.wire import Fields, fields_of, text_of, value_of

_MOST_ROUNDS = 32
_ONLY_AS_A_TASK = (
    f"it runs this only as a task, for a client of revision {MODERN}."
    ' If it speaks older revisions too, set "protocol": "legacy" for it'
)


class _RisingProgress:
    """Passes a call's progress on across its rounds.

    Each round counts from the start again, but a client must only ever see progress rise.
    """

    def __init__(self, sink: Sink) -> None:
        self.ask = sink.ask
        self._sink = sink
        self._highest = float("-inf")
        self.floor = self._highest

    def next_round(self) -> None:
        self.floor = self._highest

    def notify(self, method: str, params: Fields) -> None:
        if method == "notifications/progress" and isinstance(
            value := value_of(params.get("progress")), int | float
        ):
            if value <= self.floor:
                return
            self._highest = max(self._highest, value)
        self._sink.notify(method, params)


async def in_rounds(
    call: Call, capabilities: dict[str, Any], send: Callable[[Call], Awaitable[Fields]]
) -> Fields:
    """`capabilities` are those of the client that the server may use."""
    progress = _RisingProgress(call.sink) if "progressToken" in call.meta else None
    if progress or not call.params.keys().isdisjoint(CONTINUATION):
        call = call.but(params=opening_params(call.params), sink=progress or call.sink)
    for done in range(_MOST_ROUNDS):
        try:
            result = await send(call)
        except RpcError as error:
            if error.code == MISSING_CAPABILITY and _wants_tasks(error) and not call.client.modern:
                raise Unsuited(_ONLY_AS_A_TASK) from None
            raise
        except NotDelivered as failure:
            if not done:
                raise
            # The earlier rounds have run, so the call must not start over.
            raise ServerFailure(str(failure)) from None
        if text_of(result.get("resultType")) == "task" and not call.client.modern:
            raise Unsuited(_ONLY_AS_A_TASK)
        if not needs_input(result):
            return result
        params = opening_params(call.params)
        if questions := fields_of(result.get("inputRequests")):
            params["inputResponses"] = await _ask_all(call, capabilities, questions)
        else:
            # State without a question means "come back later".
            await asyncio.sleep(min(0.05 * 2**done, 1))
        if "requestState" in result:
            params["requestState"] = result["requestState"]
        if progress:
            progress.next_round()
        call = call.but(params=params)
    raise ServerFailure(f"it still wanted more input after {_MOST_ROUNDS} rounds")


def _wants_tasks(error: RpcError) -> bool:
    required = fields_of(fields_of(error.fields.get("data")).get("requiredCapabilities"))
    return TASKS_EXTENSION in fields_of(required.get("extensions"))


async def _ask_all(call: Call, capabilities: dict[str, Any], questions: Fields) -> Fields:
    asking: list[asyncio.Task[Fields]] = []
    try:
        for method, params in [_prepare(call, capabilities, question) for question in questions.values()]:
            asking.append(asyncio.create_task(call.sink.ask(method, params)))
        return dict(zip(questions, await asyncio.gather(*asking), strict=True))
    except RpcError as error:
        # The modern era has no way to hand a server a refusal, so the call ends here.
        raise ServerFailure(f"it needs an answer that it did not get: {error}") from None
    finally:
        for task in asking:
            task.cancel()


def _prepare(call: Call, capabilities: dict[str, Any], question: Any) -> tuple[str, Fields]:
    fields = fields_of(question)
    method, params = text_of(fields.get("method")) or "", fields_of(fields.get("params"))
    check_capability(capabilities, method, params)
    return method, downgrade_question(method, params, MODERN, call.client.revision)
