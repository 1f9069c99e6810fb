"""Fetches what clients publish: their client ID metadata documents, and their keys.

Anyone can name the URL, so a fetch goes only to a public address, and is bounded in size, time and number.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2

from trunkline.access.signin.errors import OAuthRefusal
from trunkline.access.signin.redirects import problem_with
from trunkline.core.http import Sender
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict
from trunkline.util.public_http import PrivateAddress, PublicTransport

DEADLINE_SECONDS = 5
# The second is for while there is no turn to fetch a newer one.
_KEPT_SECONDS, _STALE_SECONDS = 300, 3600
_MAX_DOCUMENTS = 256
# Looking up a name takes a thread, of which the gateway has few.
_MAX_FETCHES = 6
# So that one stranger with a slow host keeps nobody else from signing in.
_MAX_FETCHES_A_PEER, _MAX_FETCHES_A_SENDER = 4, 2


class DocumentUnavailable(OAuthRefusal):
    """A fetch has failed. One text serves every cause, or it would tell which names exist inside."""


class ClientDocuments:
    """Fetches one kind of document, and keeps a few of them for some minutes."""

    def __init__(self, kind: str, max_bytes: int, private_hosts: Collection[str]) -> None:
        """`private_hosts` are those that may have any address."""
        self._kind = kind
        self._max_bytes = max_bytes
        self._private_hosts = private_hosts
        # By URL, the body and when it came.
        self._kept: BoundedDict[str, tuple[bytes, float]] = BoundedDict(_MAX_DOCUMENTS)
        # By URL, who began each fetch under way, and the event of its end.
        self._fetches: dict[str, tuple[Sender, asyncio.Event]] = {}

    async def get(self, url: str, sender: Sender, max_age: float = _KEPT_SECONDS) -> bytes:
        """Raises `OAuthRefusal`."""
        if problem_with(url) or (parts := urlsplit(url)).scheme != "https" or parts.path in ("", "/"):
            raise OAuthRefusal(
                "invalid_client", f"The URL of a client's {self._kind} needs HTTPS and a plain path."
            )
        if not self._is_fresh(url, max_age) and (under_way := self._fetches.get(url)):
            await under_way[1].wait()
        is_busy = url in self._fetches or self._has_no_turn(sender)
        if self._is_fresh(url, _STALE_SECONDS if is_busy else max_age):
            return self._kept[url][0]
        if is_busy:
            raise OAuthRefusal("temporarily_unavailable", "Too many clients are being looked up. Try again.")
        self._fetches[url] = sender, asyncio.Event()
        try:
            self._kept[url] = (body := await self._download(url)), clock.wall()
        finally:
            self._fetches.pop(url)[1].set()
        return body

    def forget(self, url: str) -> None:
        """A faulty document is not kept, so that its mend takes effect at once."""
        self._kept.pop(url, None)

    def _is_fresh(self, url: str, max_age: float) -> bool:
        return url in self._kept and clock.wall() < self._kept[url][1] + max_age

    def _has_no_turn(self, sender: Sender) -> bool:
        senders = [each for each, _ in self._fetches.values()]
        return (
            len(senders) >= _MAX_FETCHES
            or sum(each.peer == sender.peer for each in senders) >= _MAX_FETCHES_A_PEER
            or senders.count(sender) >= _MAX_FETCHES_A_SENDER
        )

    async def _download(self, url: str) -> bytes:
        headers, body = {"accept": "application/json", "accept-encoding": "identity"}, b""
        transport = PublicTransport(self._private_hosts)
        # `ImportError` is for a kind of proxy whose library is missing.
        with suppress(PrivateAddress, httpx2.HTTPError, httpx2.InvalidURL, ImportError, OSError, ValueError):
            async with (
                clock.timeout(DEADLINE_SECONDS),
                httpx2.AsyncClient(transport=transport, trust_env=False, timeout=None) as client,
                client.stream("GET", url, headers=headers) as response,
            ):
                async for piece in response.raise_for_status().aiter_raw():
                    if len(body := body + piece) > self._max_bytes:
                        raise ValueError("too long")
                return body
        raise DocumentUnavailable(
            "invalid_client",
            f"The client's {self._kind} cannot be fetched. It must be at a public address, without a "
            f"redirect, and at most {self._max_bytes} bytes long.",
        )
