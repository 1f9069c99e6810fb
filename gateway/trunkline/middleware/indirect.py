"""The rules for a call that comes through `call_tool`, `call_read_tool` or `run_code`.

The client sees only that outer tool, and the model may have seen only a signature. The rules are applied to
the route, so they hold for the definition that the server has when the call is sent.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from trunkline.catalog.discovery import CALL_READ_TOOL, CALL_TOOL
from trunkline.config.argument_schemas import compile_schema
from trunkline.config.models import Config
from trunkline.core.call import Call, Handler, Route
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import INVALID_PARAMS, Refused, RpcError
from trunkline.protocol.wire import Fields, encode, fields_of, items_of, text_of, value_of

# Larger arguments are not checked against the schema, which is slow work.
_CHECKED_BYTES = 2**15


def check_indirect_call(config: Callable[[], Config], route: Route, forward: Handler) -> Handler:
    if route.method != "tools/call" or route.backend.delegates or config().discoveries == {"list"}:
        return forward
    schema = fields_of(route.raw_definition).get("inputSchema")
    required = [name for each in items_of(fields_of(schema).get("required")) if (name := text_of(each))]

    async def handle(call: Call) -> Fields:
        if not call.via:
            return await forward(call)
        name, arguments = call.record.name, call.params.get("arguments")
        if route.has_client_rule:
            raise Refused(
                f"The client has a rule of its own for {name}, which {call.via} would get around."
                " Call that tool directly, if the client offers it."
            )
        if call.via == CALL_READ_TOOL and not route.read_only:
            raise Refused(f"{name} is not marked read-only. Use {CALL_TOOL} for it.")
        given = fields_of(arguments)
        if missing := [each for each in required if each not in given]:
            return _with_definition(tool_error(f"{name} needs {', '.join(missing)}. It was not run."), route)
        # Many servers take more than their schema says, so any other doubt is left to the server.
        try:
            result = await forward(call)
        except RpcError as error:
            if error.code != INVALID_PARAMS or not await _misfit(schema, arguments):
                raise
            return _with_definition(tool_error(str(error)), route)
        if value_of(result.get("isError")) is True and await _misfit(schema, arguments):
            return _with_definition(result, route)
        return result

    return handle


def _with_definition(result: Fields, route: Route) -> Fields:
    text = f"The arguments do not fit this definition: {encode(route.raw_definition).decode()}"
    return {**result, "content": [*items_of(result.get("content")), {"type": "text", "text": text}]}


async def _misfit(schema: Any, arguments: Any) -> bool:
    if len(encode(arguments)) > _CHECKED_BYTES:
        return False
    return await asyncio.to_thread(_breaks_schema, value_of(schema), value_of(arguments))


def _breaks_schema(schema: Any, arguments: Any) -> bool:
    known = schema.get("properties") if isinstance(schema, dict) else None
    if known and isinstance(known, dict) and isinstance(arguments, dict) and arguments.keys() - known.keys():
        return True
    try:
        return not compile_schema(schema).is_valid(arguments)
    except ValueError:
        # A schema that cannot be read says nothing about the arguments.
        return False
