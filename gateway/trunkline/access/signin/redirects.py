"""Where a browser may be sent with a code."""

import re
from collections.abc import Iterable
from urllib.parse import unquote, urlencode, urlsplit

from trunkline.util.network import is_loopback

MAX_LENGTH = 512
# Schemes that run or show content in the browser, or start any program. Others belong to desktop apps.
_UNSAFE_SCHEMES = frozenset(
    [
        "about",
        "blob",
        "chrome",
        "data",
        "file",
        "filesystem",
        "ftp",
        "intent",
        "jar",
        "javascript",
        "vbscript",
        "view-source",
        "ws",
        "wss",
    ]
)
# The characters of RFC 3986 without `#`. Browsers and parsers disagree about all others.
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[A-Za-z0-9._~:/?\[\]@!$&'()*+,;=%-]+")
_PORT = re.compile(r"^(https?://(?:\[[^\]]*\]|[^/?:]*)):\d+(?=[/?]|$)")


def problem_with(uri: str) -> str | None:
    """Return why a redirect URI is not fit to be used, if it is not."""
    try:
        parts = urlsplit(uri)
        _ = parts.port
    except ValueError:
        return "is not a valid URI"
    if len(uri) > MAX_LENGTH or not _URI.fullmatch(uri):
        return f"must be a URI of at most {MAX_LENGTH} characters, without a fragment"
    if parts.scheme in _UNSAFE_SCHEMES:
        return "has a scheme that runs in the browser"
    if "@" in parts.netloc or (parts.scheme in ("http", "https") and not parts.hostname):
        return "must name a host, and no user"
    if parts.scheme == "http" and not leads_to_loopback(uri):
        return "must use HTTPS, or a loopback address"
    if {".", ".."} & set(re.split(r"[/\\]", unquote(parts.path))):
        return "has a dot segment in its path"
    return None


def leads_to_loopback(uri: str) -> bool:
    parts = urlsplit(uri)
    return parts.scheme in ("http", "https") and is_loopback(parts.hostname or "")


def is_registered(uri: str, registered: Iterable[str]) -> bool:
    """Match exactly, but for the port on loopback, which a desktop app cannot know ahead (RFC 8252)."""
    if problem_with(uri):
        return False
    if leads_to_loopback(uri):
        return _PORT.sub(r"\1", uri) in {_PORT.sub(r"\1", each) for each in registered}
    return uri in registered


def with_query(uri: str, **fields: str | None) -> str:
    query = urlencode({name: value for name, value in fields.items() if value is not None})
    return f"{uri}{'&' if '?' in uri else '?'}{query}"
