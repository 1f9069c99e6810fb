"""Which addresses the HTTP front answers at, and which web pages may call it."""

import re
from urllib.parse import urlsplit

from trunkline.config.errors import ConfigError
from trunkline.config.models import AuthConfig, Config
from trunkline.core.http import HTTPError, gateway_root
from trunkline.util.network import address_of, is_loopback

_HOST = re.compile(rb"(\[[0-9a-f:.]+\]|[a-z0-9._-]+)(:\d{1,5})?")
# Names that the public DNS does not hand out.
_INTERNAL_HOST = re.compile(rb"([\w-]+|[\w.-]+\.(svc|cluster\.local|internal))(:\d+)?")
_PROXY_HEADERS = frozenset(
    b"forwarded x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port x-forwarded-server"
    b" x-forwarded-prefix x-forwarded-scheme x-real-ip".split()
)
_ADD_AUTH = (
    'Add "auth": {"keys": "keys.json"} to the config, or "auth": "none" to let in anyone who can reach it.'
)
_HOSTS_REMEMBERED = 64


def _origin_of(url: str) -> str:
    parts = urlsplit(url.lower())
    return f"{parts.scheme}://{parts.netloc}".removesuffix(":443" if parts.scheme == "https" else ":80")


class HostOriginCheck:
    """Refuses requests for a foreign host name or from a foreign web page."""

    def __init__(self, config: Config, bound_to: str) -> None:
        """Raises `ConfigError` if the gateway would be open to others by accident."""
        self._public_url = gateway_root(config.public_url) if config.public_url else None
        public_host = urlsplit(self._public_url).hostname if self._public_url else None
        for host in filter(None, (bound_to, public_host)):
            if config.auth is None and not is_loopback(host):
                raise ConfigError(f"Refusing to serve at {host} without `auth`. {_ADD_AUTH}")
        signs_in = isinstance(config.auth, AuthConfig) and config.auth.sign_in
        if (signs_in or config.has_accounts) and not self._public_url and not is_loopback(bound_to):
            # A request's `Host` would choose the tokens' issuer and audience, and nothing would need HTTPS.
            raise ConfigError(
                'Signing in and connecting accounts need the gateway\'s address. Set "publicUrl".'
            )
        self._local_only = config.auth is None
        self._authenticates = config.authenticates
        self._on_loopback = is_loopback(bound_to)
        self._names = {bound_to.lower(), public_host}
        self._origins = {_origin_of(url) for url in (*config.origins, self._public_url) if url}
        self._scheme = "https" if config.tls else "http"
        self._base_urls: dict[bytes, str] = {}

    def admit(self, headers: dict[bytes, bytes], is_form: bool = False, *, base_url: str = "") -> str:
        """Return the URL at which the caller knows the gateway, or raise `HTTPError`."""
        if self._local_only and not _PROXY_HEADERS.isdisjoint(headers):
            raise HTTPError(403, f"The request came through a proxy, and `auth` is not set. {_ADD_AUTH}")
        host = headers.get(b"host", b"")
        base_url = base_url or self._base_urls.get(host) or self._admit_host(host)
        # The gateway's pages send no referrer, so their forms name no origin. Those carry a token.
        if is_form and headers.get(b"origin") == b"null":
            return base_url
        if b"origin" in headers and not self._is_friendly(headers[b"origin"].decode("latin-1").lower(), host):
            raise HTTPError(
                403, "Pages from this origin may not call the gateway. Add it to `origins` in the config."
            )
        return base_url

    def admit_scrape(self, headers: dict[bytes, bytes]) -> str:
        """The same for `/metrics`, which Prometheus asks for under a pod's or a service's name."""
        host = headers.get(b"host", b"").lower()
        # With `auth` it takes an admin's credential, which a rebound page does not have.
        if _HOST.fullmatch(host) and (self._authenticates or _INTERNAL_HOST.fullmatch(host)):
            return self.admit(headers, base_url=self._public_url or f"{self._scheme}://{host.decode()}")
        return self.admit(headers)

    def _admit_host(self, header: bytes) -> str:
        found = _HOST.fullmatch(header.lower())
        name = found[1].decode() if found else ""
        # DNS rebinding needs a name, so a bare address is safe wherever the gateway can be reached by one.
        if not (is_loopback(name) or name in self._names or (address_of(name) and not self._on_loopback)):
            raise HTTPError(
                421, "The gateway does not answer to this host name. Set `publicUrl` in the config."
            )
        base_url = self._public_url or f"{self._scheme}://{header.decode()}"
        if len(self._base_urls) < _HOSTS_REMEMBERED:
            self._base_urls[header] = base_url
        return base_url

    def _is_friendly(self, origin: str, host: bytes) -> bool:
        if origin in self._origins or origin == f"{self._scheme}://{host.decode().lower()}":
            return True
        found = _HOST.fullmatch(origin.partition("://")[2].encode("latin-1"))
        return bool(found and is_loopback(found[1].decode()))

    def shares_with(self, origin: bytes) -> bool:
        """Tell whether the config lets pages from this origin read the replies."""
        return origin.decode("latin-1").lower() in self._origins
