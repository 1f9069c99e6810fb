"""What a server offers, as values that never change."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw

from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import fields_of, freeze, text_of

# Each kind goes by its key in a list result. With it: the method, and the capability that it is part of.
KINDS = {
    "tools": ("tools/list", "tools"),
    "prompts": ("prompts/list", "prompts"),
    "resources": ("resources/list", "resources"),
    "resourceTemplates": ("resources/templates/list", "resources"),
}
# A stack trace's message is put first, and other output ends with what matters.
_WORDS_AT_EACH_END = 150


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


def tool_names(listing: Listing | None) -> list[str]:
    """Return the names of a listing's tools, as their server has them."""
    tools = listing.items["tools"].raws if listing and "tools" in listing.items else []
    return [text_of(fields_of(tool).get("name")) or "" for tool in tools]


def tool_listing(tools: Iterable[dict[str, Any]]) -> Listing:
    """Return the listing of a backend that offers these tools, each given by its MCP definition."""
    return Listing(
        ServerInfo(NEWEST_LEGACY, {"tools": {}}), {"tools": Items([freeze(tool) for tool in tools])}
    )


class Freshness(msgspec.Struct, frozen=True):
    """For how long a client may keep a list, and whether it may share it between users."""

    # By the monotonic clock.
    expires: float = 0
    public: bool = False


class Failure(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why a server did not work, and when."""

    cause: str
    # In seconds since the epoch.
    time: float
    # Its last lines on standard error.
    output: tuple[str, ...] = ()

    def explain(self) -> str:
        """An exit code seldom tells what to mend, and the server's own words do."""
        words = " | ".join(line.strip() for line in self.output)
        if len(words) > 2 * _WORDS_AT_EACH_END:
            words = f"{words[:_WORDS_AT_EACH_END]} … {words[-_WORDS_AT_EACH_END:]}"
        return f"{self.cause}; it last wrote: {words}" if words else self.cause


class BackendStatus(msgspec.Struct, frozen=True):
    """How a backend is doing, over all of its instances."""

    state: str
    error: str | None = None
    instances: int = 0
    listing: Listing | None = None
    # Set for as long as the backend has not worked again. `error` outlasts that.
    failure: Failure | None = None
