"""Fetches client ID metadata documents.

Anyone can name the URL, so the fetch must not become a way into the gateway's network. The name is
resolved once, every address must be public, and the connection goes to one of those very addresses.
"""

import asyncio
import socket
from collections.abc import Collection
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import httpx

from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.redirects import problem_with
from trunkline.util import clock
from trunkline.util.network import system_certificates

MAX_BYTES = 5 * 1024
DEADLINE_SECONDS = 5

_NAT64, _GLOBAL_UNICAST = ip_network("64:ff9b::/96"), ip_network("2000::/3")
# Python calls these global: protocol assignments, and the platform address of Azure's machines.
_NOT_PUBLIC = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))
_ISATAP = (0x00005EFE, 0x02005EFE)


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv4Address):
        return address.is_global and not address.is_multicast and not any(address in n for n in _NOT_PUBLIC)
    last = IPv4Address(int(address) & 0xFFFFFFFF)
    if address.ipv4_mapped or address in _NAT64:
        return is_public(last)
    embedded = [address.sixtofour, last if (int(address) >> 32) & 0xFFFFFFFF in _ISATAP else None]
    return (
        address in _GLOBAL_UNICAST
        and address.is_global
        and not address.teredo
        and all(is_public(each) for each in embedded if each)
    )


async def fetch_document(url: str, private_hosts: Collection[str]) -> bytes:
    """Raises `OAuthRefusal`. `private_hosts` are those that may have any address."""
    try:
        if problem_with(url) or (target := httpx.URL(url)).scheme != "https" or target.path == "/":
            raise OAuthRefusal("invalid_client", "A client ID that is a URL needs HTTPS and a plain path.")
        async with clock.timeout(DEADLINE_SECONDS):
            addresses = await _resolve(target)
            if target.host in private_hosts or all(is_public(ip_address(each)) for each in addresses):
                for address in addresses:
                    with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                        return await _download(target, address)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError):
        pass
    # One text for every cause, or it would tell a stranger which names exist inside.
    raise OAuthRefusal(
        "invalid_client",
        "The client's metadata document cannot be fetched. It must be at a public address, without a "
        f"redirect, and at most {MAX_BYTES} bytes long.",
    )


async def _resolve(url: httpx.URL) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(
        url.raw_host.decode(), url.port or 443, type=socket.SOCK_STREAM
    )
    return [*dict.fromkeys(str(entry[4][0]) for entry in found)]


async def _download(url: httpx.URL, address: str) -> bytes:
    headers = {"host": url.netloc.decode(), "accept": "application/json", "accept-encoding": "identity"}
    async with (
        # A proxy would resolve the name again.
        httpx.AsyncClient(
            verify=system_certificates(), trust_env=False, timeout=httpx.Timeout(None, connect=2)
        ) as client,
        client.stream(
            "GET",
            url.copy_with(host=address),
            headers=headers,
            extensions={"sni_hostname": url.raw_host.decode()},
            follow_redirects=False,
        ) as response,
    ):
        body = b""
        async for piece in response.raise_for_status().aiter_raw():
            if len(body := body + piece) > MAX_BYTES:
                raise ValueError("too long")
        return body
