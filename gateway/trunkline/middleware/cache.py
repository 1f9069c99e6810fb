"""Answers reads from the cache, and has a write drop its server's entries."""

from collections.abc import Awaitable
from functools import partial

from trunkline.cache import policy
from trunkline.cache.cache import Cache
from trunkline.cache.query import Query, is_personal
from trunkline.core.call import Call, Handler, Route
from trunkline.protocol.errors import LimitReached, NotDelivered, Refused, RpcError
from trunkline.protocol.methods import is_vendor_method
from trunkline.protocol.revisions import MODERN
from trunkline.protocol.wire import Fields

# The seconds for which a write is taken to go on after it was cancelled or timed out, and as a task.
_ABANDONED_RUNS, _TASK_RUNS = 300, 3600


def use_cache(cache: Cache, route: Route, forward: Handler) -> Handler:
    if route.backend.delegates:
        return forward
    if route.method == "resources/read":
        return _reading_resource(cache, route, forward)
    if route.method == "tools/call":
        if seconds := policy.tool_seconds(route.config, route.name, route.read_only):
            return _reading_tool(cache, route, forward, seconds)
        return forward if route.read_only else _writing(cache, route, forward)
    is_unknown = is_vendor_method(route.method) and route.method != "skills/get"
    return _writing(cache, route, forward) if is_unknown else forward


def _reading_tool(cache: Cache, route: Route, forward: Handler, seconds: float) -> Handler:
    def handle(call: Call) -> Awaitable[Fields]:
        if is_personal(call):
            return forward(call)
        return cache.read(Query.of_tool(route, forward, call, seconds))

    return handle


def _reading_resource(cache: Cache, route: Route, forward: Handler) -> Handler:
    async def handle(call: Call) -> Fields:
        seconds, listing = (
            policy.resource_seconds(route.config, call.target),
            route.backend.listing(call.caller),
        )
        # Only a modern server gives hints of its own.
        is_legacy = listing is not None and listing.server_info.revision != MODERN
        lacks_lifetime = seconds is None and (is_legacy or not cache.follows_hints(route.server))
        if seconds == 0 or lacks_lifetime or is_personal(call):
            result = await forward(call)
        else:
            result = await cache.read(Query.of_resource(route, forward, call, seconds))
        # A shared cache further on knows nothing of roles, nor of whose instance this is.
        if "cacheScope" in result and cache.has_users:
            result["cacheScope"] = "private"
        return result

    return handle


def _writing(cache: Cache, route: Route, forward: Handler) -> Handler:
    """A write counts when it is sent and again when it ends. One that was never sent drops nothing."""
    server = route.server
    invalidate = partial(cache.invalidate, server)

    async def handle(call: Call) -> Fields:
        call.on_sending, has_run = invalidate, False
        try:
            result = await forward(call)
            has_run = True
            if "task" in result or "taskId" in result:
                cache.expect_late_write(server, _TASK_RUNS)
            return result
        except (NotDelivered, LimitReached, Refused):
            raise
        except RpcError:
            has_run = True
            raise
        finally:
            if has_run or call.record.sent:
                if not has_run:
                    cache.expect_late_write(server, _ABANDONED_RUNS)
                invalidate()
                # The caller's next read may go to another gateway, which must know by then.
                if published := cache.published(server):
                    await published

    return handle
