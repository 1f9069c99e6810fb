"""Cache keys: equal for requests that mean the same, and for no others."""

import hashlib
import json
from contextlib import suppress
from typing import Any

from msgspec import Raw

from trunkline.protocol import wire

# Parsing holds up every other call. Larger requests match only when they are written alike.
LARGEST_PARSED = 1 << 20


def _sorted_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("Servers differ on which of two equal keys counts")
    return dict(sorted(pairs))


# Numbers stay as they were written: as floats, two long ones could become equal.
_decoder = json.JSONDecoder(object_pairs_hook=_sorted_object, parse_int=Raw, parse_float=Raw)


def key_of(*parts: Any) -> str:
    """Hash JSON values, ignoring key order, white space and the way strings are escaped."""
    text = wire.freeze(parts)
    if len(text) <= LARGEST_PARSED:
        # What has no canonical form is hashed as it stands, which can cost a hit but never gives a wrong one.
        with suppress(ValueError, RecursionError):
            text = wire.freeze(_decoder.decode(str(text, "utf-8")))
    return hashlib.sha256(wire.encode(text)).hexdigest()
