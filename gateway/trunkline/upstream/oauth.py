"""Supplies the access token of a remote server that someone has logged in to."""

import asyncio
import hashlib
import importlib
import shlex
import time
from typing import TYPE_CHECKING

from trunkline.config.places import state_dir
from trunkline.protocol.errors import NotDelivered

if TYPE_CHECKING:
    from trunkline.upstream.oauth_client import OAuthClient

# Seconds between looks at the store, where another process may have put or removed a login.
_RECHECK = 10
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

    def __init__(self, server: str, url: str) -> None:
        self._server = server
        self._url = url
        self._folder = LoginFolder(server, url)
        self._client: OAuthClient | None = None
        self._header: str | None = None
        self._good_until = 0.0

    async def authorization(self) -> str | None:
        """Return the value of the `Authorization` header, or None if nobody has logged in."""
        if time.time() < self._good_until:
            return self._header
        if self._folder.mark_of_success.exists():
            return await self.renew(None)
        self._header, self._good_until = None, time.time() + _RECHECK
        return None

    async def renew(self, rejected: str | None) -> str:
        """Return a header value other than the one that was refused, or raise `NotDelivered`.

        The SDK's locks make one refresh serve all callers, in this process and in others.
        """
        if not self._folder.mark_of_success.exists():
            raise self._needed("it needs a login")
        if self._client is None:
            # Importing the SDK takes most of a second, which other servers' calls must not wait for.
            await asyncio.to_thread(importlib.import_module, "trunkline.upstream.oauth_client")
        from trunkline.upstream.oauth_client import OAuthClient, OAuthError, OAuthUnavailableError

        self._client = self._client or OAuthClient(self._url, self._folder.path)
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
        command = f"trunkline login {shlex.quote(self._server)}"
        return NotDelivered(f"{cause}; run `{command}`, with the same --config as the gateway")
