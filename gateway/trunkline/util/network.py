"""What this machine takes for itself, and whom it trusts."""

import ipaddress
import ssl
import sys
from functools import cache
from urllib.parse import urlsplit

from trunkline.util.descriptors import require_descriptors


def address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host.strip("[]"))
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


@cache
def system_certificates() -> ssl.SSLContext:
    # On Linux, truststore reads every certificate again for each connection, which stalls all calls.
    if sys.platform == "linux":
        # OpenSSL passes over a file that it cannot open, and the empty result would be kept for good.
        require_descriptors(4)
        return ssl.create_default_context()
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
