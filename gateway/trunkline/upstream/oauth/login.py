"""Supplies the access token of a remote server that someone has logged in to."""

import asyncio
import hashlib
import importlib
import time
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from trunkline.config.errors import ConfigError
from trunkline.config.launch.prepare import Launch, prepare
from trunkline.config.models import ServerConfig
from trunkline.config.places import state_dir
from trunkline.config.remedies import command_line
from trunkline.protocol.errors import NotDelivered
from trunkline.upstream.runtime import Runtime
from trunkline.upstream.transports.http.failures import HttpStatusError
from trunkline.util.files import stamp_of

if TYPE_CHECKING:
    from trunkline.upstream.oauth.client import OAuthClient

# Seconds between looks at the store, where another process may have put a newer token.
_RECHECK = 10
# The calls of a burst share one look at the mark of a login, which is a system call.
_SAME_MOMENT = 0.002
_SCHEME = "Bearer "


class LoginFolder:
    """Where one server's login is kept. A change of name or URL leads to another folder."""

    def __init__(self, server: str, url: str) -> None:
        digest = hashlib.sha256(repr((server, url)).encode()).hexdigest()[:32]
        self.path = state_dir() / "logins" / "v1" / digest
        # The store also holds abandoned attempts, and reading it costs the SDK's import.
        self.mark_of_success = self.path / "logged-in"


class Login:
    """Keeps the current token at hand. The SDK, which refreshes it, loads only if there is a login."""

    def __init__(self, server: str, url: str, config_path: str | None = None) -> None:
        self.url = url
        self._command = command_line("login", server, config=config_path)
        self._folder = LoginFolder(server, url)
        self._mark = str(self._folder.mark_of_success)
        self._stamp: object = None
        self._seen: object = None
        self._looked_at = 0.0
        self._client: OAuthClient | None = None
        self._header: str | None = None
        self._good_until = 0.0

    def stamp(self) -> object:
        """Return a value that is new with each login, since each may be another account. None means none."""
        if (now := time.monotonic()) - self._looked_at > _SAME_MOMENT:
            self._looked_at, self._seen = now, stamp_of(self._mark)
        return self._seen

    async def authorization(self) -> str | None:
        """Return the value of the `Authorization` header, or None if nobody has logged in."""
        if (stamp := self.stamp()) != self._stamp:
            self._stamp, self._good_until = stamp, 0
        if stamp is None:
            return None
        return self._header if time.time() < self._good_until else await self.renew(None)

    async def renew(self, rejected: str | None, refusal: HttpStatusError | None = None) -> str:
        """Return a header value other than the one that was refused, or raise `NotDelivered`.

        The SDK's locks make one refresh serve all callers, in this process and in others.
        """
        if self.stamp() is None:
            raise self._needed("it needs a login")
        if self._client is None:
            # Importing the SDK takes most of a second, which other servers' calls must not wait for.
            await asyncio.to_thread(importlib.import_module, "trunkline.upstream.oauth.client")
        from trunkline.upstream.oauth.client import OAuthClient, OAuthError, OAuthUnavailableError

        self._client = self._client or OAuthClient(self.url, self._folder.path)
        try:
            token, refresh_at = await self._client.token(rejected and rejected.removeprefix(_SCHEME))
        except OAuthUnavailableError as error:
            raise NotDelivered(f"its login cannot be renewed just now ({error}); try again later") from None
        except OAuthError as error:
            self._good_until = 0
            raise self._needed(f"its login no longer works ({error})") from None
        self._header, self._good_until = _SCHEME + token, min(refresh_at, time.time() + _RECHECK)
        return self._header

    def _needed(self, cause: str) -> NotDelivered:
        return NotDelivered(f"{cause}; run `{self._command}`")


def has_own_credential(launch: Launch) -> bool:
    return "authorization" in map(str.lower, launch.headers) or bool(urlsplit(launch.url or "").username)


def login_for(server: ServerConfig, runtime: Runtime) -> Login | None:
    """Return the login that a server is to use, if someone makes one."""
    # A login is one person's, so it must not serve a whole team unless the operator said so.
    if server.command or not server.url or (runtime.has_users and server.scope != "shared"):
        return None
    try:
        launch = prepare(server)
        if launch.url and not has_own_credential(launch):
            # A team's users are told the command, but not the operator's paths.
            return Login(server.name, launch.url, None if runtime.has_users else runtime.config.path)
    except (ConfigError, ValueError):
        # Starting the server will report it.
        pass
    return None
