"""A caller together with what decides the catalog they see."""

from trunkline.access.roles import EVERYONE, Principal
from trunkline.upstream.caller import Caller
from trunkline.upstream.server import Server


class Viewer(Caller):
    principal: Principal
    # The server's name, at `/servers/NAME/mcp`.
    only: str | None

    def sees(self, server: Server) -> bool:
        if self.only is not None and self.only != server.name:
            return False
        return self.principal.rules is None or self.principal.rules.reaches(server.name)

    def may_use(self, server: Server, original: str, exposed: str) -> bool:
        return self.principal.rules is None or self.principal.rules.allows(server.name, original, exposed)

    def tag(self, server: Server) -> str:
        return server.tag if self.only is None else ""

    def prefix(self, server: Server) -> str:
        return server.config.prefix if self.only is None else ""


def local_viewer() -> Viewer:
    """Whoever can start the gateway on stdio can read its config too, so no role applies."""
    return Viewer("", None, {}, EVERYONE, None)
