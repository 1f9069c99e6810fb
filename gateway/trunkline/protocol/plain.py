"""Payloads as ordinary Python values, for code that wants to read or change them.

Decoding can lose digits of a long number, so `OpenedFields` remembers the bytes that each value came in, and
gives them back for every value that was left as it was.
"""

import json
import marshal
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from trunkline.protocol.counting import TooManyValues, has_more_values
from trunkline.protocol.errors import INVALID_PARAMS, RpcError
from trunkline.protocol.wire import Fields, decode, encode

# Decoding and encoding so many takes about a tenth of a second, for which all other calls wait.
MOST_PLAIN_VALUES = 300_000

_raw = Decoder(Raw)
_decoder, _encoder = json.JSONDecoder(), json.JSONEncoder(separators=(",", ":"))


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
    return decode(_raw, _encoder.encode(value).encode())


def _load(text: bytes, decoder: json.JSONDecoder = _decoder) -> Any:
    try:
        return decoder.raw_decode(text.lstrip().decode(errors="surrogatepass"))[0]
    except (ValueError, RecursionError):
        raise RpcError(INVALID_PARAMS, "A value is nested too deeply, or a number is too long.") from None


class _KeyWrittenTwice(Exception):
    """Readers differ on what such an object means."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise _KeyWrittenTwice
    return members


_strict_decoder = json.JSONDecoder(object_pairs_hook=_object)


def _fingerprint(value: Any) -> bytes | None:
    """Return bytes that are equal only for equal values, where `==` takes 1, 1.0 and True for one."""
    try:
        # Later versions also write down which objects are shared.
        return marshal.dumps(value, 2)
    except ValueError:
        return None


class OpenedFields(dict[str, Any]):
    """The members of a message's params or result, as plain values."""

    __slots__ = ("_originals",)

    def __init__(self, fields: Fields) -> None:
        self._originals: dict[str, tuple[Any, bytes]] = {}
        texts = [*map(encode, fields.values())]
        if sum(map(len, texts)) > MOST_PLAIN_VALUES:
            _check_count(b",".join(texts))
        for (key, original), text in zip(fields.items(), texts, strict=True):
            try:
                self[key] = value = _load(text, _strict_decoder)
            except _KeyWrittenTwice:
                # It goes on as it was read here.
                self[key] = _load(text)
                continue
            if fingerprint := _fingerprint(value):
                self._originals[key] = original, fingerprint

    def close(self) -> Fields:
        fields = {}
        for key, value in self.items():
            known = self._originals.get(key)
            fields[key] = known[0] if known and known[1] == _fingerprint(value) else from_plain(value)
        return fields


def close_fields(plain: dict[str, Any]) -> Fields:
    """Return plain members in the form in which they are relayed."""
    if isinstance(plain, OpenedFields):
        return plain.close()
    return {key: from_plain(value) for key, value in plain.items()}
