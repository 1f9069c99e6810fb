"""The outermost step: counts and audits each call, and puts a failure in the form that its caller reads."""

import asyncio
import logging
from time import monotonic
from typing import Any

from msgspec import Raw

from trunkline.core.call import Call, Handler
from trunkline.core.caller import Caller
from trunkline.observe.audit import Audit
from trunkline.observe.log import Allowance, logger, redact
from trunkline.observe.metrics import Metrics
from trunkline.observe.recent import CallDetails, FinishedCall, RecentCalls, shortened
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import (
    INTERNAL_ERROR,
    LimitReached,
    NotFound,
    Refused,
    RpcError,
    ServerFailure,
    drop_tracebacks,
    failure_text,
)
from trunkline.protocol.methods import MAY_NEED_INPUT, UNMETERED, subject_of
from trunkline.protocol.questions import needs_input
from trunkline.protocol.wire import Fields, encode, readable, value_of

_TRUE = Raw(b"true")
# A method's name is whatever the caller sent.
_LONGEST_METHOD = 200
_LONGEST_CAUSE = 1000
_PAYLOAD_BYTES = 1000
_LOG_LINES_A_SECOND = 10
# A shorter value is no credential, and blanking it would garble the words around it.
_SHORTEST_SECRET = 4
# What a tool says of its failure is a result, which is recorded only where the settings ask for that.
_TOOL_ERROR = "The tool reported an error in its result."
_ASKED = "The call has not finished: its caller was asked a question. An answer gets its own line."
_LARGEST_SEARCHED = 2**14
_UNSEARCHED = "The error is not recorded, since it may quote the call's large arguments."
_INTERNAL = "Internal error in the gateway; its log has the details."


class Observer:
    """Keeps the metrics, the latest calls and the audit trail."""

    def __init__(self, metrics: Metrics) -> None:
        self.audit: Audit | None = None
        self.recent = RecentCalls()
        self._metrics = metrics
        self._log_allowance = Allowance(_LOG_LINES_A_SECOND)

    def observe(self, method: str, forward: Handler) -> Handler:
        if method in UNMETERED:
            return forward
        is_counted, recent, servers = method in MAY_NEED_INPUT, self.recent, self._metrics.servers

        async def handle(call: Call) -> Fields:
            began, record, result = monotonic(), call.record, None
            outcome, cause = "error", _INTERNAL
            record.name = subject_of(method, call.params)
            arguments = call.params.get("arguments") if is_counted else dict(call.params)
            try:
                result = await forward(call)
                if "isError" in result and result["isError"] in (_TRUE, True):
                    outcome, cause = "tool_error", _TOOL_ERROR
                else:
                    outcome, cause = "ok", ""
                return result
            except ServerFailure as failure:
                outcome = "failed"
                cause = told = failure_text(record.server, failure)
                if is_counted and (words := failure.words.rstrip(".")):
                    cause = told.replace(words, _without_arguments(words, arguments))
                drop_tracebacks(failure)
                return _as_reply(call, RpcError(INTERNAL_ERROR, told))
            except Refused as refusal:
                outcome, cause = "refused", refusal.cause
                return _as_reply(call, refusal)
            except RpcError as error:
                outcome, cause = _outcome_of(error), str(error)
                raise
            except asyncio.CancelledError as cancellation:
                outcome, cause = "cancelled", str(cancellation) or "The caller gave up."
                raise
            finally:
                ended = monotonic()
                seconds, details = ended - began, None
                if self.audit or outcome != "ok":
                    details = self._report(call, outcome, cause, seconds, arguments, result)
                if is_counted:
                    servers[record.server].observe(outcome, seconds, ended)
                    recent.add(
                        FinishedCall(
                            ended,
                            seconds,
                            call.caller.user,
                            record.server,
                            method,
                            shortened(record.name),
                            outcome,
                            record.cache_hit,
                            details,
                        )
                    )

        return handle

    def _report(
        self, call: Call, outcome: str, cause: str, seconds: float, arguments: Any, result: Any
    ) -> CallDetails:
        """Write a call's lines in the log and the audit trail."""
        record, caller, method = call.record, call.caller, call.method
        if len(method) > _LONGEST_METHOD:
            method = readable(method, _LONGEST_METHOD)
        if record.server and outcome == "error":
            cause = _without_arguments(cause, arguments if method in MAY_NEED_INPUT else None)
        elif outcome == "ok" and "inputRequests" in result and needs_input(result):
            cause = _ASKED
        details = details_of(caller, cause)
        details.id, details.client = record.id, call.client.name or None
        if cause:
            level = logging.INFO if outcome in ("failed", "error") and record.server else logging.DEBUG
            if logger.isEnabledFor(level) and self._log_allowance.take():
                words = (record.server or "-", record.id, shortened(record.name) or method, details.cause)
                logger.log(level, "%s: call %s to %s: %s", *words, extra={"call_id": record.id})
        if audit := self.audit:
            server, is_hit = record.server or None, record.cache_hit
            audit.record(
                caller.user, method, record.name, server, outcome, seconds, is_hit, arguments, result, details
            )
            if audit.config.arguments and arguments is not None:
                details.arguments = _beginning(arguments)
            if audit.config.results and result is not None:
                details.result = _beginning(result)
        return details

    def tool_changed(self, user: str, server: str, tool: str, summary: str) -> None:
        """Record that a server has changed a tool, which is no call of anyone's."""
        if self.audit:
            self.audit.record(
                user, "tools/changed", tool, server, "ok", 0, False, details=CallDetails(cause=summary)
            )

    def malformed(self, caller: Caller, method: str, params: Fields, error: RpcError) -> None:
        """Record a request that was too malformed to become a call."""
        name, details = subject_of(method, params), details_of(caller, str(error))
        if method in MAY_NEED_INPUT:
            self._metrics.server("").observe("error", 0, now := monotonic())
            short = shortened(name)
            self.recent.add(FinishedCall(now, 0, caller.user, "", method, short, "error", False, details))
        if method not in UNMETERED:
            self.event(caller.user, readable(method, _LONGEST_METHOD), name, "error", details)

    def event(self, user: str, method: str, name: str, outcome: str, details: CallDetails) -> None:
        """Audit something that is no call, such as a refused credential or an admin's action."""
        if self.audit:
            self.audit.record(user, method, name, None, outcome, 0, False, details=details)


def details_of(caller: Caller, cause: str = "") -> CallDetails:
    if cause:
        # A server's words may quote the caller's own credential for it.
        sent = {part for value in caller.headers.values() for part in (value, value.rpartition(" ")[2])}
        secrets = [each for each in sent if len(each) >= _SHORTEST_SECRET]
        cause = readable(cause, _LONGEST_CAUSE + max(map(len, secrets), default=0))
        cause = redact(cause, secrets)[:_LONGEST_CAUSE]
    return CallDetails(cause or None, None, caller.principal.credential or None, None, caller.address or None)


def _without_arguments(cause: str, arguments: Any) -> str:
    """An error often quotes what was wrong, and arguments are recorded only where the settings say so."""
    if arguments is None:
        return cause
    if len(text := encode(arguments)) > _LARGEST_SEARCHED:
        return _UNSEARCHED
    cause, values = readable(cause, _LONGEST_CAUSE + _LARGEST_SEARCHED), [value_of(Raw(text))]
    quotable = set()
    for value in values:
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        elif type(value) in (str, int, float) and len(str(value)) >= _SHORTEST_SECRET:
            quotable.add(readable(str(value)))
    return redact(cause, quotable)


def _outcome_of(error: RpcError) -> str:
    return (
        "refused"
        if isinstance(error, NotFound)
        else "limited"
        if isinstance(error, LimitReached)
        else "error"
    )


def _beginning(payload: Any) -> bytes:
    text = encode(payload)
    return text if len(text) <= _PAYLOAD_BYTES else text[:_PAYLOAD_BYTES] + "…".encode()


def _as_reply(call: Call, error: RpcError) -> Fields:
    """A model gets to read a tool's failure only if it comes as a result."""
    if call.method == "tools/call" and "task" not in call.params:
        return tool_error(str(error))
    raise error from None
