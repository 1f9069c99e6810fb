"""The account that someone has logged in to from a terminal, for all who call a server."""

import hashlib
import time
from typing import TYPE_CHECKING

from trunkline.config.models import OAuthConfig
from trunkline.config.places import state_dir
from trunkline.config.remedies import command_line
from trunkline.core.sealing import Sealer
from trunkline.upstream.oauth.errors import AuthorizationNeeded, OAuthFailure
from trunkline.upstream.oauth.source import TokenSource
from trunkline.upstream.transports.http.failures import HttpStatusError
from trunkline.util.files import stamp_of

if TYPE_CHECKING:
    from trunkline.upstream.oauth.sdk.client import OAuthClient

# The calls of a burst share one look at the mark of a login, which is a system call.
_SAME_MOMENT = 0.002


class LoginFolder:
    """Where one server's login is kept. A change of name or URL leads to another folder."""

    def __init__(self, server: str, url: str) -> None:
        digest = hashlib.sha256(repr((server, url)).encode()).hexdigest()[:32]
        self.path = state_dir() / "logins" / "v1" / digest
        # The store also holds abandoned attempts, and reading it costs the SDK's import.
        self.mark_of_success = self.path / "logged-in"


class Login(TokenSource):
    """The tokens that `trunkline login` has saved for one server.

    Sends no token, and loads no SDK, until there is a login.
    """

    def __init__(
        self, server: str, url: str, config_path: str | None = None, oauth: OAuthConfig | None = None
    ) -> None:
        super().__init__(url)
        self.folder = LoginFolder(server, url)
        self._oauth = oauth or OAuthConfig()
        self._command = command_line("login", server, config=config_path)
        self._mark = str(self.folder.mark_of_success)
        self._seen: object = None
        self._looked_at = 0.0

    def stamp(self) -> object:
        if (now := time.monotonic()) - self._looked_at > _SAME_MOMENT:
            self._looked_at, self._seen = now, stamp_of(self._mark)
        return self._seen

    async def authorization(self) -> str | None:
        return None if self.stamp() is None else await super().authorization()

    async def renew(self, rejected: str | None, refusal: HttpStatusError | None = None) -> str:
        if self.stamp() is None:
            raise OAuthFailure(f"it needs a login; run `{self._command}`")
        return await super().renew(rejected, refusal)

    def _new_client(self) -> "OAuthClient":
        from trunkline.upstream.oauth.sdk.client import OAuthClient
        from trunkline.upstream.oauth.sdk.stores import LoginStore

        return OAuthClient(self.url, self._oauth, LoginStore(self.folder.path, Sealer()))

    def _with_remedy(self, need: AuthorizationNeeded) -> OAuthFailure:
        cause = (
            "this call needs more access" if need.for_more_scope else f"its login no longer works ({need})"
        )
        return OAuthFailure(f"{cause}; run `{self._command}`")
