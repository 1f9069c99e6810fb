"""What a server offers, as values that never change."""

from typing import Any

import msgspec
from msgspec import Raw

# Each kind goes by its key in a list result. With it: the method, and the capability that it is part of.
KINDS = {
    "tools": ("tools/list", "tools"),
    "prompts": ("prompts/list", "prompts"),
    "resources": ("resources/list", "resources"),
    "resourceTemplates": ("resources/templates/list", "resources"),
}


class ServerInfo(msgspec.Struct, frozen=True):
    """What a server says of itself at `initialize` or `server/discover`."""

    revision: str
    capabilities: dict[str, Any]
    instructions: str | None = None
    info: dict[str, Any] = {}

    def offers(self, capability: str, feature: str) -> bool:
        features = self.capabilities.get(capability)
        return isinstance(features, dict) and bool(features.get(feature))


class Items(msgspec.Struct, eq=False, weakref=True):
    """One list. An unchanged list stays the same object, so what is built from it can be kept."""

    raws: list[Raw]


class Listing(msgspec.Struct, eq=False):
    """A server's description of itself, and its lists by kind."""

    # The name in snapshots.
    server_info: ServerInfo = msgspec.field(name="greeting")
    items: dict[str, Items]
