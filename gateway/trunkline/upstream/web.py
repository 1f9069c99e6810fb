"""HTTP requests to one server: proxies, certificates, redirects, logins, and failures put in words."""

import ipaddress
import ssl
import urllib.request
from contextlib import suppress
from functools import cache

import aiohttp
import truststore
from yarl import URL

from trunkline import __version__
from trunkline.config.launch import Launch
from trunkline.protocol.errors import NotDelivered, ServerFailure
from trunkline.upstream.oauth import Login

# What aiohttp raises when a request or its reply breaks off.
BROKEN = (aiohttp.ClientError, OSError)
_REDIRECTS = 5
# Servers commonly close an idle connection after 5 s. A request that races with that close may or may
# not have run, so connections are given up sooner.
_KEEP_ALIVE = 3


class Rejected(ServerFailure):
    """An HTTP error status that came without a JSON-RPC error."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        text = f"it answered HTTP {response.status} {response.reason or ''}".rstrip()
        if (wait := response.headers.get("Retry-After", "")).isdecimal():
            text += f"; retry in {wait} s"
        elif response.status in (401, 403):
            text += "; check the credentials in its `headers`"
        super().__init__(text)
        self.status = response.status


@cache
def _certificates() -> ssl.SSLContext:
    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _proxy_for(url: URL) -> str | None:
    host = url.host or ""
    with suppress(ValueError):
        if ipaddress.ip_address(host).is_loopback:
            return None
    if host == "localhost" or urllib.request.proxy_bypass(f"{host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


class Web:
    def __init__(self, name: str, launch: Launch, *, may_log_in: bool) -> None:
        assert launch.url is not None
        try:
            self.url = URL(launch.url)
        except ValueError:
            raise ServerFailure("its `url` is not a valid address") from None
        self._headers = launch.headers
        has_credential = self.url.user or any(key.lower() == "authorization" for key in launch.headers)
        self._login = Login(name, launch.url) if may_log_in and not has_credential else None
        # Worked out once: aiohttp's own lookup costs a trip to a thread for every request.
        self._proxy = _proxy_for(self.url)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE),
            timeout=aiohttp.ClientTimeout(total=None),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": f"trunkline/{__version__}"},
            read_bufsize=2**20,
        )

    async def request(
        self, method: str, url: URL, headers: dict[str, str], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        """Return the response, which the caller releases. Raises `ServerFailure`."""
        token = await self._login.authorization() if self._login else None
        response = await self._follow(method, url, headers, body, token)
        if response.status == 401 and self._login:
            response.release()
            response = await self._follow(method, url, headers, body, await self._login.renew(token))
        return response

    async def _follow(
        self, method: str, url: URL, headers: dict[str, str], body: bytes | None, token: str | None
    ) -> aiohttp.ClientResponse:
        for _ in range(_REDIRECTS):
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
                    ssl=_certificates() if url.scheme == "https" else True,
                )
                if response.status not in (301, 302, 307, 308) or "Location" not in response.headers:
                    return response
                response.release()
                url = url.join(URL(response.headers["Location"]))
            except aiohttp.ClientConnectorError as error:
                cause = getattr(error, "certificate_error", None) or error.os_error
                raise NotDelivered(f"cannot connect to {error.host}:{error.port}: {cause}") from None
            except (*BROKEN, ValueError) as error:
                # The error's own text may hold the URL, and with it a secret.
                raise ServerFailure(f"the HTTP request failed ({type(error).__name__})") from None
        raise NotDelivered(f"it redirects more than {_REDIRECTS} times; check its `url`")

    async def close(self) -> None:
        await self._session.close()
