"""A request from the console's page, and who has sent it."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import msgspec

from trunkline.core.caller import Caller, Endpoint
from trunkline.core.http import HTTPError
from trunkline.front.http.server.exchange import Exchange
from trunkline.front.http.web.browser import Visitor
from trunkline.front.http.web.request import WebRequest
from trunkline.protocol import wire

T = TypeVar("T")


class ConsoleRequest(NamedTuple):
    """What a screen's handler gets."""

    visitor: Visitor
    query: dict[str, str]
    body: bytes
    web: WebRequest
    exchange: Exchange
    # What `/mcp` serves, which `serve --toolset` narrows.
    endpoint: Endpoint
    # Tells who the browser is by now, or raises `HTTPError`.
    identify: Callable[[], Awaitable[Visitor]]

    @property
    def caller(self) -> Caller:
        principal = self.visitor.principal
        # Every tool under its own name, though clients may be shown tool search in their place.
        endpoint = msgspec.structs.replace(self.endpoint, discovery="list")
        return Caller(principal.name, None, {}, principal, endpoint, address=self.web.address)

    def read(self, kind: type[T]) -> T:
        return read_body(self.body, kind)


def read_body(body: bytes, kind: type[T]) -> T:
    try:
        return wire.decode(msgspec.json.Decoder(kind), body)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise HTTPError(400, f"The request cannot be read: {error}.") from None
