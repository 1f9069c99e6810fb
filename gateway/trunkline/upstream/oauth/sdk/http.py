"""The HTTP client of discovery, registration and token requests."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address

import httpx2
from mcp.client.oauth import OAuthError

from trunkline.util.network import is_public, system_certificates


def new_http_client(confined_to: Sequence[str] = ()) -> httpx2.AsyncClient:
    """With `confined_to`, the configured URLs, a public server cannot point into the gateway's network."""
    trusted = [httpx2.URL(url).host for url in confined_to]

    async def check(request: httpx2.Request) -> None:
        host = request.url.host
        if host not in trusted and await _is_private(host):
            for each in trusted:
                if await _is_private(each):
                    return
            raise OAuthError(
                f"it points to {host}, which is on a private network. If that is meant, set `oauth.issuer`"
            )

    return httpx2.AsyncClient(
        verify=system_certificates(), event_hooks={"request": [check] if trusted else []}
    )


async def _is_private(host: str) -> bool:
    # Behind a proxy, a name may not resolve here at all.
    with suppress(OSError):
        found = await asyncio.get_running_loop().getaddrinfo(host, None)
        return not all(is_public(ip_address(address[0])) for *_, address in found)
    return False
