"""Opens connections: by TCP, with TLS, or through a proxy."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable
from contextlib import suppress
from functools import lru_cache
from time import monotonic
from typing import Any, NamedTuple

import aiohappyeyeballs

from trunkline.protocol.errors import NotDelivered, ServerFailure
from trunkline.upstream.transports.http.connection import ClientConnection
from trunkline.upstream.transports.http.urls import Origin, Url, parse_url
from trunkline.util.descriptors import shortage
from trunkline.util.network import proxy_for, system_certificates

# A NAT or a host that went away drops a quiet stream without a word, so the kernel probes it.
# macOS has its own name for the first of these.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
# How long one address has to itself before the next is tried too (RFC 8305).
_HEAD_START = 0.25
# A burst of calls opens many connections, and each lookup would take a thread.
_ADDRESSES_SECONDS = 10


class Dialer(NamedTuple):
    """Reaches an origin, directly or through an HTTP proxy. Equal dialers share connections."""

    origin: Origin
    proxy: Url | None

    @property
    def forwarding_proxy(self) -> Url | None:
        """The proxy that reads the requests themselves. With TLS it only carries a tunnel."""
        return self.proxy if self.origin.scheme == "http" else None

    async def dial(self, connection: ClientConnection) -> None:
        if self.proxy is None or self.forwarding_proxy:
            first = self.proxy.origin if self.proxy else self.origin
            await _reach(first.address, _connect(first, connection))
            return
        tunnel = ClientConnection()
        await _reach(self.proxy.origin.address, _connect(self.proxy.origin, tunnel))
        try:
            await _reach(self.origin.address, self._pass_through(self.proxy, tunnel, connection))
        except BaseException:
            tunnel.close()
            raise

    async def _pass_through(self, proxy: Url, tunnel: ClientConnection, connection: ClientConnection) -> None:
        head = f"CONNECT {self.origin.address} HTTP/1.1\r\nHost: {self.origin.address}\r\n"
        head += f"Proxy-Authorization: {proxy.basic}\r\n" if proxy.basic else ""
        response = tunnel.send(proxy, f"{head}\r\n".encode())
        try:
            while not response.status:
                await response.arrival()
        except ServerFailure:
            raise NotDelivered("the proxy gave no HTTP answer; check HTTPS_PROXY") from None
        if response.status >= 300:
            raise NotDelivered(f"the proxy answered HTTP {response.status}; check HTTPS_PROXY")
        secured = await connection.loop.start_tls(
            tunnel.transport, connection, system_certificates(), server_hostname=self.origin.host
        )
        if secured is None:
            raise ConnectionResetError("the tunnel was closed")
        connection.connection_made(secured)


def dialer_for(origin: Origin) -> Dialer:
    """Find the proxy, if any. Raises `NotDelivered` for one that cannot be used."""
    proxy = proxy_for(origin.scheme, origin.host, origin.port)
    try:
        return Dialer(origin, parse_url(proxy) if proxy else None)
    except ValueError:
        raise NotDelivered(
            "its proxy is not an HTTP proxy; name one in HTTPS_PROXY, or use NO_PROXY"
        ) from None


async def _reach(address: str, attempt: Awaitable[object]) -> None:
    try:
        await attempt
    except ConnectionRefusedError:
        raise NotDelivered(f"cannot connect to {address}: the connection was refused") from None
    except ssl.SSLCertVerificationError as error:
        raise NotDelivered(
            f"cannot connect to {address}: certificate verify failed: {error.verify_message.rstrip('.')}; "
            "if a private CA signed it, add that CA to the system's, or on Linux name it in SSL_CERT_FILE"
        ) from None
    except (OSError, UnicodeError) as error:
        cause = shortage(error) or str(error) or type(error).__name__
        if "WRONG_VERSION_NUMBER" in cause or "RECORD_LAYER_FAILURE" in cause:
            cause = "it does not speak TLS there; check the port, or write http://"
        raise NotDelivered(f"cannot connect to {address}: {cause}") from None


async def _connect(origin: Origin, connection: ClientConnection) -> None:
    loop = connection.loop
    lookup = _lookup(loop, origin, monotonic() // _ADDRESSES_SECONDS)
    opened = await aiohappyeyeballs.start_connection(
        await asyncio.shield(lookup), happy_eyeballs_delay=_HEAD_START, socket_factory=_probing_socket
    )
    tls: dict[str, Any] = {}
    if origin.scheme == "https":
        tls = {"ssl": system_certificates(), "server_hostname": origin.host.rstrip(".")}
    await loop.create_connection(lambda: connection, sock=opened, **tls)


@lru_cache(maxsize=256)
def _lookup(loop: asyncio.AbstractEventLoop, origin: Origin, _period: float) -> asyncio.Future[Any]:
    def forget_failure(done: asyncio.Future[Any]) -> None:
        if done.cancelled() or done.exception():
            _lookup.cache_clear()

    lookup = asyncio.ensure_future(loop.getaddrinfo(origin.host, origin.port, type=socket.SOCK_STREAM))
    lookup.add_done_callback(forget_failure)
    return lookup


def _probing_socket(address: aiohappyeyeballs.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in {"TCP_NODELAY": 1, **_PROBES}.items():
        with suppress(AttributeError, OSError):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made
