"""Cache keys: equal for requests that mean the same, and for no others."""

import hashlib
import json
from contextlib import suppress
from functools import lru_cache
from typing import Any

from msgspec import Raw

from trunkline.protocol import wire
from trunkline.protocol.counting import has_more_values

# Parsing holds up every other call. Larger requests match only when they are written alike.
LARGEST_PARSED = 1 << 20
_MOST_PARSED_VALUES = 20_000
_LARGEST_REMEMBERED = 512


def _sorted_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("Servers differ on which of two equal keys counts")
    return dict(sorted(pairs))


# Numbers stay as they were written: as floats, two long ones could become equal.
_decoder = json.JSONDecoder(object_pairs_hook=_sorted_object, parse_int=Raw, parse_float=Raw)


def key_of(*parts: Any) -> str:
    """Hash JSON values, ignoring key order, white space and the way strings are escaped."""
    text = bytes(wire.freeze(parts))
    return _recent_digest(text) if len(text) <= _LARGEST_REMEMBERED else _digest(text)


def _digest(text: bytes) -> str:
    form = Raw(text)
    if len(text) <= LARGEST_PARSED and not has_more_values(text, _MOST_PARSED_VALUES):
        # What has no canonical form is hashed as it stands, which can cost a hit but never gives a wrong one.
        with suppress(ValueError, RecursionError):
            form = wire.freeze(_decoder.decode(text.decode()))
    return hashlib.sha256(wire.encode(form)).hexdigest()


# Parsing is most of what a small hit costs, and a client tends to repeat a request to the letter.
_recent_digest = lru_cache(maxsize=2048)(_digest)
