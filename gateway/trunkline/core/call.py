"""The one inner form of a request, whatever era and transport it came by."""

from collections.abc import Hashable
from typing import Any, Protocol

from msgspec import Struct, structs

from trunkline.protocol.wire import Fields


class Sink(Protocol):
    """The way back to a client, for everything that is not the reply."""

    def notify(self, method: str, params: Fields) -> None:
        """Send a notification. Never blocks."""

    async def ask(self, method: str, params: Fields) -> Fields:
        """Put a server's question to the client and return the answer, or raise `RpcError`."""


class Client(Struct, eq=False):
    """A legacy session, or the sender of one modern request."""

    user: str
    # Equal for requests that come from one client: a session, or a user and their `clientInfo`.
    identity: Hashable
    revision: str
    modern: bool
    capabilities: dict[str, Any]
    info: Any = None
    log_level: str | None = None
    # Reaches the client outside any call. Modern clients have no such way.
    sink: Sink | None = None


class Call(Struct, eq=False):
    method: str
    # Without `_meta`. Routing puts the server's own names here before the call goes upstream.
    params: Fields
    # `_meta`, without the keys that `client` stands for.
    meta: Fields
    client: Client
    sink: Sink
    # The `Mcp-Param-*` headers that a modern HTTP server is to get.
    mirrored: dict[str, str] = {}
    # Set by the cache, for the audit trail.
    cache_hit: bool = False

    def but(self, **changes: Any) -> "Call":
        return structs.replace(self, **changes)


class CancelReason(str):
    """A client's reason for cancelling, as the message of the task's cancellation."""
