"""Fetches client ID metadata documents.

Anyone can name the URL, so the fetch must not become a way into the gateway's network. The name is
resolved once, every address must be public, and the connection goes to one of those very addresses.

A proxy takes a name and resolves it itself, and behind one the gateway often can resolve no public name.
There a name is refused only if it resolves to a private address. One that turns private at the proxy still
gets no request, since the host that it reaches has no certificate for it.
"""

import asyncio
import socket
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address

import httpx

from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.redirects import problem_with
from trunkline.util import clock
from trunkline.util.network import is_public, proxy_for, system_certificates

MAX_BYTES = 5 * 1024
DEADLINE_SECONDS = 5


async def fetch_document(url: str, private_hosts: Collection[str]) -> bytes:
    """Raises `OAuthRefusal`. `private_hosts` are those that may have any address."""
    try:
        if problem_with(url) or (target := httpx.URL(url)).scheme != "https" or target.path == "/":
            raise OAuthRefusal("invalid_client", "A client ID that is a URL needs HTTPS and a plain path.")
        async with clock.timeout(DEADLINE_SECONDS):
            addresses, proxy = await _resolve(target), proxy_for("https", target.host, target.port or 443)
            if target.host in private_hosts or all(is_public(ip_address(each)) for each in addresses):
                if proxy:
                    return await _download(target, target.host, proxy)
                for address in addresses:
                    with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                        return await _download(target, address)
    except (httpx.HTTPError, httpx.InvalidURL, ImportError, OSError, ValueError):
        pass
    # One text for every cause, or it would tell a stranger which names exist inside.
    raise OAuthRefusal(
        "invalid_client",
        "The client's metadata document cannot be fetched. It must be at a public address, without a "
        f"redirect, and at most {MAX_BYTES} bytes long.",
    )


async def _resolve(url: httpx.URL) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(
            url.raw_host.decode(), url.port or 443, type=socket.SOCK_STREAM
        )
    except socket.gaierror:
        return []
    return [*dict.fromkeys(str(entry[4][0]) for entry in found)]


async def _download(url: httpx.URL, address: str, proxy: str | None = None) -> bytes:
    headers = {"host": url.netloc.decode(), "accept": "application/json", "accept-encoding": "identity"}
    async with (
        httpx.AsyncClient(
            verify=system_certificates(), proxy=proxy, trust_env=False, timeout=httpx.Timeout(None, connect=2)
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
