"""HTTP requests to one server: proxies, certificates, redirects, logins, and failures put in words."""

import socket
import urllib.request
from contextlib import suppress

import aiohttp
from yarl import URL

from trunkline.config.launch.prepare import Launch
from trunkline.core.loops import VIA_HEADER, LoopDetector
from trunkline.observe.log import logger
from trunkline.protocol.errors import NotDelivered, ServerFailure
from trunkline.upstream.oauth.login import Login
from trunkline.util.network import is_loopback, system_certificates
from trunkline.version import __version__

# What aiohttp raises when a request or its reply breaks off.
BROKEN = (aiohttp.ClientError, OSError)
_REDIRECTS = 5
# Servers commonly close an idle connection after 5 s. A request that races with that close may or may
# not have run, so connections are given up sooner.
_KEEP_ALIVE = 3
# aiohttp's own 8 KB is less than some sites' cookies and security policies.
_LONGEST_HEADER = 2**16
# A NAT or a host that went away drops a quiet stream without a word, so the kernel probes it.
# macOS has its own name for the first of these.
_PROBES = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}
_CAUSES: dict[type[Exception], str] = {
    aiohttp.ServerDisconnectedError: "it closed the connection without an answer",
    aiohttp.ClientResponseError: "its answer is not valid HTTP; check its `url`",
}


class HttpStatusError(ServerFailure):
    """An HTTP error status that came without a JSON-RPC error."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        text = f"it answered HTTP {response.status} {response.reason or ''}".rstrip()
        if wait := response.headers.get("Retry-After"):
            text += f"; retry in {wait} s" if wait.isdecimal() else f"; retry after {wait}"
        elif response.status in (401, 403):
            text += "; check the credentials in its `headers`"
        # aiohttp hands over bytes that are not UTF-8 as surrogates, which JSON cannot hold.
        super().__init__(text.encode(errors="replace").decode()[:300])
        self.status = response.status


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _PROBES.items():
        with suppress(AttributeError, OSError):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made


def _proxy_for(url: URL) -> str | None:
    host = url.host or ""
    if is_loopback(host) or urllib.request.proxy_bypass(f"{host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if proxy is None or proxy.lower().startswith(("http://", "https://")):
        return proxy
    if "://" in proxy:
        raise NotDelivered("its proxy is not an HTTP proxy; name one in HTTPS_PROXY, or use NO_PROXY")
    return f"http://{proxy}"


def _is_redirect(response: aiohttp.ClientResponse) -> bool:
    # A 302 may follow a POST that has run, so only a GET follows it.
    statuses = (301, 302, 307, 308) if response.method == "GET" else (301, 307, 308)
    return response.status in statuses and "Location" in response.headers


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


class HttpClient:
    def __init__(self, name: str, launch: Launch, login: Login | None, loops: LoopDetector) -> None:
        assert launch.url is not None
        try:
            self.url = URL(launch.url)
        except ValueError:
            raise ServerFailure("its `url` is not a valid address") from None
        self._name = name
        self._loops = loops
        self._is_well = False
        self._headers = launch.headers
        # A token never follows a URL that has changed, as one read from a file may.
        self._login = login if login and login.url == launch.url else None
        # Worked out once: aiohttp's own lookup costs a trip to a thread for every request.
        self._proxy = _proxy_for(self.url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_KEEP_ALIVE, socket_factory=_probing_socket
            ),
            max_field_size=_LONGEST_HEADER,
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"trunkline/{__version__}"},
        )

    async def request(
        self, method: str, url: URL, headers: dict[str, str], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """Return the response, which the caller releases. Raises `ServerFailure`."""
        if via := self._loops.header_for(self._name):
            headers = {**headers, VIA_HEADER: via}
        token = await self._login.authorization() if self._login else None
        try:
            response = await self._follow(method, url, headers, body, token)
            if response.status == 401 and self._login:
                response.release()
                response = await self._follow(method, url, headers, body, await self._login.renew(token))
        except ServerFailure as failure:
            self._note(method, failure)
            raise
        self._note(
            method, HttpStatusError(response) if response.status == 429 or response.status >= 500 else None
        )
        return response

    def _note(self, method: str, failure: ServerFailure | None) -> None:
        """Log the beginning of an outage. A server that never worked is the supervisor's to report."""
        if method == "POST":
            if failure and self._is_well:
                logger.warning("%s: %s", self._name, failure)
            self._is_well = failure is None

    async def _follow(
        self, method: str, url: URL, headers: dict[str, str], body: bytes | None, token: str | None
    ) -> aiohttp.ClientResponse:
        for _ in range(1 + _REDIRECTS):
            at_home = url is self.url or _origin(url) == _origin(self.url)
            sent = {**self._headers, **headers} if at_home else headers
            if token and at_home:
                sent["Authorization"] = token
            try:
                response = await self._session.request(
                    method,
                    url,
                    headers=sent,
                    data=body,
                    allow_redirects=False,
                    proxy=self._proxy if at_home else _proxy_for(url),
                    ssl=system_certificates() if url.scheme == "https" else True,
                )
                if not _is_redirect(response):
                    return response
                response.release()
                url = url.join(URL(response.headers["Location"]))
            except aiohttp.ClientConnectorError as error:
                cause = getattr(error, "certificate_error", None) or error.os_error
                raise NotDelivered(f"cannot connect to {error.host}:{error.port}: {cause}") from None
            except aiohttp.ClientHttpProxyError as error:
                raise NotDelivered(f"the proxy answered HTTP {error.status}; check HTTPS_PROXY") from None
            except (*BROKEN, ValueError) as error:
                # The error's own text may hold the URL, and with it a secret.
                unnamed = f"the HTTP request failed ({type(error).__name__})"
                raise ServerFailure(_CAUSES.get(type(error), unnamed)) from None
        raise NotDelivered(f"it redirects more than {_REDIRECTS} times; check its `url`")

    async def close(self) -> None:
        await self._session.close()
