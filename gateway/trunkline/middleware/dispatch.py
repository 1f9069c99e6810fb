"""Tool calls, prompts, resource reads and completions: resolved, authorised, counted and sent."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic

from msgspec import Raw, Struct

from trunkline.access.rates import Rates
from trunkline.cache.cache import Cache
from trunkline.catalog.catalog import Catalog
from trunkline.catalog.lookup import Unavailable, Unknown, failure_text, resolve_missing
from trunkline.catalog.server_catalog import CatalogEntry
from trunkline.catalog.translation import (
    translate_error,
    translate_result,
    translate_task,
    translating_errors,
)
from trunkline.catalog.uris import Uris
from trunkline.core.call import Call
from trunkline.core.caller import Caller
from trunkline.observe.audit import Audit
from trunkline.protocol import headers
from trunkline.protocol.envelope import tool_error
from trunkline.protocol.errors import (
    HEADER_MISMATCH,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    LimitReached,
    RpcError,
    ServerFailure,
    let_go,
)
from trunkline.protocol.params import refuse_lookalikes, required_text
from trunkline.protocol.revisions import UNCACHED
from trunkline.protocol.wire import Fields, fields_of, text_of
from trunkline.providers.search import tools as search
from trunkline.upstream.instance import Instance
from trunkline.upstream.pool import InstancePool
from trunkline.upstream.runtime import Runtime

_TRUE = Raw(b"true")


class _Trace(Struct, gc=False):
    """What is known of a call so far, for its audit line."""

    name: str = ""
    server: InstancePool | None = None


class Dispatch:
    def __init__(self, runtime: Runtime, catalog: Catalog, uris: Uris, cache: Cache, rates: Rates) -> None:
        self.audit: Audit | None = None
        self._runtime = runtime
        self._catalog = catalog
        self._uris = uris
        self._cache = cache
        self._rates = rates
        self._steps: dict[str, Callable[[Call, Caller, _Trace], Awaitable[Fields]]] = {
            "tools/call": self._call_tool,
            "prompts/get": self._get_prompt,
            "resources/read": self._read_resource,
        }

    async def counted(self, call: Call, caller: Caller) -> Fields:
        """Run a call, get or read under the caller's rate, and record how it ended."""
        began, trace, outcome, result = monotonic(), _Trace(), "error", None
        arguments = call.params.get("arguments")
        try:
            trace.name = required_text(call.params, headers.NAMED_BY[call.method])
            if caller.principal.rate is not None:
                await self._rates.admit(caller.principal)
            result = await self._steps[call.method](call, caller, trace)
            outcome = "tool_error" if result.get("isError") in (_TRUE, True) else "ok"
            return result
        except ServerFailure as failure:
            outcome = "failed"
            let_go(failure)
            if isinstance(failure, Unavailable):
                trace.server = failure.server
            text = failure_text(trace.server, failure)
            if call.method == "tools/call" and "task" not in call.params:
                return tool_error(text)
            raise RpcError(INTERNAL_ERROR, text) from None
        except Unknown:
            outcome = "refused"
            raise
        except LimitReached:
            outcome = "limited"
            raise
        except asyncio.CancelledError:
            outcome = "cancelled"
            raise
        finally:
            seconds, server = monotonic() - began, trace.server.name if trace.server else None
            self._runtime.metrics.server(server or "").observe(outcome, seconds)
            if self.audit:
                user, hit = caller.user, call.cache_hit
                self.audit.record(
                    user, call.method, trace.name, server, outcome, seconds, hit, arguments, result
                )

    def turned_away(self, user: str, method: str, params: Fields, outcome: str) -> None:
        """Record a call, get or read that did not get as far as `counted`."""
        if method in self._steps:
            self._runtime.metrics.server("").observe(outcome, 0)
            if self.audit:
                name = text_of(params.get(headers.NAMED_BY[method])) or ""
                self.audit.record(user, method, name, None, outcome, 0, False)

    async def _entry(self, caller: Caller, kind: str, name: str) -> CatalogEntry:
        return self._catalog.table(caller, kind).entries.get(name) or await resolve_missing(
            self._catalog, caller, kind, name
        )

    async def _call_tool(self, call: Call, caller: Caller, trace: _Trace) -> Fields:
        # Only a client that has seen the tool's schema can have repeated its arguments in headers.
        sent_headers = call.client.modern and self._runtime.sole is None
        if self._runtime.config.discovery == "search" and caller.endpoint.server is None:
            if trace.name == search.SEARCH:
                return await search.search_tools(
                    self._catalog, caller, call, self._runtime.config.search_model
                )
            if trace.name == search.CALL:
                trace.name, sent_headers = search.unwrap(call), False
        entry = await self._entry(caller, "tools", trace.name)
        server = trace.server = entry.server
        if entry.mirrors:
            _mirror(call, entry, check=sent_headers)
        instance = server.instance_for(caller)
        if entry.needs_task and call.client.modern and not instance.modern:
            return tool_error(f"{trace.name} only runs as a task, for a client of revision 2025-11-25.")
        call.params["name"] = entry.original
        expose = partial(self._uris.expose, caller, server)
        try:
            try:
                result = await self._cache.call_tool(instance, call, entry.original, entry.read_only)
            except RpcError as error:
                if error.code != HEADER_MISMATCH or not await self._mirror_anew(
                    call, caller, instance, entry
                ):
                    raise
                result = await self._cache.call_tool(instance, call, entry.original, entry.read_only)
        except RpcError as error:
            raise translate_error(error, expose) from None
        result = translate_result(result, instance, call.client, expose)
        if "task" in call.params or "taskId" in result:
            return translate_task(result, instance, call.client, asked_for="task" in call.params)
        return result

    async def _mirror_anew(self, call: Call, caller: Caller, instance: Instance, stale: CatalogEntry) -> bool:
        """The server refused the headers and ran nothing. Tell whether its schema now calls for others."""
        await instance.lists.read("tools", anew=True)
        entry = self._catalog.table(caller, "tools").entries.get(stale.exposed)
        if entry is None or entry.mirrors == stale.mirrors:
            return False
        call.mirrored = headers.mirror(entry.mirrors, call.params.get("arguments"))
        return True

    async def _get_prompt(self, call: Call, caller: Caller, trace: _Trace) -> Fields:
        entry = await self._entry(caller, "prompts", trace.name)
        trace.server, call.params["name"] = entry.server, entry.original
        instance = entry.server.instance_for(caller)
        expose = partial(self._uris.expose, caller, entry.server)
        try:
            return translate_result(await instance.request(call), instance, call.client, expose)
        except RpcError as error:
            raise translate_error(error, expose) from None

    async def _read_resource(self, call: Call, caller: Caller, trace: _Trace) -> Fields:
        found = await self._uris.locate(caller, trace.name)
        trace.server, call.params["uri"] = found.server, found.original
        instance = found.server.instance_for(caller)

        def expose(uri: str) -> str:
            return trace.name if uri == found.original else self._uris.expose(caller, found.server, uri)

        try:
            result = await self._cache.read_resource(instance, call, found.original)
        except RpcError as error:
            raise translate_error(error, expose) from None
        if call.client.modern and "contents" in result:
            result = UNCACHED | result
        return translate_result(result, instance, call.client, expose)

    async def complete(self, call: Call, caller: Caller) -> Fields:
        ref = fields_of(call.params.get("ref"))
        refuse_lookalikes(ref)
        kind = text_of(ref.get("type"))
        if kind == "ref/prompt":
            try:
                entry = await self._entry(caller, "prompts", required_text(ref, "name"))
            except Unavailable as failure:
                raise RpcError(INTERNAL_ERROR, failure_text(None, failure)) from None
            server, ref["name"] = entry.server, entry.original
        elif kind == "ref/resource":
            found = await self._uris.locate(caller, required_text(ref, "uri"))
            server, ref["uri"] = found.server, found.original
        else:
            raise RpcError(INVALID_PARAMS, '"ref" needs a "type" of "ref/prompt" or "ref/resource".')
        call.params["ref"] = ref
        try:
            with translating_errors(server, partial(self._uris.expose, caller, server)):
                return await server.instance_for(caller).request(call)
        except RpcError as error:
            # The gateway declares completions for all of its servers, whether they have them or not.
            if error.code != METHOD_NOT_FOUND:
                raise
            return {"completion": {"values": []}}


def _mirror(call: Call, entry: CatalogEntry, *, check: bool) -> None:
    expected = headers.mirror(entry.mirrors, call.params.get("arguments"))
    if check:
        headers.check_mirrors(entry.mirrors, expected, call.mirrored)
    call.mirrored = {**call.mirrored, **expected}
