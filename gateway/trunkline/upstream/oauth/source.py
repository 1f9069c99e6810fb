"""Keeps one account's access token at hand for the HTTP client."""

import asyncio
import importlib
from abc import ABC, abstractmethod
from functools import cache
from typing import TYPE_CHECKING

from trunkline.upstream.oauth.errors import AuthorizationNeeded, OAuthFailure, TokenOutage
from trunkline.upstream.transports.http.failures import HttpStatusError
from trunkline.util import clock
from trunkline.util.network import system_certificates

if TYPE_CHECKING:
    from trunkline.upstream.oauth.sdk.client import OAuthClient

# Seconds between looks at the store, where another process may have put a newer token.
_RECHECK = 10
_SCHEME = "Bearer "


@cache
def _import_sdk() -> None:
    for module in ("trunkline.upstream.oauth.sdk.client", "trunkline.upstream.oauth.sdk.stores"):
        importlib.import_module(module)
    # The first HTTP client loads its transport.
    importlib.import_module("trunkline.upstream.oauth.sdk.http").new_http_client()
    system_certificates()


async def load_sdk() -> None:
    """Importing the SDK takes most of a second, which other servers' calls must not wait for."""
    await asyncio.to_thread(_import_sdk)


class TokenSource(ABC):
    """The HTTP client's `Credentials`. The SDK's locks make one refresh serve all callers and processes."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._client: OAuthClient | None = None
        self._header = ""
        self._header_stamp: object = None
        self._good_until = self._expires = 0.0

    def stamp(self) -> object:
        """Return a value that is new with each authorization, since each may be another account."""
        return None

    @abstractmethod
    def _new_client(self) -> "OAuthClient": ...

    @abstractmethod
    def _with_remedy(self, need: AuthorizationNeeded) -> OAuthFailure: ...

    async def client(self) -> "OAuthClient":
        if self._client is None:
            await load_sdk()
            self._client = self._client or self._new_client()
        return self._client

    async def _tokens(self, rejected: str | None, refusal: HttpStatusError | None) -> tuple[str, float]:
        """Return an access token, and the time at which it ends."""
        return await (await self.client()).tokens(rejected, refusal)

    async def authorization(self) -> str | None:
        if clock.wall() < self._good_until and self.stamp() == self._header_stamp:
            return self._header
        return await self.renew(None)

    async def renew(self, rejected: str | None, refusal: HttpStatusError | None = None) -> str:
        """Return a header value other than the one that was refused, or raise `OAuthFailure`."""
        stamp = self.stamp()
        try:
            token, expires = await self._tokens(rejected and rejected.removeprefix(_SCHEME), refusal)
        except TokenOutage as outage:
            if rejected or stamp != self._header_stamp or clock.wall() >= self._expires:
                raise TokenOutage(
                    f"its token cannot be renewed just now: {outage}; try again later"
                ) from None
            token, expires = self._header.removeprefix(_SCHEME), self._expires
        except AuthorizationNeeded as need:
            if not need.for_more_scope:
                self._good_until = self._expires = 0
            raise self._with_remedy(need) from None
        # Asking at half of the time that is left lets the SDK refresh it before it expires.
        self._good_until = min((clock.wall() + expires) / 2, clock.wall() + _RECHECK)
        self._header, self._header_stamp, self._expires = _SCHEME + token, stamp, expires
        return self._header
