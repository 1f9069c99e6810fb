"""HTTP to URLs that outsiders choose, which must not become a way into the gateway's network.

A name is resolved once, its addresses are checked, and the connection goes to one of those very addresses.

A proxy takes a name and resolves it itself, and behind one the gateway often can resolve no public name.
There a name is refused only if it resolves to a private address. One that turns private at the proxy still
gets no request, since the host that it reaches has no certificate for it.
"""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address

import httpx2

from trunkline.util import clock
from trunkline.util.network import is_public, proxy_for, system_certificates

# Gives a host's addresses, or none.
Resolver = Callable[[str], Awaitable[Sequence[str]]]

# How long an address may take while there is another to try.
_CONNECT_SECONDS = 2


class PrivateAddress(Exception):
    """A host is on a private network, and nothing was sent to it. The text is the host."""


async def addresses_of(host: str) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return []
    return [*dict.fromkeys(str(entry[4][0]) for entry in found)]


class PublicTransport(httpx2.AsyncBaseTransport):
    """Sends requests to public addresses only, or raises `PrivateAddress`.

    `private_hosts` may have any address. So may every host, if one of the URLs in `unless_inside` is itself
    served from a private address.
    """

    def __init__(
        self,
        private_hosts: Collection[str] = (),
        unless_inside: Sequence[httpx2.URL] = (),
        *,
        resolve: Resolver = addresses_of,
        certificates: ssl.SSLContext | None = None,
    ) -> None:
        self._private_hosts = private_hosts
        self._unless_inside = unless_inside
        self._resolve = resolve
        self._certificates = certificates or system_certificates()
        self._opened = AsyncExitStack()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url, name = request.url, request.url.raw_host.decode()
        addresses = await self._resolve(name)
        if _private(addresses) and url.host not in self._private_hosts and not await self._is_inside():
            raise PrivateAddress(url.host)
        if proxy := proxy_for(url.scheme, name, _port_of(url)):
            return await self._send(request, proxy)
        if not addresses:
            raise httpx2.ConnectError(f"{url.host} has no address")
        for address in addresses[:-1]:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await self._send(_addressed(request, address, connect=_CONNECT_SECONDS))
        return await self._send(_addressed(request, addresses[-1]))

    async def aclose(self) -> None:
        await self._opened.aclose()

    async def _send(self, request: httpx2.Request, proxy: str | None = None) -> httpx2.Response:
        # A pool would take a connection that was verified for one name for any other at that address.
        transport = httpx2.AsyncHTTPTransport(verify=self._certificates, proxy=proxy)
        return await (await self._opened.enter_async_context(transport)).handle_async_request(request)

    async def _is_inside(self) -> bool:
        """Whoever owns a name can point it anywhere, so it takes the certificate to show where it is."""
        for url in self._unless_inside:
            name = url.raw_host.decode()
            for address in _private(await self._resolve(name)):
                if url.scheme == "http" or await self._has_certificate(address, _port_of(url), name):
                    return True
        return False

    async def _has_certificate(self, address: str, port: int, name: str) -> bool:
        with suppress(OSError):
            async with clock.timeout(2 * _CONNECT_SECONDS):
                connection, _ = await asyncio.get_running_loop().create_connection(
                    asyncio.Protocol, address, port, ssl=self._certificates, server_hostname=name
                )
            connection.abort()
            return True
        return False


def _private(addresses: Sequence[str]) -> list[str]:
    return [each for each in addresses if not is_public(ip_address(each))]


def _port_of(url: httpx2.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _addressed(request: httpx2.Request, address: str, **timeouts: float) -> httpx2.Request:
    """Return the request for one address. Its `Host` and the name that TLS verifies stay as they are."""
    extensions = {
        "sni_hostname": request.url.raw_host.decode(),
        "timeout": request.extensions.get("timeout", {}) | timeouts,
    }
    url = request.url.copy_with(host=address)
    return httpx2.Request(
        request.method, url, headers=request.headers, stream=request.stream, extensions=extensions
    )
