"""JSON to and from bytes, with payloads left as the bytes they arrived in.

msgspec rejects lone surrogates and NaN, though servers send both. `decode` swaps them for a marker
and `encode` swaps them back, so they cross the gateway unchanged. All JSON that holds a payload must
therefore go through this pair, on its way to a file or Redis too.
"""

import os
import re
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

T = TypeVar("T")

# One level of a JSON object. A value is a `Raw`, unless the gateway has put its own there.
Fields = dict[str, Any]

# Random, so that no peer can forge it. Its first byte is rare, and one byte is quick to look for.
_RARE = 0x7F
_MARK = bytes([_RARE]) + os.urandom(12).hex().encode()
_ESCAPE = re.compile(
    rb"\\(?:u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u([dD][89a-fA-F][0-9a-fA-F]{2})|\\)"
)
_STRING_OR_CONSTANT = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)', re.DOTALL)
_MASKED = re.compile(b'"%b=(NaN|-?Infinity)"|%b([0-9a-fA-F]{4})' % (_MARK, _MARK))

_encoder = msgspec.json.Encoder()
_any = msgspec.json.Decoder()
_fields = msgspec.json.Decoder(dict[str, Raw])
_items = msgspec.json.Decoder(list[Raw])
_text = msgspec.json.Decoder(str)


def decode(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    """Decode bytes from outside. Raises `msgspec.DecodeError`, or `RecursionError` for deep nesting."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return decoder.decode(_mask(data))


def encode(value: Any) -> bytes:
    data = _encoder.encode(value)
    if _RARE in data and _MARK in data:
        return _MASKED.sub(lambda found: found[1] or b"\\u" + found[2], data)
    return data


def freeze(value: Any) -> Raw:
    """Encode once a value that will be part of many messages."""
    return Raw(_encoder.encode(value))


def _mask(data: bytes) -> bytes:
    data = _ESCAPE.sub(lambda found: _MARK + found[1] if found[1] else found[0], data)
    if b"NaN" not in data and b"Infinity" not in data:
        return data
    return _STRING_OR_CONSTANT.sub(
        lambda found: b'"%b=%b"' % (_MARK, found[1]) if found[1] else found[0], data
    )


def read_as(decoder: msgspec.json.Decoder[T], value: Any) -> T | None:
    """Decode a value of a message. One that does not fit the decoder's type gives None."""
    try:
        return decoder.decode(value if type(value) is Raw else _encoder.encode(value))
    except (msgspec.DecodeError, RecursionError):
        return None


def fields_of(value: Any) -> Fields:
    """Open one level of an object into a new dict. Anything but an object gives an empty one."""
    if value is None:
        return {}
    return dict(value) if type(value) is dict else read_as(_fields, value) or {}


def items_of(value: Any) -> list[Any]:
    """Open one level of an array into a new list. Anything but an array gives an empty one."""
    return list(value) if type(value) is list else read_as(_items, value) or []


def text_of(value: Any) -> str | None:
    """Return a string's text, or None for anything else."""
    return value if value is None or type(value) is str else read_as(_text, value)


def value_of(value: Any) -> Any:
    """Decode a value fully, to look at it. Relay the original: numbers may lose digits here."""
    return None if value is None else read_as(_any, value)


def is_object(value: Any) -> bool:
    """Tell whether a value is an object, without reading it."""
    return memoryview(value)[0] == ord("{") if type(value) is Raw else type(value) is dict


def mentions(value: Any, text: bytes) -> bool:
    """Tell whether a value's JSON holds `text`: a quick way to rule out a closer look."""
    return _encoder.encode(value).find(text) >= 0
