"""An HTTP request, its response and its refusal, as route handlers see them."""

from collections.abc import Sequence

from msgspec import Struct

Headers = Sequence[tuple[bytes, bytes]]


class Request(Struct, gc=False):
    method: str
    path: str
    query: bytes
    # Names are in lower case. The values of a repeated header are joined with commas.
    headers: dict[bytes, bytes]
    base_url: str = ""


class Response(Struct, gc=False):
    status: int
    body: bytes = b""
    content_type: bytes = b"application/json"
    headers: Headers = ()


class HTTPError(Exception):
    """Ends a request with an HTTP error. The text says why, and what to do."""

    def __init__(self, status: int, text: str, headers: Headers = ()) -> None:
        super().__init__(text)
        self.status = status
        self.headers = headers
