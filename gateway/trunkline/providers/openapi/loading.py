"""Builds a server's `Service`, once for all instances that have the same description."""

import asyncio
import hashlib
from pathlib import Path
from urllib.parse import parse_qsl, urldefrag, urlsplit
from weakref import WeakValueDictionary

import anyio

from trunkline.config.launch.prepare import Launch
from trunkline.protocol.errors import ServerFailure
from trunkline.providers.openapi.documents import Unusable
from trunkline.providers.openapi.fetching import (
    Fetcher,
    is_web_address,
    once_for_all,
    read_file,
)
from trunkline.providers.openapi.operations import Service

_services: WeakValueDictionary[object, Service] = WeakValueDictionary()


async def load_service(launch: Launch, fetcher: Fetcher) -> Service:
    assert launch.openapi is not None
    is_web = is_web_address(launch.openapi)
    address = urldefrag(launch.openapi).url if is_web else Path(launch.openapi).as_uri()
    loop, supplied, parts = asyncio.get_running_loop(), frozenset(supplied_by(launch)), []

    def read(other: str) -> bytes:
        """A description may refer to others beside it, and to nothing else that the gateway can reach."""
        if urlsplit(other)[:2] != urlsplit(address)[:2]:
            raise Unusable("it lies elsewhere than the description; bundle the two into one file")
        parts.append(other)
        if is_web:
            return asyncio.run_coroutine_threadsafe(fetcher.fetch(other), loop).result()
        return read_file(other)

    def build() -> Service:
        service = Service(address, data, read, supplied)
        fetcher.keep_copies()
        return service

    async def build_and_share() -> Service:
        # Not one of the loop's own threads: its fetches need those, and an exit waits for them.
        service = await anyio.to_thread.run_sync(build, abandon_on_cancel=True)
        # The key says nothing about other documents, which may change or arrive later.
        if not parts:
            _services[key] = service
        return service

    try:
        data = await (fetcher.fetch(address) if is_web else asyncio.to_thread(read_file, address))
        key = address, await asyncio.to_thread(lambda: hashlib.sha256(data).digest()), supplied
        return _services.get(key) or await once_for_all(key, build_and_share)
    except Unusable as problem:
        raise ServerFailure(f"its `openapi` description cannot be used: {problem}") from None


def supplied_by(launch: Launch) -> dict[tuple[str, str], str]:
    """Return the parameters that the server's settings give, by their place and lower-case name."""
    headers = {name.lower(): value for name, value in launch.headers.items()}
    address = urlsplit(launch.url or "")
    if launch.oauth or address.username:
        headers.setdefault("authorization", "")
    query = parse_qsl(address.query, keep_blank_values=True)
    cookies = [pair.strip().partition("=")[::2] for pair in headers.get("cookie", "").split(";")]
    given = {"header": list(headers.items()), "query": query, "cookie": cookies}
    return {(place, name.lower()): value for place in given for name, value in given[place]}
