"""Who a request is from, and which part of the catalog they asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct


class Permissions(Protocol):
    """Decides which tools, prompts and resources someone may use. Equal permissions are one object."""

    def allows(self, server: str, original: str, exposed: str) -> bool:
        """Decide about a tool name, a prompt name, a URI or a URI template."""

    def reaches(self, server: str) -> bool:
        """Return whether anything of this server could be allowed."""


@dataclass(frozen=True, slots=True)
class Principal:
    """A signed-in user, with what their roles grant."""

    name: str
    # None means unrestricted.
    rules: Permissions | None
    admin: bool
    # So many calls in so many seconds. None means unlimited.
    rate: tuple[int, float] | None = None
    # Those of their roles that have rules on `arguments`.
    argument_roles: tuple[str, ...] = ()
    roles: tuple[str, ...] = field(default=(), compare=False)
    # The id of the key or token that they came with.
    credential: str = field(default="", compare=False)


class Toolset(Permissions, Protocol):
    """A named part of the catalog."""

    name: str


class Endpoint(Struct, frozen=True, cache_hash=True):
    """An address at which MCP is served, and the part of the catalog that it shows."""

    # Set at `/servers/NAME/mcp`, which shows one server under its own names.
    server: str | None = None
    # "list", or the backend whose tools stand in for the list. None leaves it to the config.
    discovery: str | None = None
    # Narrows what roles allow.
    toolset: Toolset | None = None

    def shown(self, prefix: str) -> str:
        """Return a server's name prefix or URI tag as it appears at this endpoint."""
        return prefix if self.server is None else ""


class Caller(Struct, eq=False):
    """The sender of a request, as far as that decides what they see and which instances they reach."""

    # Empty without `auth`.
    user: str
    session: str | None
    # Only those that some server's settings name, with lower-case names.
    headers: Mapping[str, str]
    principal: Principal
    endpoint: Endpoint
    # Where an HTTP request came from, if the audit trail is on.
    address: str = ""

    @property
    def restrictions(self) -> tuple[Permissions, ...]:
        """The roles and the toolset, all of which have to allow a thing."""
        return tuple(filter(None, (self.principal.rules, self.endpoint.toolset)))

    def sees(self, server: str) -> bool:
        if self.endpoint.server is not None and self.endpoint.server != server:
            return False
        return all(rules.reaches(server) for rules in self.restrictions)

    def may_use(self, server: str, original: str, exposed: str) -> bool:
        return all(rules.allows(server, original, exposed) for rules in self.restrictions)


# The one user of a gateway without `auth`.
EVERYONE = Principal("", None, admin=True)
MERGED = Endpoint()
# The `session` of a legacy request that came without one. A modern request has None.
SESSION_OMITTED = ""


def local_caller(endpoint: Endpoint = MERGED) -> Caller:
    """Whoever can start the gateway on stdio can read its config too, so no role applies."""
    return Caller("", None, {}, EVERYONE, endpoint)
