"""What a gateway is asked to be for a row."""

from dataclasses import dataclass, replace
from typing import Literal

Era = Literal["legacy", "modern"]


@dataclass(frozen=True)
class Setup:
    front: Literal["http", "stdio"] = "http"
    client_era: Era = "legacy"
    # The server's transport: stdio, or HTTP with JSON or streamed replies.
    back: Literal["stdio", "json", "stream"] = "stdio"
    server_era: Era = "legacy"
    servers: int = 1
    tools: int = 5
    progress: bool = False
    lazy: bool = False
    search: bool = False
    code: bool = False
    sandbox: bool = False
    # Every guard that has a key, and a credential to look for.
    guards: bool = False
    cache: Literal["memory", "redis"] | None = None
    # The first two come with roles, rates and the audit log. The last is sign-in and a connected account.
    auth: Literal["keys", "jwt", "account"] | None = None

    def plain(self) -> "Setup":
        """Return the same path with no feature turned on."""
        return replace(self, lazy=False, search=False, code=False, guards=False, cache=None, auth=None)
