"""Middleware that users write. It sees plain values, and its faults cost only the call that meets them."""

import importlib
import inspect
import os
import sys
from collections.abc import Sequence
from functools import reduce

from msgspec.structs import replace

from trunkline.config.errors import ConfigError
from trunkline.config.models import Config
from trunkline.core.call import Call, Handler, Middleware, Route, Sink
from trunkline.observe.log import logger
from trunkline.protocol.errors import INTERNAL_ERROR, RpcError, ServerFailure
from trunkline.protocol.plain import OpenedFields, close_fields, to_plain
from trunkline.protocol.wire import Fields


def load_plugins(config: Config) -> list[Middleware]:
    """Import the config's plug-ins. One that cannot load raises `ConfigError`, since it may be a guard."""
    if config.plugins and config.path and (folder := os.path.dirname(config.path)) not in sys.path:
        # Last, so that a file beside the config cannot stand in for a module that the gateway needs.
        sys.path.append(folder)
    return [_load(reference) for reference in config.plugins]


def _load(reference: str) -> Middleware:
    module, _, name = reference.partition(":")
    if not module or not name:
        raise ConfigError(f'plugins: "{reference}" names no function. Write it as in "policies:no_fridays".')
    try:
        importlib.invalidate_caches()
        plugin: Middleware = reduce(getattr, name.split("."), importlib.import_module(module))  # type: ignore[assignment]
    except (Exception, SystemExit) as error:
        raise ConfigError(
            f'plugins: cannot load "{reference}": {type(error).__name__}: {error}.'
            " Put its module beside the config or install it, and correct any error in it."
        ) from None
    return checked_plugin(plugin, f'plugins: "{reference}"')


def checked_plugin(plugin: Middleware, where: str) -> Middleware:
    """Refuse at the start what would fail every call."""
    if not callable(plugin):
        raise ConfigError(f"{where} is no function. Name one that takes (route, forward).")
    if inspect.iscoroutinefunction(plugin):
        raise ConfigError(f"{where} is async. Make it a plain `def` that returns an async handler.")
    return plugin


def run_plugins(plugins: Sequence[Middleware], route: Route, forward: Handler) -> Handler:
    if route.backend.delegates:
        # The calls that it makes pass through the plug-ins themselves.
        return forward
    handler = innermost = _from_plain_values(forward)
    for plugin in reversed(plugins):
        handler = _contained(plugin, route, handler)
    if handler is innermost:
        return forward
    route.may_ask = True

    async def handle(call: Call) -> Fields:
        client = replace(call.client, info=to_plain(call.client.info))
        params, meta = OpenedFields(call.params), OpenedFields(call.meta)
        result = await handler(call.but(params=params, meta=meta, client=client, sink=_PlainSink(call)))
        try:
            return close_fields(result)
        except (TypeError, ValueError, RecursionError) as error:
            raise _fault("A plug-in's result", error) from None

    return handle


class _PlainSink:
    """Lets a plug-in notify and ask the client in plain values."""

    def __init__(self, call: Call) -> None:
        self.call = call

    def notify(self, method: str, params: Fields) -> None:
        self.call.sink.notify(method, close_fields(params))

    async def ask(self, method: str, params: Fields) -> Fields:
        return OpenedFields(await self.call.sink.ask(method, close_fields(params)))


class _RelayingSink:
    """Hands what a server sends to a sink that a plug-in has put in place."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink

    def notify(self, method: str, params: Fields) -> None:
        try:
            self._sink.notify(method, OpenedFields(params))
        except Exception as error:
            _fault("A plug-in's sink", error)

    async def ask(self, method: str, params: Fields) -> Fields:
        try:
            return close_fields(await self._sink.ask(method, OpenedFields(params)))
        except RpcError:
            raise
        except Exception as error:
            raise _fault("A plug-in's sink", error) from None


def _from_plain_values(forward: Handler) -> Handler:
    async def handle(call: Call) -> Fields:
        relayed = call.but(params=close_fields(call.params), meta=close_fields(call.meta))
        if isinstance(call.sink, _PlainSink):
            relayed.client, relayed.sink = call.sink.call.client, call.sink.call.sink
        else:
            relayed.sink = _RelayingSink(call.sink)
        try:
            return OpenedFields(await forward(relayed))
        except RpcError as error:
            # A copy, since callers who shared one request also share its error.
            raise error.but(**to_plain(error.fields)) from None

    return handle


def _contained(plugin: Middleware, route: Route, forward: Handler) -> Handler:
    name = f'The plug-in "{getattr(plugin, "__name__", type(plugin).__name__)}"'
    try:
        if not callable(handler := plugin(route, forward)):
            raise TypeError(f"it returned {type(handler).__name__}. Return its handler, or `forward`")
    except (Exception, SystemExit) as error:
        raise _fault(name, error) from None
    if handler is forward:
        return forward

    async def handle(call: Call) -> Fields:
        try:
            result = await handler(call)
            if not isinstance(result, dict):
                raise TypeError(f"its handler returned {type(result).__name__}, where a result is a dict")
        except (RpcError, ServerFailure):
            raise
        except (Exception, SystemExit) as error:
            raise _fault(name, error) from None
        return result

    return handle


def _fault(subject: str, error: BaseException) -> RpcError:
    """Log the details, which may hold what the caller must not see."""
    logger.error("%s failed", subject, exc_info=error)
    return RpcError(INTERNAL_ERROR, f"{subject} failed; the gateway's log has the details.")
