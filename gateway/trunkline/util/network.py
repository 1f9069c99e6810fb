"""What this machine takes for itself, and whom it trusts."""

import os
import ssl
import sys
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from trunkline.util.descriptors import require_descriptors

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
    is_isatap = (int(address) >> 32) & 0xFFFFFFFF in _ISATAP
    return (
        address in _GLOBAL_UNICAST
        and address.is_global
        and not (address.teredo or address.sixtofour)
        and (not is_isatap or is_public(last))
    )


def address_of(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host.strip("[]"))
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = address_of(host)
    return address.is_loopback if address else host == "localhost"


def is_protected(url: str) -> bool:
    """Tell whether nobody on the way can read or change what goes to a URL."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
    )


def proxy_for(scheme: str, host: str, port: int) -> str | None:
    """Return the URL of the proxy that the environment or the system names for a host."""
    # macOS and Windows also have system settings. Elsewhere `urllib`'s slow import can be spared.
    may_have_proxy = sys.platform in ("darwin", "win32") or any(
        "_proxy" in name.lower() for name in os.environ
    )
    if is_loopback(host) or not may_have_proxy:
        return None
    import urllib.request

    proxies = urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{host}:{port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


@cache
def system_certificates() -> ssl.SSLContext:
    # On Linux, truststore reads every certificate again for each connection, which stalls all calls.
    if sys.platform == "linux":
        # OpenSSL passes over a file that it cannot open, and the empty result would be kept for good.
        require_descriptors(4)
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
