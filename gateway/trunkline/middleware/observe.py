"""The outermost step: counts and audits each call, and puts a failure in the form that its caller reads."""

import asyncio
from collections import deque
from time import monotonic

from msgspec import Raw

from trunkline.core.call import Call, Handler
from trunkline.observe.audit import Audit
from trunkline.observe.history import LONGEST_NAME, CallRow
from trunkline.observe.metrics import Metrics
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import (
    INTERNAL_ERROR,
    LimitReached,
    NotFound,
    Refused,
    RpcError,
    ServerFailure,
    failure_text,
    let_go,
)
from trunkline.protocol.methods import MAY_NEED_INPUT, UNMETERED, subject_of
from trunkline.protocol.wire import Fields

_TRUE = Raw(b"true")
# A method's name is whatever the caller sent.
_LONGEST_METHOD = 200


class Observer:
    """Keeps the metrics and the audit trail."""

    def __init__(self, metrics: Metrics) -> None:
        self.audit: Audit | None = None
        # Where `trunkline logs` gets its calls from.
        self.history: deque[CallRow] | None = None
        self._metrics = metrics

    def observe(self, method: str, forward: Handler) -> Handler:
        if method in UNMETERED:
            return forward
        is_counted = method in MAY_NEED_INPUT

        async def handle(call: Call) -> Fields:
            began, record, outcome, result = monotonic(), call.record, "error", None
            record.name = subject_of(method, call.params)
            arguments = call.params.get("arguments") if is_counted else dict(call.params)
            try:
                result = await forward(call)
                outcome = "tool_error" if result.get("isError") in (_TRUE, True) else "ok"
                return result
            except ServerFailure as failure:
                outcome = "failed"
                let_go(failure)
                return _as_reply(call, RpcError(INTERNAL_ERROR, failure_text(record.server, failure)))
            except Refused as refusal:
                outcome = "refused"
                return _as_reply(call, refusal)
            except NotFound:
                outcome = "refused"
                raise
            except LimitReached:
                outcome = "limited"
                raise
            except asyncio.CancelledError:
                outcome = "cancelled"
                raise
            finally:
                seconds = monotonic() - began
                if is_counted:
                    self._metrics.server(record.server).observe(outcome, seconds)
                    if self.history is not None:
                        user, name = call.caller.user, record.name[:LONGEST_NAME]
                        self.history.append(
                            (began, seconds, user, record.server, method, name, outcome, record.cache_hit)
                        )
                if self.audit:
                    self.audit.record(
                        call.caller.user,
                        call.method[:_LONGEST_METHOD],
                        record.name,
                        record.server or None,
                        outcome,
                        seconds,
                        record.cache_hit,
                        arguments,
                        result,
                    )

        return handle

    def malformed(self, user: str, method: str, params: Fields) -> None:
        """Record a request that was too malformed to become a call."""
        if method in MAY_NEED_INPUT:
            self._metrics.server("").observe("error", 0)
        if self.audit and method not in UNMETERED:
            name = subject_of(method, params)
            self.audit.record(user, method[:_LONGEST_METHOD], name, None, "error", 0, False)


def _as_reply(call: Call, error: RpcError) -> Fields:
    """A model gets to read a tool's failure only if it comes as a result."""
    if call.method == "tools/call" and "task" not in call.params:
        return tool_error(str(error))
    raise error from None
