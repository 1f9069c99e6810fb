"""An HTTP request and its response, as handlers see them."""

from msgspec import Struct

from trunkline.access.refusal import Headers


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
