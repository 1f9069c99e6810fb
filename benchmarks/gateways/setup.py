"""What a gateway is asked to be for a row."""

from dataclasses import dataclass
from typing import Literal

Era = Literal["legacy", "modern"]


@dataclass(frozen=True)
class Setup:
    """A path from a client to servers, and the features that are on along it."""

    # With `python`, the callers are in the gateway's own process.
    front: Literal["http", "stdio", "python"] = "http"
    client_era: Era = "legacy"
    # The server's transport: stdio, or HTTP with JSON or streamed replies.
    back: Literal["stdio", "json", "stream"] = "stdio"
    server_era: Era = "legacy"
    servers: int = 1
    tools: int = 5
    progress: bool = False
    # Whether the server is reached over HTTPS.
    tls: bool = False

    lazy: bool = False
    search: bool = False
    code: bool = False
    sandbox: bool = False
    singleton: bool = False
    spans: bool = False
    plugin: bool = False
    # In place of an MCP server: a REST service with an operation for each tool, or a Python function.
    openapi: bool = False
    function: bool = False
    # Names from `GUARDS` in config.py.
    guards: tuple[str, ...] = ()
    # How many patterns to redact, argument rules and denials there are, of each.
    rules: int = 0
    cache: Literal["memory", "redis"] | None = None
    # The first two come with roles, rates and the audit log. The last is sign-in and a connected account.
    auth: Literal["keys", "jwt", "sign-in", "account"] | None = None
    # Users who have signed in, or on stdio windows that each have a gateway. They are called in turn.
    clients: int = 1
    # Nothing is relayed: the row measures the HTTP server alone.
    front_only: bool = False

    def plain(self) -> "Setup":
        """Return the same path with no feature turned on."""
        path = self.front, self.client_era, self.back, self.server_era
        return Setup(*path, self.servers, self.tools, self.progress, self.tls)
