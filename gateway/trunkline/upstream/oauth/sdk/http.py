"""The HTTP client of discovery, registration and token requests."""

from collections.abc import Sequence

import httpx2
from mcp.client.oauth import OAuthError

from trunkline.util.network import system_certificates
from trunkline.util.public_http import PrivateAddress, PublicTransport


def new_http_client(confined_to: Sequence[str] = ()) -> httpx2.AsyncClient:
    """With `confined_to`, the configured URLs, a public server cannot point into the gateway's network."""
    if not (urls := [httpx2.URL(each) for each in confined_to]):
        return httpx2.AsyncClient(verify=system_certificates())
    return httpx2.AsyncClient(transport=_Confined([url.host for url in urls], urls), trust_env=False)


class _Confined(PublicTransport):
    """Refuses with an error of the SDK's, which it passes on."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            return await super().handle_async_request(request)
        except PrivateAddress as host:
            raise OAuthError(
                f"it points to {host}, which is on a private network. If that is meant, set `oauth.issuer`"
            ) from None
