"""An HTTP request, its response and its refusal, as route handlers see them."""

import re
from collections.abc import Sequence

from msgspec import Struct

from trunkline.protocol.wire import Frame

Headers = Sequence[tuple[bytes, bytes]]
# Where MCP is served. The groups are a server or a toolset, if one is named, and the transport.
ENDPOINT_PATH = re.compile(r"(?:/servers/(.+)|/toolsets/(.+))?/(mcp|sse)/?", re.DOTALL)


class Request(Struct, gc=False):
    """An HTTP request's method, target and headers."""

    method: str
    path: str
    query: bytes
    # Names are in lower case. The values of a repeated header are joined with commas.
    headers: dict[bytes, bytes]
    base_url: str = ""


class Response(Struct, gc=False):
    """An HTTP response that is sent whole."""

    status: int
    body: Frame = b""
    content_type: bytes = b"application/json"
    headers: Headers = ()


class Sender(Struct, frozen=True):
    """Whom a request without a credential is counted against."""

    # The other end of the connection.
    peer: str
    # Whom the peer speaks for, if it may be a proxy. Otherwise the peer again.
    client: str


class HTTPError(Exception):
    """Ends a request with an HTTP error. The text says why, and what to do."""

    def __init__(self, status: int, text: str, headers: Headers = ()) -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers


def gateway_root(url: str) -> str:
    """Return a gateway's URL or path without the `/mcp` that people may write at its end."""
    return url.rstrip("/").removesuffix("/mcp")


def require_json(request: Request) -> None:
    # A web page can send other types to any address without the browser asking first.
    kind = request.headers.get(b"content-type", b"")
    if kind != b"application/json" and not kind.lower().startswith(b"application/json"):
        raise HTTPError(415, "Send the header Content-Type: application/json.")
