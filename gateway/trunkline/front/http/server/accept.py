"""Reads the `Accept` header (RFC 9110, section 12.5.1) for the two types that MCP answers in."""

import re
from functools import lru_cache
from typing import NamedTuple

_REFUSED = re.compile(rb"(?:^|;)\s*q\s*=\s*0(?:\.0*)?\s*(?:;|$)")


class Accepted(NamedTuple):
    """Which answers a client takes."""

    json: bool
    stream: bool
    # It asked for streams, and did not merely send `*/*`, as curl and most libraries do unasked.
    expects_stream: bool


@lru_cache(64)
def accepted(header: bytes | None) -> Accepted:
    ranges = {}
    for item in (header or b"*/*").lower().split(b","):
        name, _, parameters = item.partition(b";")
        ranges[name.strip()] = not _REFUSED.search(parameters)
    anything = ranges.get(b"*/*", False)
    json = ranges.get(b"application/json", ranges.get(b"application/*", anything))
    stream = ranges.get(b"text/event-stream", ranges.get(b"text/*"))
    return Accepted(json, anything if stream is None else stream, bool(stream))
