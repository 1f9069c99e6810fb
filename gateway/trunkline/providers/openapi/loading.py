"""Fetches a server's description and builds its `Service`, once for all instances that have the same."""

import asyncio
import hashlib
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl, urldefrag, urlsplit
from urllib.request import url2pathname
from weakref import WeakValueDictionary

from trunkline.config.launch.prepare import Launch
from trunkline.protocol.errors import ServerFailure
from trunkline.providers.openapi.documents import MOST_MEGABYTES, Unusable
from trunkline.providers.openapi.operations import Service
from trunkline.upstream.adapter import OpenHttp
from trunkline.upstream.transports.http.urls import parse_url

_ACCEPT = {"Accept": "application/json, application/yaml, */*"}
_FETCH_SECONDS = 60

_services: WeakValueDictionary[object, Service] = WeakValueDictionary()
_building: dict[object, asyncio.Future[Service]] = {}


def is_web_address(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


async def load_service(launch: Launch, base_url: str | None, open_http: OpenHttp) -> Service:
    assert launch.openapi is not None
    address = (
        urldefrag(launch.openapi).url if is_web_address(launch.openapi) else Path(launch.openapi).as_uri()
    )
    loop = asyncio.get_running_loop()

    def read(other: str) -> bytes:
        """A description may refer to others beside it, and to nothing else that the gateway can reach."""
        if urlsplit(other)[:2] != urlsplit(address)[:2]:
            raise Unusable("it lies elsewhere than the description; bundle the two into one file")
        if is_web_address(other):
            return asyncio.run_coroutine_threadsafe(fetch(other), loop).result(_FETCH_SECONDS + 5)
        return _read_file(other)

    async def fetch(url: str) -> bytes:
        return await _fetch(url, base_url, open_http)

    supplied = {("header", name.lower()) for name in launch.headers}
    supplied |= {("query", name) for name in fixed_query(base_url or "")}
    try:
        data = await (fetch(address) if is_web_address(address) else asyncio.to_thread(_read_file, address))
        digest = await asyncio.to_thread(lambda: hashlib.sha256(data).digest())
        return await _shared(
            (address, digest, frozenset(supplied)), lambda: Service(address, data, read, supplied)
        )
    except Unusable as problem:
        raise ServerFailure(f"its `openapi` description cannot be used: {problem}") from None


def fixed_query(url: str) -> list[str]:
    return [name for name, _ in parse_qsl(urlsplit(url).query, keep_blank_values=True)]


async def _shared(key: object, build: Callable[[], Service]) -> Service:
    if service := _services.get(key):
        return service
    building = _building.get(key)
    if building is None or building.get_loop() is not asyncio.get_running_loop():
        building = _building[key] = asyncio.ensure_future(asyncio.to_thread(build))
        building.add_done_callback(
            lambda done: (_building.pop(key, None), done.cancelled() or done.exception())
        )
    service = _services[key] = await asyncio.shield(building)
    return service


def _read_file(address: str) -> bytes:
    path = url2pathname(urlsplit(address).path)
    try:
        with open(path, "rb") as file:
            return file.read((MOST_MEGABYTES << 20) + 1)
    except (OSError, ValueError) as error:
        raise Unusable(f"{path}: {getattr(error, 'strerror', error)}; check the path") from None


async def _fetch(url: str, base_url: str | None, open_http: OpenHttp) -> bytes:
    """A description is often on another host than its service, so credentials go there only if it asks."""
    try:
        may_sign = base_url is None or parse_url(base_url).origin.covers(parse_url(url).origin)
        async with asyncio.timeout(_FETCH_SECONDS):
            for is_signed in (False, True):
                http = open_http(base_url if is_signed and base_url else url, is_signed)
                try:
                    response = await http.request("GET", parse_url(url), _ACCEPT)
                    if response.status == 200:
                        try:
                            return bytes(await response.body(MOST_MEGABYTES << 20))
                        finally:
                            response.close()
                    failure = await http.failure_of(response)
                finally:
                    await http.close()
                if failure.status not in (401, 403) or not may_sign:
                    break
        raise failure
    except TimeoutError:
        raise Unusable(f"it did not arrive within {_FETCH_SECONDS} s") from None
    except ValueError:
        raise Unusable("its address is not valid") from None
    except ServerFailure as problem:
        raise Unusable(str(problem)) from None
