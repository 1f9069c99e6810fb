"""A tool's arguments, read so strictly that no server can take them for anything else."""

import json
import math
from collections.abc import Generator
from typing import Any

from msgspec import Raw

from trunkline.protocol.counting import MOST_VALUES, has_more_values
from trunkline.protocol.errors import Refused
from trunkline.protocol.wire import Fields, encode, freeze

# Decoding more would hold up all other calls for too long.
LARGEST_READ = 16 * 2**20
# Up to this size they are read at once.
SMALL = 2**14


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: dict[str, int] = {}
        twice = next(key for at, (key, _) in enumerate(pairs) if seen.setdefault(key, at) != at)
        raise Refused(f"The argument {json.dumps(twice[:100])} is written twice. Write it once.")
    return members


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise Refused("The arguments hold a number that is not finite. Write an ordinary one.")
    return number


_decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_number, parse_float=_number)


def arguments_of(params: Fields) -> Raw:
    arguments = params.get("arguments")
    return arguments if type(arguments) is Raw else freeze(arguments)


def read_arguments(raw: Raw) -> dict[str, Any]:
    """Return them as plain values, or raise `Refused`."""
    try:
        arguments = _decoder.raw_decode(encode(raw).decode())[0]
    except (ValueError, RecursionError):
        raise Refused("The arguments are nested too deeply, or a number in them is too long.") from None
    if arguments is None:
        return {}
    if type(arguments) is not dict:
        raise Refused('"arguments" must be an object.')
    return arguments


def read_large_arguments(raw: Raw) -> Generator[None, None, dict[str, Any]]:
    if len(raw) > LARGEST_READ or has_more_values(raw, MOST_VALUES):
        raise Refused(
            f"This tool's arguments are checked, and so may have {LARGEST_READ // 2**20} MB and "
            f"{MOST_VALUES:,} values at most. Split the call."
        )
    yield
    return read_arguments(raw)
