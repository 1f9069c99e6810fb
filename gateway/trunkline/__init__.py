"""Trunkline, an MCP gateway. docs/python-api.md describes these names, which load at their first use."""

import importlib
from typing import TYPE_CHECKING, Any

from trunkline.version import __version__ as __version__

if TYPE_CHECKING:
    from trunkline.config.errors import ConfigError as ConfigError
    from trunkline.core.call import Backend as Backend
    from trunkline.core.call import Call as Call
    from trunkline.core.call import Handler as Handler
    from trunkline.core.call import Middleware as Middleware
    from trunkline.core.call import Route as Route
    from trunkline.core.listing import tool_listing as tool_listing
    from trunkline.gateway import Gateway as Gateway
    from trunkline.protocol.errors import Refused as Refused
    from trunkline.protocol.errors import RpcError as RpcError
    from trunkline.protocol.errors import ServerFailure as ServerFailure
    from trunkline.session import ClientSession as ClientSession

_MODULES = {
    "ConfigError": "config.errors",
    **dict.fromkeys(("Backend", "Call", "Handler", "Middleware", "Route"), "core.call"),
    "tool_listing": "core.listing",
    "Gateway": "gateway",
    **dict.fromkeys(("Refused", "RpcError", "ServerFailure"), "protocol.errors"),
    "ClientSession": "session",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'trunkline' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trunkline.{_MODULES[name]}"), name)
