"""The seam for a server that is not MCP, and is made to speak it inside the gateway."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Protocol

from trunkline.config.launch.prepare import Launch
from trunkline.config.models import ServerConfig
from trunkline.upstream.connection import Connection, Transport

if TYPE_CHECKING:
    from trunkline.upstream.transports.http.client import HttpClient


class Adapter(Transport, Protocol):
    """Takes the place of an instance's transport, and answers its requests in the legacy era."""

    # What it had to leave out, and why.
    warnings: list[str]


# Gives a client for a URL: with the server's headers and login, or without.
OpenHttp = Callable[[str, bool], "HttpClient"]
OpenAdapter = Callable[[Connection, ServerConfig, Launch, OpenHttp], Awaitable[Adapter]]
