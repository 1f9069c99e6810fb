"""Puts a call in its server's terms, and the result or error in the caller's: names, URIs and revision."""

from collections.abc import Callable
from types import MethodType

from trunkline.catalog.skills import expose_skills
from trunkline.catalog.uris import Uris
from trunkline.core.call import Call, Handler, Route
from trunkline.protocol.downgrade import downgrade_result, may_need_downgrade
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import METHOD_NOT_FOUND, RpcError
from trunkline.protocol.links import rewrite_error, rewrite_result, rewrite_task
from trunkline.protocol.methods import SUBJECT_KEYS
from trunkline.protocol.revisions import MODERN, UNCACHED
from trunkline.protocol.wire import Fields, fields_of, text_of


def translate(uris: Uris, route: Route, forward: Handler) -> Handler:
    backend, method = route.backend, route.method
    if backend.delegates:
        return forward
    if method == "completion/complete":
        forward = _completing(forward)
    elif route.needs_task:
        forward = _refusing_tasks_across_eras(route, forward)
    key = SUBJECT_KEYS.get(method)

    def content(result: Fields, call: Call, expose: Callable[[str], str]) -> Fields:
        rewrite_result(result, expose)
        if may_need_downgrade(result, call.client.revision):
            downgrade_result(result, backend.revision(call.caller), call.client.revision)
        return result

    def resource(result: Fields, call: Call, expose: Callable[[str], str]) -> Fields:
        lacks_hints = call.client.modern and "contents" in result
        return content(UNCACHED | result if lacks_hints else result, call, expose)

    def skills(result: Fields, call: Call, expose: Callable[[str], str]) -> Fields:
        return expose_skills(uris, call, backend, result)

    def task(result: Fields, call: Call, expose: Callable[[str], str]) -> Fields:
        return rewrite_task(result, expose)

    translate_result = {
        **dict.fromkeys(("tools/call", "prompts/get", "tasks/result"), content),
        "resources/read": resource,
        **dict.fromkeys(("skills/get", "resources/directory/read"), skills),
        **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), task),
    }.get(method)

    def exposed(call: Call, uri: str) -> str:
        if method == "resources/read" and uri == call.target:
            return call.record.name
        return uris.expose(call.caller, backend, uri)

    async def handle(call: Call) -> Fields:
        # The cheapest way to bind an argument, for a function that few calls need.
        expose = MethodType(exposed, call)
        if key is not None:
            call.params[key] = call.target
        try:
            result = await forward(call)
        except RpcError as error:
            raise rewrite_error(error, expose) from None
        return translate_result(result, call, expose) if translate_result else result

    return handle


def _completing(forward: Handler) -> Handler:
    async def handle(call: Call) -> Fields:
        ref = fields_of(call.params["ref"])
        call.params["ref"] = {**ref, "name" if text_of(ref["type"]) == "ref/prompt" else "uri": call.target}
        try:
            return await forward(call)
        except RpcError as error:
            # The gateway declares completions for all of its servers, whether they have them or not.
            if error.code != METHOD_NOT_FOUND:
                raise
            return {"completion": {"values": []}}

    return handle


def _refusing_tasks_across_eras(route: Route, forward: Handler) -> Handler:
    async def handle(call: Call) -> Fields:
        if call.client.modern and route.backend.revision(call.caller) != MODERN:
            return tool_error(f"{call.record.name} only runs as a task, for a client of revision 2025-11-25.")
        return await forward(call)

    return handle
