"""Inflates compressed request bodies (RFC 9110, section 8.4), a bounded piece at a time."""

import zlib
from collections.abc import Iterator

from trunkline.core.http import HTTPError

# What one step reads and writes at most. A step takes about a millisecond.
_STEP_IN, _STEP_OUT = 2**14, 2**18
# A gzip body may be several members in a row. Empty ones cost time and count against no other limit.
_MOST_MEMBERS = 4096
_ACCEPTED = ((b"accept-encoding", b"gzip, deflate"),)


def coding_of(headers: dict[bytes, bytes]) -> bytes | None:
    """Return how a request's body is compressed, if it is. Raises `HTTPError` for an unknown way."""
    found = None
    for header, status in ((b"content-encoding", 415), (b"transfer-encoding", 501)):
        for name in map(bytes.strip, headers.get(header, b"").lower().split(b",")):
            if name in (b"", b"identity", b"chunked"):
                continue
            if found or name not in (b"gzip", b"x-gzip", b"deflate"):
                raise HTTPError(
                    status, "Send the body plain, or compressed once by gzip or deflate.", _ACCEPTED
                )
            found = name
    return found


def inflate(body: bytes | bytearray, coding: bytes) -> Iterator[bytes]:
    """Yield the output of each step, which may be empty. Raises `HTTPError`."""
    if coding != b"deflate":
        window = zlib.MAX_WBITS | 16
    else:
        # Some clients leave out the zlib wrapper, whose first two bytes are a multiple of 31.
        is_wrapped = body[:1] and body[0] & 15 == zlib.DEFLATED and int.from_bytes(body[:2]) % 31 == 0
        window = zlib.MAX_WBITS if is_wrapped else -zlib.MAX_WBITS
    position = 0
    try:
        for _ in range(_MOST_MEMBERS):
            member = zlib.decompressobj(window)
            while not member.eof:
                given = body[position : position + _STEP_IN]
                piece = member.decompress(given, _STEP_OUT)
                if not (given or piece or member.eof):
                    raise zlib.error("it is cut short")
                position += len(given) - len(member.unused_data if member.eof else member.unconsumed_tail)
                yield piece
            if position == len(body):
                return
        raise zlib.error(f"it has over {_MOST_MEMBERS} members")
    except zlib.error as error:
        raise HTTPError(400, f"The body is not valid {coding.decode()}: {error}. Send it plain.") from None
