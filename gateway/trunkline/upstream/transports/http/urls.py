"""Web addresses that are sent as they were written. Signed URLs break if an escape is added or undone."""

from base64 import b64encode
from string import punctuation
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urljoin, urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}
_KEPT = punctuation.translate(dict.fromkeys(b'"<>'))


class Origin(NamedTuple):
    """A scheme, a host and a port."""

    scheme: str
    host: str
    port: int

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.address.removesuffix(f":{_DEFAULT_PORTS[self.scheme]}")

    def covers(self, other: "Origin") -> bool:
        """Tell whether credentials meant for this origin may go to the other: itself, or itself with TLS."""
        return other == self or (self == ("http", other.host, 80) and other == ("https", self.host, 443))


class Url(NamedTuple):
    """An HTTP or HTTPS address."""

    origin: Origin
    # The path and the query.
    target: str
    # The `Authorization` value for a user and password in the address.
    basic: str | None = None

    @property
    def absolute(self) -> str:
        return f"{self.origin.scheme}://{self.origin.authority}{self.target}"

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    def join(self, reference: str) -> "Url":
        """Raises `ValueError`."""
        return parse_url(urljoin(self.absolute, reference.strip()))


def parse_url(text: str) -> Url:
    """Raises `ValueError`."""
    parts = urlsplit(text.strip())
    host = parts.hostname or ""
    if not host.isascii():
        import idna

        host = idna.encode(host, uts46=True).decode()
    if parts.scheme not in _DEFAULT_PORTS or not host or not host.isprintable() or " " in host:
        raise ValueError("not a web address")
    path = parts.path or "/"
    if "/./" in path or "/../" in path:
        path = urlsplit(urljoin("http://host", path)).path
    target = quote(f"{path}?{parts.query}" if parts.query else path, safe=_KEPT)
    basic = None
    if parts.username or parts.password:
        basic = "Basic " + b64encode(unquote_to_bytes(f"{parts.username}:{parts.password or ''}")).decode()
    return Url(Origin(parts.scheme, host, parts.port or _DEFAULT_PORTS[parts.scheme]), target, basic)
