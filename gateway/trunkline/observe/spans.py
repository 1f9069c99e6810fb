"""OpenTelemetry spans by MCP's semantic conventions: one as a call's server, and one as a server's client.

Arguments, results and error messages stay out of spans, since each may quote what a user wrote.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from opentelemetry import context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from trunkline.core.call import Backend, Call, Handler
from trunkline.observe.masking import mask_credentials
from trunkline.protocol.errors import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    RESOURCE_NOT_FOUND,
    RpcError,
    ServerFailure,
)
from trunkline.protocol.methods import SUBJECT_KEYS
from trunkline.protocol.wire import Fields, readable, text_of, value_of

_propagator = TraceContextTextMapPropagator()
_NAME_ATTRIBUTES = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
_LONGEST = 256
# These blame the request, so the span of whoever answers with one has not failed.
_CALLERS_MISTAKES = (PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, RESOURCE_NOT_FOUND)


def with_server_span(tracer: Tracer, method: str, forward: Handler) -> Handler:
    def describe(span: Span, call: Call) -> None:
        record = call.record
        _describe(span, call.method, record.name, call.client.revision, is_known=bool(record.server))
        span.set_attribute("trunkline.call_id", record.id)
        if record.server:
            span.set_attributes({"trunkline.server": record.server, "trunkline.cache_hit": record.cache_hit})
        if call.id is not None:
            span.set_attribute("jsonrpc.request.id", readable(str(call.id), _LONGEST))

    async def handle(call: Call) -> Fields:
        carrier = {key: text for key in _propagator.fields if (text := text_of(call.meta.get(key)))}
        parent = _propagator.extract(carrier, context.get_current())
        # An unknown method would give each span a name of the caller's choosing.
        span = tracer.start_span(method or "_OTHER", parent, SpanKind.SERVER)
        token = context.attach(set_span_in_context(span, parent))
        try:
            return await _within(span, forward, call, describe, _CALLERS_MISTAKES)
        finally:
            context.detach(token)

    return handle


def with_client_span(tracer: Tracer, backend: Backend, forward: Handler) -> Handler:
    def describe(span: Span, call: Call) -> None:
        _describe(span, call.method, call.target, backend.revision(call.caller), is_known=True)
        span.set_attribute("trunkline.server", backend.name)
        if backend.config.url or backend.config.command:
            span.set_attribute("network.transport", "tcp" if backend.config.url else "pipe")

    def handle(call: Call) -> Awaitable[Fields]:
        span = tracer.start_span(readable(call.method, _LONGEST), kind=SpanKind.CLIENT)
        call.meta = {key: value for key, value in call.meta.items() if key not in _propagator.fields}
        _propagator.inject(call.meta, set_span_in_context(span))
        return _within(span, forward, call, describe)

    return handle


async def _within(
    span: Span,
    forward: Handler,
    call: Call,
    describe: Callable[[Span, Call], None],
    harmless_codes: tuple[int, ...] = (),
) -> Fields:
    error: dict[str, Any] = {}
    try:
        result = await forward(call)
        if value_of(result.get("isError")) is True:
            error = {"error.type": "tool_error"}
        return result
    except RpcError as refusal:
        span.set_attribute("rpc.response.status_code", str(refusal.code))
        if refusal.code not in harmless_codes:
            error = {"error.type": str(refusal.code)}
        raise
    except ServerFailure:
        error = {"error.type": "server_failure"}
        raise
    except (Exception, asyncio.CancelledError) as other:
        error = {"error.type": "cancelled" if isinstance(other, asyncio.CancelledError) else "_OTHER"}
        raise
    finally:
        if span.is_recording():
            describe(span, call)
            if error:
                span.set_attributes(error)
                span.set_status(StatusCode.ERROR)
        span.end()


def _describe(span: Span, method: str, subject: str, revision: str, *, is_known: bool) -> None:
    method, subject = readable(method, _LONGEST), _text(subject)
    span.set_attributes({"mcp.method.name": _text(method), "mcp.protocol.version": revision})
    if attribute := _NAME_ATTRIBUTES.get(method):
        span.set_attribute(attribute, subject)
        if is_known:
            span.update_name(f"{method} {subject}")
    elif SUBJECT_KEYS.get(method) == "uri":
        span.set_attribute("mcp.resource.uri", subject)
    if method == "tools/call":
        span.set_attribute("gen_ai.operation.name", "execute_tool")


def _text(text: str) -> str:
    return mask_credentials(readable(text, 8 * _LONGEST))[:_LONGEST]
