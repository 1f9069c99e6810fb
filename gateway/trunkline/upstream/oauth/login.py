"""The account that someone has logged in to from a terminal, for all who call a server."""

import asyncio
import hashlib
from contextlib import suppress
from typing import TYPE_CHECKING

from trunkline.config.models import OAuthConfig
from trunkline.config.places import state_dir
from trunkline.config.remedies import command_line
from trunkline.core.sealing import Sealer
from trunkline.upstream.oauth.errors import AuthorizationNeeded, OAuthFailure
from trunkline.upstream.oauth.source import TokenSource
from trunkline.upstream.transports.http.failures import HttpStatusError
from trunkline.util import clock
from trunkline.util.files import stamp_of, write_atomically

if TYPE_CHECKING:
    from trunkline.upstream.oauth.sdk.client import OAuthClient

# The calls of a burst share one look at the mark of a login, which is a system call.
_SAME_MOMENT = 0.002
# From so many seconds before a token's end, only the SDK can tell whether to refresh it.
_NEAR_END = 120


class LoginFolder:
    """Where one server's login is kept. A change of name or URL leads to another folder."""

    def __init__(self, server: str, url: str) -> None:
        digest = hashlib.sha256(repr((server, url)).encode()).hexdigest()[:32]
        self.path = state_dir() / "logins" / "v1" / digest
        # The store also holds abandoned attempts, and reading it costs the SDK's import.
        self.mark_of_success = self.path / "logged-in"
        # A sealed copy of the SDK's latest access token.
        self.access_token = self.path / "access-token"


class Login(TokenSource):
    """The tokens that `trunkline login` has saved for one server.

    Sends no token until there is a login. The SDK takes a second and 65 MB to load, so every process that
    gets a token from it leaves a copy, on which the others go on until that nears its end or is refused.
    """

    def __init__(
        self, server: str, url: str, config_path: str | None = None, oauth: OAuthConfig | None = None
    ) -> None:
        super().__init__(url)
        self.folder = LoginFolder(server, url)
        self._oauth = oauth or OAuthConfig()
        self._command = command_line("login", server, config=config_path)
        self._mark = str(self.folder.mark_of_success)
        self._sealer = Sealer()
        self._seen: object = None
        self._looked_at = 0.0

    def stamp(self) -> object:
        if (now := clock.now()) - self._looked_at > _SAME_MOMENT:
            self._looked_at, self._seen = now, stamp_of(self._mark)
        return self._seen

    async def authorization(self) -> str | None:
        return None if self.stamp() is None else await super().authorization()

    async def renew(self, rejected: str | None, refusal: HttpStatusError | None = None) -> str:
        if self.stamp() is None:
            raise OAuthFailure(f"it needs a login; run `{self._command}`")
        return await super().renew(rejected, refusal)

    async def _tokens(self, rejected: str | None, refusal: HttpStatusError | None) -> tuple[str, float]:
        # A copy is of no use after another login, or under other settings.
        bound_to = "login", self._mark, self.stamp(), self._oauth
        copy = await asyncio.to_thread(self._read_copy, bound_to)
        if copy and not (self._client or rejected or refusal) and clock.wall() < copy[1] - _NEAR_END:
            return copy
        if (tokens := await super()._tokens(rejected, refusal)) != copy:
            await asyncio.to_thread(self._write_copy, tokens, bound_to)
        return tokens

    def _read_copy(self, bound_to: object) -> tuple[str, float] | None:
        with suppress(OSError, ValueError):
            if copy := self._sealer.unseal(self.folder.access_token.read_text(), bound_to):
                return copy[0], float(copy[1])
        return None

    def _write_copy(self, tokens: tuple[str, float], bound_to: object) -> None:
        # As text, since JSON has no infinity. Unless there has been a logout meanwhile.
        sealed = self._sealer.seal([tokens[0], repr(tokens[1])], bound_to)
        with suppress(OSError):
            if self.folder.mark_of_success.exists():
                write_atomically(self.folder.access_token, sealed.encode())

    def _new_client(self) -> "OAuthClient":
        from trunkline.upstream.oauth.sdk.client import OAuthClient
        from trunkline.upstream.oauth.sdk.stores import LoginStore

        return OAuthClient(self.url, self._oauth, LoginStore(self.folder.path, self._sealer))

    def _with_remedy(self, need: AuthorizationNeeded) -> OAuthFailure:
        cause = (
            "this call needs more access" if need.for_more_scope else f"its login no longer works ({need})"
        )
        return OAuthFailure(f"{cause}; run `{self._command}`")
