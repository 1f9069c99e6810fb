"""OpenTelemetry spans by MCP's semantic conventions: one as a call's server, and one as a server's client.

Arguments, results and error messages stay out of spans, since each may quote what a user wrote.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

from opentelemetry import context
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from trunkline.config.launch.prepare import address_of
from trunkline.core.call import Call, Handler, Route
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

Attributes = dict[str, Any]

_propagator = TraceContextTextMapPropagator()
_CARRIED = _propagator.fields
_TRANSPORTS: dict[str, Attributes] = {
    "": {},
    "stdio": {"network.transport": "pipe"},
    "http": {"network.transport": "tcp", "network.protocol.name": "http"},
}
_NAME_ATTRIBUTES = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
# A text is masked before it is cut, so that no half of a credential is left.
_LONGEST, _LOOKED_AT = 256, 2048
# These blame the request, so the span of whoever answers with one has not failed.
_CALLERS_MISTAKES = (PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND, INVALID_PARAMS, RESOURCE_NOT_FOUND)


def with_server_span(tracer: Tracer, method: str, forward: Handler) -> Handler:
    # An unknown method would give each span a name of the caller's choosing.
    name = method or "_OTHER"

    def describe(span: Span, call: Call) -> Attributes:
        record = call.record
        attributes = _about(call.method, record.name) | _TRANSPORTS[record.transport]
        attributes["mcp.protocol.version"] = call.client.revision
        attributes["trunkline.call_id"] = record.id
        if record.server:
            attributes["trunkline.server"], attributes["trunkline.cache_hit"] = (
                record.server,
                record.cache_hit,
            )
            span.update_name(_name(name, attributes))
        if call.id is not None:
            attributes["jsonrpc.request.id"] = readable(str(call.id), _LONGEST)
        return attributes

    async def handle(call: Call) -> Fields:
        parent = context.get_current()
        if "traceparent" in call.meta:
            carrier = {key: text for key in _CARRIED if (text := text_of(call.meta.get(key)))}
            parent = _propagator.extract(carrier, parent)
        span = tracer.start_span(name, parent, SpanKind.SERVER)
        token = context.attach(set_span_in_context(span, parent))
        try:
            return await _within(span, forward, call, describe, _CALLERS_MISTAKES)
        finally:
            context.detach(token)

    return handle


def with_client_span(tracer: Tracer, route: Route, forward: Handler) -> Handler:
    backend, config = route.backend, route.config
    about = _about(route.method, route.name)
    name = _name(about["mcp.method.name"], about)
    transport = "http" if config.url else "stdio" if config.command else ""
    lasting = {"trunkline.server": backend.name, **_TRANSPORTS[transport]}
    if address := address_of(config):
        lasting["server.address"], lasting["server.port"] = address

    def describe(span: Span, call: Call) -> Attributes:
        attributes = _about(call.method, call.target) | lasting
        attributes["mcp.protocol.version"] = backend.revision(call.caller)
        if call.record.request_id:
            attributes["jsonrpc.request.id"] = str(call.record.request_id)
        return attributes

    def handle(call: Call) -> Awaitable[Fields]:
        span = tracer.start_span(name, kind=SpanKind.CLIENT)
        call.meta = {key: value for key, value in call.meta.items() if key not in _CARRIED}
        _propagator.inject(call.meta, set_span_in_context(span))
        return _within(span, forward, call, describe)

    return handle


async def _within(
    span: Span,
    forward: Handler,
    call: Call,
    describe: Callable[[Span, Call], Attributes],
    harmless_codes: tuple[int, ...] = (),
) -> Fields:
    outcome: Attributes = {}
    try:
        result = await forward(call)
        if "isError" in result and value_of(result["isError"]) is True:
            outcome["error.type"] = "tool_error"
        return result
    except RpcError as refusal:
        outcome["rpc.response.status_code"] = str(refusal.code)
        if refusal.code not in harmless_codes:
            outcome["error.type"] = str(refusal.code)
        raise
    except ServerFailure:
        outcome["error.type"] = "server_failure"
        raise
    except (Exception, asyncio.CancelledError) as other:
        outcome["error.type"] = "cancelled" if isinstance(other, asyncio.CancelledError) else "_OTHER"
        raise
    finally:
        if span.is_recording():
            # Each call to the span takes a lock and checks what it is given, so there is one.
            span.set_attributes(describe(span, call) | outcome)
            if "error.type" in outcome:
                span.set_status(StatusCode.ERROR)
        span.end()


def _about(method: str, subject: str) -> Attributes:
    """Return the attributes of a method and its tool, prompt or resource. They are not to be changed."""
    return _about_short(readable(method, _LOOKED_AT), readable(subject, _LOOKED_AT))


@lru_cache(maxsize=1024)
def _about_short(method: str, subject: str) -> Attributes:
    attributes = {"mcp.method.name": _text(method)}
    if key := _NAME_ATTRIBUTES.get(method):
        attributes[key] = _text(subject)
    elif SUBJECT_KEYS.get(method) == "uri":
        attributes["mcp.resource.uri"] = _text(subject)
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    return attributes


def _name(method: str, attributes: Attributes) -> str:
    return f"{method} {attributes[key]}" if (key := _NAME_ATTRIBUTES.get(method)) else method


def _text(text: str) -> str:
    return mask_credentials(text)[:_LONGEST]
