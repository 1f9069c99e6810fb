"""Finds out which era a server speaks, and opens the conversation in it."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from typing import Any

from trunkline.core.listing import ServerInfo
from trunkline.protocol import envelope, revisions
from trunkline.protocol.errors import (
    METHOD_NOT_FOUND,
    UNSUPPORTED_VERSION,
    NotDelivered,
    RpcError,
    ServerFailure,
)
from trunkline.protocol.revisions import LEGACY, MODERN, NEWEST_LEGACY, TRUNKLINE
from trunkline.protocol.wire import Fields, encode, readable, text_of, value_of
from trunkline.upstream.connection import Connection
from trunkline.upstream.failure_text import words_of_body
from trunkline.upstream.transports.http.failures import HttpStatusError, pause_asked_by
from trunkline.util.tasks import wait_for_all, wait_for_any

# Silence may mean "I ignore that" or "I am still starting". So the first request stays open when the
# other era's is sent after it, and whichever succeeds decides. Few servers ignore `initialize`, while
# some die of a `server/discover`, hence the difference.
_PATIENCE = {"modern": 0.3, "legacy": 20.0}
_OVER_HTTP = 5.0
# The TypeScript SDK also takes a draft of the first revision, which some early servers still name.
_SPOKEN = (*LEGACY, "2024-10-07")
_REVISION = re.compile(r"\d{4}-\d\d-\d\d")


class HandshakeRefused(ServerFailure):
    """A JSON-RPC error in answer to `initialize` or `server/discover`."""

    def __init__(self, method: str, error: RpcError, secrets: tuple[str, ...]) -> None:
        words = words_of_body(encode(error.fields), secrets) or f"error {error.code}"
        super().__init__(f"it refused {method}: {words}")
        self.error = error


def own_meta(connection: Connection) -> Fields:
    """Return the `_meta` of a request that stands for no client."""
    return modern_meta({}) if connection.modern else {}


def modern_meta(capabilities: Any, info: Any = None) -> Fields:
    return {
        revisions.VERSION: MODERN,
        revisions.CAPABILITIES: capabilities,
        revisions.CLIENT_INFO: info or TRUNKLINE,
    }


async def shake_hands(
    connection: Connection, eras: tuple[str, ...], offer: dict[str, Any], info: Any
) -> ServerInfo:
    """Try the eras in order. `offer` and `info` are what the server is told of its client."""
    openers: dict[str, Callable[[], Coroutine[Any, Any, ServerInfo]]] = {
        "modern": lambda: _discover(connection, offer, info),
        "legacy": lambda: _initialize(connection, offer, info),
    }
    attempts: dict[str, asyncio.Task[ServerInfo]] = {}
    try:
        for era in eras:
            attempt = attempts[era] = asyncio.create_task(openers[era]())
            if era != eras[-1]:
                await wait_for_all(
                    [attempt], _OVER_HTTP if connection.transport.links_to_calls else _PATIENCE[era]
                )
                if attempt.done() and _settles_it(attempt.exception()):
                    break
        server_info = await _decide(connection, attempts)
    finally:
        for attempt in attempts.values():
            attempt.cancel()
        await asyncio.gather(*attempts.values(), return_exceptions=True)
    connection.settle(server_info.revision)
    if not connection.modern:
        connection.post(envelope.notification("notifications/initialized", {}))
        await connection.transport.flush()
    return server_info


def _settles_it(failure: BaseException | None) -> bool:
    """Tell whether the other era need not be tried. A 401 may be for just the method that is unknown."""
    if failure is not None and pause_asked_by(failure):
        return True
    return isinstance(failure, NotDelivered | None) and not isinstance(failure, HttpStatusError)


def _error_in(failure: BaseException | None) -> RpcError | None:
    return failure.error if isinstance(failure, HandshakeRefused | HttpStatusError) else None


def _most_telling(attempts: dict[str, asyncio.Task[ServerInfo]]) -> asyncio.Task[ServerInfo]:
    """Of the failed attempts, choose the one in the server's own era."""

    def is_other_era(era: str) -> bool:
        error = _error_in(attempts[era].exception())
        return error is not None and error.code in (METHOD_NOT_FOUND, UNSUPPORTED_VERSION)

    return attempts[min(attempts, key=lambda era: (is_other_era(era), era != "legacy"))]


async def _decide(connection: Connection, attempts: dict[str, asyncio.Task[ServerInfo]]) -> ServerInfo:
    def succeeded(era: str) -> bool:
        return era in attempts and attempts[era].done() and attempts[era].exception() is None

    while not any(map(succeeded, attempts)):
        unanswered = [attempt for attempt in attempts.values() if not attempt.done()]
        if not unanswered:
            return _most_telling(attempts).result()
        await wait_for_any(unanswered, 2)
        done = {each for each in unanswered if each.done()}
        if not done and len(unanswered) > 1 and not connection.transport.links_to_calls:
            # Old Python servers that choke on the probe only exit when their next line arrives.
            connection.post(envelope.request("nudge", "ping", {}))
    if not succeeded("legacy"):
        # A server that accepts a late `initialize` has left the modern era.
        await wait_for_all(attempts.values(), 1)
    return attempts["legacy" if succeeded("legacy") else "modern"].result()


async def _discover(connection: Connection, offer: dict[str, Any], info: Any) -> ServerInfo:
    result = await _open(connection, "server/discover", {}, modern_meta(offer, info))
    versions = value_of(result.get("supportedVersions"))
    if not isinstance(versions, list) or MODERN not in versions:
        raise ServerFailure(f"it does not list protocol revision {MODERN}")
    return _server_info(MODERN, result, envelope.meta_of(result).get(revisions.SERVER_INFO))


async def _initialize(connection: Connection, offer: dict[str, Any], info: Any) -> ServerInfo:
    asked = NEWEST_LEGACY
    while True:
        params = {"protocolVersion": asked, "capabilities": offer, "clientInfo": info or TRUNKLINE}
        try:
            result = await _open(connection, "initialize", params, {})
            break
        except (HandshakeRefused, HttpStatusError) as refusal:
            # A server should offer a revision of its own. Some refuse, and name theirs in `data` or in words.
            named = _REVISION.findall(f"{refusal} {refusal.error and encode(refusal.error.fields)!r}")
            if not (older := [each for each in _SPOKEN if each in named and each < asked]):
                raise
            asked = older[0]
    revision = text_of(result.get("protocolVersion"))
    if revision not in _SPOKEN:
        spoken = revision and readable(revision)
        raise ServerFailure(f"it speaks protocol revision {spoken!r}, which Trunkline does not know")
    return _server_info(revision, result, result.get("serverInfo"))


async def _open(connection: Connection, method: str, params: Fields, meta: Fields) -> Fields:
    try:
        return await connection.wait(connection.send(method, params, meta, None))
    except RpcError as error:
        raise HandshakeRefused(method, error, connection.secrets) from None


def _server_info(revision: str, result: Fields, info: Any) -> ServerInfo:
    def as_dict(raw: Any) -> dict[str, Any]:
        value = value_of(raw)
        return value if isinstance(value, dict) else {}

    return ServerInfo(
        revision, as_dict(result.get("capabilities")), text_of(result.get("instructions")), as_dict(info)
    )
