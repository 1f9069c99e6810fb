"""Which backend a server's settings call for. A kind's module loads only when a config uses it."""

from collections.abc import Callable, Iterable
from typing import Any

from trunkline.catalog.catalog import Catalog
from trunkline.config.models import Config, ServerConfig
from trunkline.core.call import Backend, Handler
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
    if callable(provided):
        return provided(config)
    from trunkline.providers.functions import FunctionBackend

    return FunctionBackend(config, provided)


def create_discovery(config: Config, catalog: Catalog, call_tool: Handler) -> dict[str, Backend]:
    """Return the backend whose tools stand in for the list, for each `discovery` that the config uses.

    `call_tool` takes a tool call from its look-up on.
    """
    if config.discoveries == {"list"}:
        return {}
    from trunkline.providers.search.backend import SearchBackend

    return {"search": SearchBackend(catalog, call_tool, config.search_model)}
