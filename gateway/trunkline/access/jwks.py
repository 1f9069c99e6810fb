"""The identity provider's signing keys, followed through rotation."""

import asyncio
import json
import logging
import math
from collections.abc import Callable

import httpx2
import jwt

from trunkline.util import clock
from trunkline.util.network import is_protected, system_certificates

log = logging.getLogger("trunkline")

# How long a key that the provider has withdrawn may still be trusted.
REFRESH_SECONDS = 300
# Anyone can send a token with an unknown key id, so fetches are spaced out.
SPACING_SECONDS = 2
RETRY_SECONDS = 15
TIMEOUT_SECONDS = 5


class SigningKeys:
    """Fetches the provider's keys, and keeps the last ones while the provider is unreachable."""

    def __init__(self, url: str, changed: Callable[[], None], allow_http: bool) -> None:
        self.keys: list[jwt.PyJWK] = []
        self.reachable = True
        self.url = url
        self.allow_http = allow_http
        self._changed = changed
        self._published = b""
        self._fetched_at = -math.inf
        self._fetch: asyncio.Task[None] | None = None

    @property
    def are_old(self) -> bool:
        return clock.now() - self._fetched_at > (REFRESH_SECONDS if self.reachable else RETRY_SECONDS)

    def refresh_if_old(self) -> None:
        if self.are_old:
            self._start()

    async def refresh(self) -> None:
        """Wait for a fetch, which all who wait at one time share."""
        await asyncio.shield(self._start())

    async def close(self) -> None:
        if self._fetch is not None:
            self._fetch.cancel()
            await asyncio.wait([self._fetch])

    def _start(self) -> asyncio.Task[None]:
        if self._fetch is None or self._fetch.done():
            self._fetch = asyncio.create_task(self._update())
        return self._fetch

    async def _update(self) -> None:
        await clock.sleep(max(0, self._fetched_at + SPACING_SECONDS - clock.now()))
        try:
            async with clock.timeout(TIMEOUT_SECONDS):
                published = await self._download()
            if published != self._published:
                self.keys = signing_keys_in(published)
                self._published = published
                self._changed()
            self.reachable = True
        except Exception as error:  # Whatever the provider sends, the keys in hand stay in use.
            if self.reachable:
                log.error('Cannot get signing keys from "jwksUrl": %s', _reason(error))
            self.reachable = False
        self._fetched_at = clock.now()

    async def _download(self) -> bytes:
        async with httpx2.AsyncClient(
            verify=system_certificates(),
            follow_redirects=True,
            event_hooks={"response": [self._keep_to_https]},
        ) as client:
            return (await client.get(self.url)).raise_for_status().content

    async def _keep_to_https(self, response: httpx2.Response) -> None:
        """Whoever could change the keys on their way could sign in as anyone."""
        if not response.has_redirect_location:
            return
        target = response.url.join(response.headers["location"])
        if response.url.scheme == "https" and target.scheme != "https":
            raise ValueError("it redirects from HTTPS to plain HTTP. Give an address that stays on HTTPS.")
        if not (self.allow_http or is_protected(str(target))):
            raise ValueError('it redirects to plain HTTP. Give an HTTPS address, or set "auth.allowHttp".')


def signing_keys_in(published: bytes) -> list[jwt.PyJWK]:
    """Read a JWK Set, or raise `ValueError`."""
    try:
        # A key whose private part is published proves nothing, and can take seconds to load.
        keys = jwt.PyJWKSet([each for each in json.loads(published)["keys"] if "d" not in each]).keys
    except Exception:  # The library takes each member for the type that it should have.
        raise ValueError("it is no JWK Set with a usable public key.") from None
    return [key for key in keys if key.public_key_use in (None, "sig")]


def _reason(error: Exception) -> str:
    if isinstance(error, httpx2.HTTPStatusError):
        # Its own text holds the URL, which may hold a secret.
        return f"HTTP {error.response.status_code}"
    return str(error) or type(error).__name__
