"""JSON to and from bytes, with payloads left as the bytes they arrived in.

msgspec rejects lone surrogates and NaN, though servers send both. `decode` swaps them for a marker
and `encode` swaps them back, so they cross the gateway unchanged. All JSON that holds a payload must
therefore go through this pair, on its way to a file or Redis too. Text that is read and not relayed
goes through `readable` instead.
"""

import os
import re
from collections.abc import Generator, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from trunkline.protocol.counting import (
    FEW_BYTES,
    MOST_VALUES,
    STEP,
    Bytes,
    TooManyValues,
    blank_escapes,
    check_members,
    has_more_values,
    slices,
)

T = TypeVar("T")

# One level of a JSON object. A value is a `Raw`, unless the gateway has put its own there.
Fields = dict[str, Any]

# Random, so that no peer can forge it. Its first byte is rare, and one byte is quick to look for.
_RARE = 0x7F
_MARK = bytes([_RARE]) + os.urandom(12).hex().encode()
_CONSTANTS = (b"NaN", b"-Infinity", b"Infinity")
_SURROGATE_MARKER = re.compile(_MARK.decode() + "[0-9a-fA-F]{4}")
_CONSTANT_MARK, _MARKER_LENGTH = _MARK.decode() + "=", len(_MARK) + 4
# A whole pair of surrogates, a lone one, or a constant.
_SUSPECT = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|([89a-fA-F][0-9a-fA-F]{2}))"
    rb"|NaN|-Infinity|Infinity"
)
_SUSPECT_STARTS, _LONGEST_SUSPECT = (b"\\ud", b"\\uD", b"NaN", b"Infinity"), 12
# A marker is several times as long as what it stands for.
_MOST_MASKED = 1_000_000
# A payload of this size is sent from where it lies.
_NOT_COPIED = 2**15
_BRACE = ord("{")

_encoder = msgspec.json.Encoder()
_any = msgspec.json.Decoder()
_fields = msgspec.json.Decoder(dict[str, Raw])
_items = msgspec.json.Decoder(list[Raw])
_text = msgspec.json.Decoder(str)


class Pieces:
    """A large frame, whose payloads still lie in the message that brought them."""

    __slots__ = ("_size", "parts")

    def __init__(self, *parts: "bytes | memoryview | Pieces") -> None:
        self.parts: list[Any] = []
        for part in parts:
            self.parts += part.parts if isinstance(part, Pieces) else [part]
        self._size = sum(map(len, self.parts))

    def __len__(self) -> int:
        return self._size

    def __bytes__(self) -> bytes:
        return b"".join(self.parts)


Frame = bytes | Pieces


def parts_of(frame: Frame) -> list[bytes]:
    return frame.parts if isinstance(frame, Pieces) else [frame]


def surround(before: bytes, frame: Frame, after: bytes) -> Frame:
    if type(frame) is bytes and len(frame) <= _NOT_COPIED:
        return before + frame + after
    return Pieces(before, frame, after)


def finish(steps: Generator[None, None, T]) -> T:
    """Do at once a job that could be done in steps."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def decode(decoder: msgspec.json.Decoder[T], data: Bytes) -> T:
    """Decode bytes from outside. Raises `msgspec.DecodeError`, or `RecursionError` for deep nesting."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except msgspec.DecodeError:
        return decoder.decode(finish(mask(data)))


def encode(value: Any) -> bytes:
    data = _encoder.encode(value)
    if _RARE in data and _MARK in data:
        if _MARK + b"=" in data:
            for constant in _CONSTANTS:
                data = data.replace(b'"%b=%b"' % (_MARK, constant), constant)
        return data.replace(_MARK, b"\\u")
    return data


def encode_frame(message: Fields, body: Fields) -> Frame:
    """Encode a message whose last member is `body`, without copying the large values in that."""
    for value in body.values():
        if type(value) is Raw and len(value) > _NOT_COPIED and len(body) <= 64:
            return _in_pieces(message, body)
    return encode(message)


def _in_pieces(message: Fields, body: Fields) -> Pieces:
    head = encode({key: {} if value is body else value for key, value in message.items()})
    return Pieces(head.removesuffix(b"}}"), *_members(body), b"}}")


def _members(fields: Fields) -> Iterator[bytes | memoryview]:
    for number, (key, value) in enumerate(fields.items()):
        yield b"%b%b:" % (b"," if number else b"", encode(key))
        is_ready = type(value) is Raw and len(value) > _NOT_COPIED and not _may_be_masked(value)
        yield memoryview(value) if is_ready else encode(value)


def _may_be_masked(value: Raw) -> bool:
    return any(_RARE in piece for piece in slices(value))


def freeze(value: Any) -> Raw:
    """Encode once a value that will be part of many messages."""
    return Raw(_encoder.encode(value))


def mask(data: Bytes) -> Generator[None, None, Bytes]:
    """Swap lone surrogates and constants for markers, in steps. Raises `TooManyValues`."""
    masked, view = bytearray(), memoryview(data)
    start = copied = quotes = count = 0
    while start < len(data):
        plain = blank_escapes(data[start : start + STEP + _LONGEST_SUSPECT])
        # A step never ends inside an escape.
        end, counted = STEP + (plain[STEP : STEP + 1] == b"\2"), 0
        for found in _SUSPECT.finditer(plain) if any(each in plain for each in _SUSPECT_STARTS) else ():
            if found.start() >= STEP:
                break
            end = max(end, found.end())
            quotes, counted = quotes + plain.count(b'"', counted, found.start()), found.start()
            if found[1]:
                marker = _MARK + found[0][2:]
            elif found[0] in _CONSTANTS and quotes % 2 == 0:
                marker = b'"%b=%b"' % (_MARK, found[0])
            else:
                continue
            masked += view[copied : start + found.start()]
            masked += marker
            copied, count = start + found.end(), count + 1
        if count > _MOST_MASKED:
            raise TooManyValues(_MOST_MASKED, "lone surrogates, NaN or Infinity")
        quotes += plain.count(b'"', counted, end)
        start += end
        yield
    if not count:
        return data
    masked += view[copied:]
    return masked


def read_as(decoder: msgspec.json.Decoder[T], value: Any) -> T | None:
    """Decode a value of a message. One that does not fit the decoder's type gives None."""
    try:
        return decoder.decode(value if type(value) is Raw else _encoder.encode(value))
    except (msgspec.DecodeError, RecursionError):
        return None


def fields_of(value: Any) -> Fields:
    """Open one level of an object into a new dict. Anything else gives an empty one.

    Raises `TooManyValues`, as `items_of` does.
    """
    if value is None:
        return {}
    if type(value) is dict:
        return dict(value)
    if type(value) is Raw and len(value) > FEW_BYTES and is_object(value):
        check_members(value)
    return read_as(_fields, value) or {}


def items_of(value: Any) -> list[Any]:
    """Open one level of an array into a new list. Anything but an array gives an empty one."""
    if type(value) is Raw and len(value) > FEW_BYTES and not is_object(value):
        check_members(value)
    return list(value) if type(value) is list else read_as(_items, value) or []


def text_of(value: Any) -> str | None:
    """Return a string's text, or None for anything else. It may hold markers: see `readable`."""
    if type(value) is not Raw:
        return value if isinstance(value, str) else None
    try:
        return _text.decode(value)
    except msgspec.DecodeError:
        return None


def split_at_markers(text: bytes) -> list[bytes]:
    """Return the parts of a decoded text. Every second one is a marker, which must stay whole."""
    return re.split(rb"(%b(?:=NaN|=-?Infinity|\w{4}))" % _MARK, text) if _RARE in text else [text]


def readable(text: str, most: int | None = None) -> str:
    """Return at most `most` characters to search, show, log or run, with U+FFFD for each lone surrogate.

    A marker is random, and `encode` restores it only while it is whole, so text is also cut here.
    """
    if most is not None:
        text = text[: (most + 1) * _MARKER_LENGTH]
    if "\x7f" in text:
        text = _SURROGATE_MARKER.sub("\ufffd", text).replace(_CONSTANT_MARK, "")
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text[:most]


def value_of(value: Any) -> Any:
    """Decode a value fully, to look at it. Relay the original: numbers may lose digits here.

    One that is made of too many values gives None, as one that is nested too deeply does.
    """
    if value is None or (
        type(value) is Raw and len(value) > FEW_BYTES and has_more_values(value, MOST_VALUES)
    ):
        return None
    return read_as(_any, value)


def is_object(value: Any) -> bool:
    """Tell whether a value is an object, without reading it."""
    return memoryview(value)[0] == _BRACE if type(value) is Raw else type(value) is dict


def mentions(value: Any, text: bytes) -> bool:
    """Tell whether a value's JSON holds `text`: a quick way to rule out a closer look."""
    return _encoder.encode(value).find(text) >= 0
