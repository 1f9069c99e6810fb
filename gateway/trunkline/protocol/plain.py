"""Payloads as ordinary Python values, for code that wants to read or change them.

Decoding can lose digits of a long number, so `OpenedFields` remembers the bytes that each value came in, and
gives them back for every value that was left as it was.
"""

import json
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from trunkline.protocol.counting import TooManyValues, has_more_values
from trunkline.protocol.errors import INVALID_PARAMS, RpcError
from trunkline.protocol.wire import Fields, decode, encode

# Decoding and encoding so many takes about a tenth of a second, for which all other calls wait.
MOST_PLAIN_VALUES = 300_000

_raw = Decoder(Raw)


def to_plain(value: Any, *, any_size: bool = False) -> Any:
    """Decode a value of a message in full. Raises `RpcError` for one that is too much for that."""
    text = encode(value)
    if not any_size:
        _check_count(text)
    return _load(text)


def _check_count(text: bytes) -> None:
    if has_more_values(text, MOST_PLAIN_VALUES):
        raise TooManyValues(MOST_PLAIN_VALUES, "JSON values that a rule or plug-in must read")


def from_plain(value: Any) -> Raw:
    """Encode a value for a message. Raises `TypeError` or `ValueError` for one that JSON cannot hold."""
    return decode(_raw, json.dumps(value, separators=(",", ":")).encode())


def _load(text: bytes, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except (ValueError, RecursionError):
        raise RpcError(INVALID_PARAMS, "A value is nested too deeply, or a number is too long.") from None


class OpenedFields(dict[str, Any]):
    """The members of a message's params or result, as plain values."""

    def __init__(self, fields: Fields) -> None:
        self._originals: dict[str, tuple[Any, Raw]] = {}
        _check_count(encode(fields))
        for key, value in fields.items():
            self._is_ambiguous = False
            self[key] = _load(encode(value), object_pairs_hook=self._object)
            # Readers differ on a key that is written twice, so such a value goes on as it was read here.
            if not self._is_ambiguous:
                self._originals[key] = value, from_plain(self[key])

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members = dict(pairs)
        self._is_ambiguous |= len(members) < len(pairs)
        return members

    def original_of(self, key: str, value: Raw) -> Any:
        original, as_opened = self._originals.get(key, (None, None))
        return original if value == as_opened else value


def close_fields(plain: dict[str, Any]) -> Fields:
    """Return plain members in the form in which they are relayed."""
    fields = {key: from_plain(value) for key, value in plain.items()}
    if isinstance(plain, OpenedFields):
        return {key: plain.original_of(key, value) for key, value in fields.items()}
    return fields
