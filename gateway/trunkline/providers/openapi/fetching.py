"""Gets the bytes of a description's documents, from files or the web.

A description is often on another host than its service. So it is asked for without credentials, and its last
good copy is kept for when that host is down.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from trunkline.config.places import state_dir
from trunkline.observe.log import logger
from trunkline.protocol.errors import ServerFailure
from trunkline.providers.openapi.documents import MOST_MEGABYTES, Unusable
from trunkline.upstream.adapter import OpenHttp
from trunkline.upstream.oauth.errors import OAuthFailure
from trunkline.upstream.transports.http.failures import HttpStatusError
from trunkline.upstream.transports.http.urls import parse_url
from trunkline.util.files import write_atomically

_FETCH_SECONDS = 60
# With a copy at hand, a silent host is not worth a call's whole timeout.
_SECONDS_WITH_COPY = 10
_MOST_COPIES = 500
_ACCEPT = {"Accept": "application/json, application/yaml, */*"}

_under_way: dict[Hashable, asyncio.Future[Any]] = {}


def is_web_address(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def read_file(address: str) -> bytes:
    parts = urlsplit(address)
    # A host is that of a Windows share.
    path = url2pathname(f"//{parts.netloc}{parts.path}" if parts.netloc else parts.path)
    try:
        with open(path, "rb") as file:
            return file.read((MOST_MEGABYTES << 20) + 1)
    except (OSError, ValueError) as error:
        raise Unusable(f"{path}: {getattr(error, 'strerror', error)}; check the path") from None


async def once_for_all(key: Hashable, work: Callable[[], Awaitable[Any]]) -> Any:
    """Join the same work if it is under way, as when a team's instances all start at once."""
    key = asyncio.get_running_loop(), key
    if (running := _under_way.get(key)) is None:
        running = _under_way[key] = asyncio.ensure_future(work())
        running.add_done_callback(lambda done: (_under_way.pop(key), done.cancelled() or done.exception()))
    return await asyncio.shield(running)


class Fetcher:
    """Fetches the documents for one start of an instance."""

    def __init__(self, name: str, base_url: str | None, open_http: OpenHttp) -> None:
        self._name, self._base_url, self._open_http = name, base_url, open_http
        self._public: dict[str, bytes] = {}
        self.sent_credentials = False

    async def fetch(self, url: str) -> bytes:
        """Raises `Unusable`, or `OAuthFailure` with the way to log in."""
        try:
            try:
                return await self._without_credentials(url)
            except HttpStatusError as refusal:
                if refusal.status == 404:
                    refusal.advice = "give the address of the description itself, often /openapi.json"
                if refusal.status not in (401, 403):
                    raise
                # A 403 is also what a file host says to a link that has expired.
                if self._base_url is None and refusal.status == 403:
                    refusal.advice = "if it needs the service's credentials, set `baseUrl`"
                    raise
                if self._base_url and not parse_url(self._base_url).origin.covers(parse_url(url).origin):
                    refusal.advice = "it is on another host than the service, so it gets no credentials"
                    raise
            self.sent_credentials = True
            return await self._get(url, _FETCH_SECONDS, is_signed=True)
        except OAuthFailure:
            raise
        except ValueError:
            raise Unusable("its address is not valid") from None
        except ServerFailure as problem:
            raise Unusable(str(problem)) from None

    async def _without_credentials(self, url: str) -> bytes:
        copy = _copy_of(url)
        seconds = _SECONDS_WITH_COPY if copy.exists() else _FETCH_SECONDS
        try:
            self._public[url] = await once_for_all(url, partial(self._get, url, seconds, is_signed=False))
        except ServerFailure as failure:
            if not isinstance(failure, HttpStatusError) or failure.status == 429 or failure.status >= 500:
                with suppress(OSError):
                    data = await asyncio.to_thread(copy.read_bytes)
                    logger.warning("%s: using the last copy of its description: %s", self._name, failure)
                    return data
            raise
        return self._public[url]

    async def _get(self, url: str, seconds: float, *, is_signed: bool) -> bytes:
        http = self._open_http(self._base_url if is_signed and self._base_url else url, is_signed)
        try:
            async with asyncio.timeout(seconds):
                response = await http.request("GET", parse_url(url), _ACCEPT)
                try:
                    if response.status != 200:
                        raise await http.failure_of(response)
                    return bytes(await response.body(MOST_MEGABYTES << 20))
                finally:
                    response.close()
        except TimeoutError:
            raise ServerFailure(f"it did not arrive within {seconds} s") from None
        finally:
            await http.close()

    def keep_copies(self) -> None:
        """For when the documents have proved usable. It blocks."""
        # Without a copy the server works as long as its description can be fetched.
        with suppress(OSError):
            for url, data in self._public.items():
                write_atomically(copy := _copy_of(url), data)
            if self._public:
                for old in sorted(copy.parent.iterdir(), key=lambda f: f.stat().st_mtime)[:-_MOST_COPIES]:
                    old.unlink()


def _copy_of(url: str) -> Path:
    return state_dir() / "descriptions" / hashlib.sha256(url.encode()).hexdigest()[:32]
