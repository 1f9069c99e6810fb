"""One instance's HTTP requests: headers, credentials, cookies, redirects, and failures put in words."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from trunkline.config.launch.prepare import Launch
from trunkline.core.call import Call
from trunkline.core.loops import VIA_HEADER, LoopDetector
from trunkline.observe.log import logger
from trunkline.protocol import envelope
from trunkline.protocol.errors import NotDelivered, RpcError, ServerFailure
from trunkline.protocol.wire import Frame, value_of
from trunkline.upstream.failure_text import bounded, words_of_body
from trunkline.upstream.oauth.errors import AuthorizationNeeded
from trunkline.upstream.transports.http import compression
from trunkline.upstream.transports.http.connection import ClientResponse
from trunkline.upstream.transports.http.cookies import CookieJar
from trunkline.upstream.transports.http.dialing import Dialer, dialer_for
from trunkline.upstream.transports.http.failures import (
    ConnectionDropped,
    HttpStatusError,
    Unauthorized,
    seconds_until,
)
from trunkline.upstream.transports.http.pool import ConnectionPool
from trunkline.upstream.transports.http.urls import Url, parse_url
from trunkline.version import __version__

_REDIRECTS = 5
# A 302 or 303 may follow a POST that has run, so only a GET follows those.
_FOLLOWED = (301, 307, 308)
_FOLLOWED_BY_GET = (*_FOLLOWED, 302, 303)
_USUAL = {"User-Agent": f"trunkline/{__version__}", "Accept": "*/*"}
# Only the client knows these, whatever an entry's `headers` say.
_FRAMING = ("content-length", "transfer-encoding", "accept-encoding")
_DESCRIPTION = re.compile(r'error_description="([^"]*)"')
_CHARSET = re.compile(r'charset="?([\w-]+)', re.IGNORECASE)


class Credentials(Protocol):
    """Supplies the `Authorization` header. Each method raises `NotDelivered` with the remedy if it cannot."""

    # A token never follows a URL that has changed, as one read from a file may.
    url: str

    def stamp(self) -> object:
        """Return a value that changes when the account may have. Cookies are dropped then."""

    async def authorization(self) -> str | None:
        """Return the header's value for the next request, or None to send none."""

    async def renew(self, rejected: str | None, refusal: HttpStatusError) -> str:
        """Return another value after a 401, or a 403 for lack of scope. The request is then repeated."""


class HttpClient:
    """Makes the requests of one instance, on the connections that it shares with the server's others."""

    # Whether a redirect to another origin is followed. It never carries credentials.
    leaves_origin = True
    keeps_cookies = True

    def __init__(
        self,
        name: str,
        launch: Launch,
        credentials: Credentials | None,
        loops: LoopDetector,
    ) -> None:
        self._on_token: Callable[[str], None] | None = None
        assert launch.url is not None
        try:
            self.url = parse_url(launch.url)
        except ValueError:
            raise ServerFailure("its `url` is not a valid address") from None
        self._name = name
        self._launch = launch
        self._loops = loops
        self._credentials = credentials if credentials and credentials.url == launch.url else None
        self._token: str | None = None
        self._account: object = None
        self._cookies: CookieJar | None = None
        self._is_well = False
        self._dialer = dialer_for(self.url.origin)
        # The last request's head, and what it was made from. Most requests differ only in their bodies.
        self._head, self._head_inputs = b"", tuple[object, ...]()
        self.pool = ConnectionPool.join(name)

    async def request(
        self, method: str, url: Url, headers: dict[str, str], body: Frame = b"", call: Call | None = None
    ) -> ClientResponse:
        """Return the response once its head has arrived. Raises `ServerFailure`.

        When a kept connection turns out to be closed, a request is sent again unless it may have had
        an effect: it carries a `call`, and is no GET.
        """
        credentials = self._credentials
        try:
            token = await credentials.authorization() if credentials else None
            response = await self._follow(method, url, headers, body, token, call)
            if credentials and _wants_other_token(response) and self.url.origin.covers(response.url.origin):
                refusal = await self.failure_of(response)
                try:
                    token = await credentials.renew(token, refusal)
                except AuthorizationNeeded:
                    # The server's challenge stays here. The user gets a link of the gateway's.
                    raise
                except NotDelivered as remedy:
                    response.advice = str(remedy)
                else:
                    response = await self._follow(method, url, headers, body, token, call)
        except ServerFailure as failure:
            self._note(method, failure)
            raise
        if response.status < 300:
            self._is_well |= method == "POST"
        elif response.status == 429 or response.status >= 500:
            self._note(method, await self.failure_of(response))
        return response

    def _note(self, method: str, failure: ServerFailure) -> None:
        """Log the beginning of an outage. A server that never worked is the lifecycle's to report."""
        if method == "POST" and self._is_well:
            self._is_well = False
            logger.warning("%s: %s", self._name, failure)

    async def _follow(
        self,
        method: str,
        url: Url,
        headers: dict[str, str],
        body: Frame,
        token: str | None,
        call: Call | None,
    ) -> ClientResponse:
        if token != self._token:
            self._change_token(token)
        redirects, may_reuse = 0, True
        while redirects <= _REDIRECTS:
            dialer = self._dialer if url.origin == self.url.origin else dialer_for(url.origin)
            cookie = self._cookies.header_for(url) if self._cookies else ""
            via = self._loops.header_for(self._name)
            if (inputs := (method, url, headers, token, cookie, via)) != self._head_inputs:
                self._head, self._head_inputs = self._write_head(dialer, *inputs), inputs
            length = b"Content-Length: %d\r\n\r\n" % len(body) if body else b"\r\n"
            head = self._head + length
            connection = (may_reuse and self.pool.take_idle(dialer)) or await self.pool.dial(dialer)
            if call is not None:
                call.sending()
            response = connection.send(url, head, body)
            try:
                while not response.status:
                    await response.arrival()
            except BaseException as error:
                response.close()
                if isinstance(error, ConnectionDropped) and connection.responses and not response.has_begun:
                    self.pool.note_early_close()
                    if call is None or method == "GET":
                        may_reuse = False
                        continue
                raise
            for header in response.cookies if self.keeps_cookies else ():
                self._cookies = self._cookies or CookieJar()
                self._cookies.take(url, header.decode(errors="replace"))
            if response.status < 300 or (moved := _redirect(method, response)) is None:
                return response
            if not (self.leaves_origin or self.url.origin.covers(moved.origin)):
                return response
            await response.excerpt(0.05)
            url, redirects = moved, redirects + 1
        raise NotDelivered(f"it redirects more than {_REDIRECTS} times; check its `url`")

    def _change_token(self, token: str | None) -> None:
        assert self._credentials is not None
        account = self._credentials.stamp()
        if account != self._account:
            self._cookies = None
        self._token, self._account = token, account
        if token and self._on_token:
            self._on_token(token.split()[-1])

    def report_tokens_to(self, on_token: Callable[[str], None]) -> None:
        """Have each credential that is made here told before it is sent, so that it can be blanked."""
        self._on_token = on_token
        if self.url.basic:
            on_token(self.url.basic.split()[-1])

    def _write_head(
        self,
        dialer: Dialer,
        method: str,
        url: Url,
        headers: dict[str, str],
        token: str | None,
        cookie: str,
        via: str,
    ) -> bytes:
        fields = [("Host", url.origin.authority), ("Accept-Encoding", compression.ACCEPTED), *_USUAL.items()]
        if self.url.origin.covers(url.origin):
            fields.append(("Authorization", self.url.basic or ""))
            for name, value in self._launch.headers.items():
                if name.lower() == "cookie":
                    cookie = f"{value}; {cookie}" if cookie else value
                elif name.lower() not in _FRAMING:
                    fields.append((name, value))
            fields.append(("Authorization", token or ""))
        if "Cookie" in headers:
            cookie = "; ".join(filter(None, (cookie, headers["Cookie"])))
        fields += [*headers.items(), ("Cookie", cookie), (VIA_HEADER, via)]
        target = url.target
        if proxy := dialer.forwarding_proxy:
            target = url.absolute
            fields.append(("Proxy-Authorization", proxy.basic or ""))
        lines = {
            name.lower(): f"{name}: {value.strip()}\r\n"
            for name, value in fields
            if value or name in headers or self._launch.headers.get(name) == ""
        }
        head = f"{method} {target} HTTP/1.1\r\n{''.join(lines.values())}"
        if not head.count("\n") == head.count("\r") == len(lines) + 1 or "\0" in head:
            raise NotDelivered("a header for it holds a line break")
        return head.encode(errors="replace")

    def words_of(self, body: bytes, response: ClientResponse | None = None) -> str:
        """Return what a body says, bounded and without secrets."""
        charset = _CHARSET.search((response and response.header(b"content-type")) or "")
        return words_of_body(body, self._secrets(), charset[1] if charset else "utf-8")

    def quotes_secret(self, error: RpcError) -> bool:
        text = json.dumps(value_of(error.fields), ensure_ascii=False)
        return any(secret in text for secret in self._secrets())

    def _secrets(self) -> list[str]:
        values = [header.split()[-1] for header in (self._token, self.url.basic) if header]
        values += self._cookies.values() if self._cookies else ()
        return [*self._launch.secrets, *(value for value in values if len(value) >= 8)]

    async def failure_of(self, response: ClientResponse) -> HttpStatusError:
        """Read and close a response whose status is no success."""
        body, secrets = await response.excerpt(), self._secrets()
        reason = bounded(response.reason.decode(errors="replace"), secrets)[:100]
        words, challenge = self.words_of(body, response), response.header(b"www-authenticate")
        if (described := _DESCRIPTION.search(challenge or "")) and described[1] not in words:
            words = bounded(f"{described[1]} {words}", secrets)
        if words.lower() in (reason.lower(), f"{response.status} {reason}".lower()):
            words = ""
        wait, seconds = response.header(b"retry-after") or "", None
        if is_number := bool(re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", wait)):
            seconds = float(wait)
        elif wait and (seconds := seconds_until(wait)) is not None:
            seconds = max(seconds, 0)
        advice = f"retry in {wait} s" if is_number else wait and f"retry after {wait}"
        return (Unauthorized if response.status == 401 else HttpStatusError)(
            response.status,
            reason,
            words,
            response.advice or bounded(advice or self._advice(response), secrets),
            retry_after=seconds,
            challenge=challenge,
            error=_rpc_error(body),
        )

    def _advice(self, response: ClientResponse) -> str:
        if response.status < 400 and (location := response.header(b"location")):
            with suppress(ValueError):
                moved = response.url.join(location)
                return f"it points to {moved._replace(target=moved.path).absolute}; check its `url`"
        if response.status == 407:
            return "check the user and password in HTTP_PROXY"
        if response.status not in (401, 403):
            return ""
        if not self.url.origin.covers(response.url.origin):
            return (
                f"it redirects to {response.url.origin.authority}, which gets no credentials; check its `url`"
            )
        if self._token:
            return "check what the account that logged in is allowed to do"
        if self._launch.headers:
            return "check the credentials in its `headers`"
        if self.url.basic or "?" in self.url.target:
            return "check the credentials in its `url`"
        return "its entry sends no credentials"

    async def close(self) -> None:
        self.pool.leave()


def _wants_other_token(response: ClientResponse) -> bool:
    return response.status == 401 or (
        response.status == 403 and "insufficient_scope" in (response.header(b"www-authenticate") or "")
    )


def _redirect(method: str, response: ClientResponse) -> Url | None:
    if response.status in (_FOLLOWED_BY_GET if method == "GET" else _FOLLOWED) and (
        location := response.header(b"location")
    ):
        with suppress(ValueError):
            return response.url.join(location)
    return None


def _rpc_error(body: bytes) -> RpcError | None:
    with suppress(envelope.Unreadable):
        message = envelope.parse(body, mend=True)
        if isinstance(message, envelope.Message) and message.error is not None:
            return envelope.error_of(message.error)
    return None
