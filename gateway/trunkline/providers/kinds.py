"""Which backend a server's settings call for. A kind's module loads only when a config uses it."""

from collections.abc import Callable, Iterable
from inspect import isfunction
from typing import Any

from trunkline.catalog.catalog import Catalog
from trunkline.catalog.discovery import DiscoveryBackend
from trunkline.config.errors import ConfigError
from trunkline.config.models import ServerConfig
from trunkline.core.call import Backend, Handler
from trunkline.upstream.adapter import OpenAdapter
from trunkline.upstream.backend import McpBackend
from trunkline.upstream.runtime import Runtime

# What a program hands to `Gateway(backends=…)`: functions to offer as tools, or a class of backend.
Provided = Iterable[Callable[..., Any]] | Callable[[ServerConfig], Backend]


def create_backend(config: ServerConfig, runtime: Runtime, provided: Provided | None) -> Backend:
    if provided is None and runtime.has_users and config.has_accounts:
        from trunkline.upstream.oauth.account_backend import AccountBackend

        return AccountBackend(config, runtime)
    if provided is None:
        return McpBackend(config, runtime)
    if isfunction(provided):
        raise ConfigError(
            f"backends.{config.name}: is a function. Put it in a list, as in [{provided.__name__}]."
        )
    if callable(provided):
        return provided(config)
    from trunkline.providers.functions import FunctionBackend

    return FunctionBackend(config, provided)


def adapter_for(config: ServerConfig) -> OpenAdapter | None:
    """Return what makes a remote server speak MCP, if it does not by itself."""
    if config.openapi is None:
        return None
    from trunkline.providers.openapi.adapter import OpenApiAdapter

    return OpenApiAdapter.open


def create_discovery(
    runtime: Runtime, catalog: Catalog, call_tool: Handler, handle: Handler
) -> dict[str, DiscoveryBackend]:
    """Return the backend whose tools stand in for the list, for each `discovery` that the config uses.

    `call_tool` takes a tool call from its look-up on, and `handle` from the start of the pipeline.
    """
    config = runtime.config
    if config.discoveries == {"list"}:
        return {}
    from trunkline.providers.search.backend import SearchBackend
    from trunkline.providers.search.finder import ToolFinder

    def backend_for(kind: str) -> DiscoveryBackend:
        old = catalog.discovery.get(kind)
        if isinstance(old, SearchBackend) and old.finder.model_name == config.search_model:
            return old
        finder = ToolFinder(runtime.turns, config.search_model)
        if kind == "search":
            return SearchBackend(catalog, call_tool, finder)
        from trunkline.providers.code.backend import CodeBackend

        return CodeBackend(catalog, call_tool, finder, runtime, handle)

    return {kind: backend_for(kind) for kind in config.discoveries - {"list"}}
