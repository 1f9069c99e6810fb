"""Counts the JSON values that opening a payload would make, without making them.

Skipping a value takes a nanosecond a byte, and opening one a hundred times that. So the size of a message
says little about its cost, and the number of opened values has a limit of its own. msgspec has no such limit,
but its types can stand in for one: a key type whose hook counts, and a tuple type that fails one item past
the limit. Either stops the decoder there, whatever follows.
"""

from collections.abc import Generator, Iterator
from functools import cache
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw

from trunkline.protocol.errors import INVALID_REQUEST, RpcError

# Thirty thousand content blocks, or a page of a hundred thousand tools.
MOST_VALUES = 100_000
# No more bytes than this cannot hold that many values.
FEW_BYTES = 2**17
# The bytes that one step of a long job looks at.
STEP = 2**16

_OBJECT, _ARRAY = b"{["

Bytes = bytes | bytearray


class TooManyValues(RpcError):
    """A payload holds more values than the gateway opens."""

    def __init__(self, most: int = MOST_VALUES, what: str = "JSON values that the gateway must open") -> None:
        super().__init__(
            INVALID_REQUEST, f"The message has more than {most:,} {what}. Split it, or send them as text."
        )


class CountedKey(str):
    """An object's key, as `counting_decoder` makes it."""

    __slots__ = ()


def counting_decoder(shape: Any) -> msgspec.json.Decoder[Any]:
    """Return a decoder for one use, which raises `TooManyValues` at one `CountedKey` too many."""
    allowed = iter(range(MOST_VALUES))

    def count(_: type, key: str) -> CountedKey:
        if next(allowed, None) is None:
            raise TooManyValues
        return CountedKey(key)

    return msgspec.json.Decoder(shape, dec_hook=count)


@cache
def _overlong() -> msgspec.json.Decoder[Any]:
    # Nothing fits the last item, and the error then names its place.
    nothing = msgspec.defstruct("Nothing", [], tag="\0", array_like=True)
    return msgspec.json.Decoder(tuple[(Raw,) * MOST_VALUES + (nothing,)])  # type: ignore[misc]


def slices(data: Bytes | Raw) -> Iterator[bytes]:
    view = memoryview(data)
    return (bytes(view[start : start + STEP]) for start in range(0, len(view), STEP))


def _may_be_many(data: Bytes | Raw) -> bool:
    commas = 0
    for piece in slices(data):
        if b"," in piece and (commas := commas + piece.count(b",")) >= MOST_VALUES:
            return True
    return False


def check_members(data: Bytes | Raw) -> None:
    """Raise `TooManyValues` if an object or array has too many members of its own."""
    if not _may_be_many(data):
        return
    try:
        if memoryview(data)[0] == _OBJECT:
            counting_decoder(dict[CountedKey, Raw]).decode(data)
        else:
            _overlong().decode(data)
    except (msgspec.DecodeError, RecursionError) as error:
        if f"$[{MOST_VALUES}]" in str(error):
            raise TooManyValues from None


def blank_escapes(piece: Bytes) -> Bytes:
    """Overwrite escaped backslashes and quotes, so that each quote left begins or ends a string."""
    return piece.replace(b"\\\\", b"\1\2").replace(b'\\"', b"\1\2") if b"\\" in piece else piece


def has_more_values(data: Bytes | Raw, most: int) -> bool:
    """Tell whether decoding in full would make more than about `most` values.

    A text with millions of escaped quotes counts as having more, since telling would take too long.
    """
    if len(data) <= most:
        return False
    marks = (b",", b"[", b"{")
    counts = accumulate(piece.count(mark) for piece in slices(data) for mark in marks if mark in piece)
    if all(count <= most for count in counts):
        return False
    values = escapes = in_string = 0
    carried = b""
    for piece in slices(data):
        plain = blank_escapes(carried + piece)
        carried = b"\\" if plain.endswith(b"\\") else b""
        parts = plain.split(b'"')
        outside = b"".join(parts[in_string::2])
        in_string = (in_string + len(parts) - 1) % 2
        values += sum(map(outside.count, marks))
        escapes += plain.count(b"\1") if b"\1" in plain else 0
        if values > most or escapes > 40 * MOST_VALUES:
            return True
    return False


_members = {_OBJECT: msgspec.json.Decoder(dict[str, Raw]), _ARRAY: msgspec.json.Decoder(list[Raw])}


# The usual large payload: a few content blocks, with all the bytes in a string.
_FewObjects = msgspec.defstruct(
    "_FewObjects",
    [(f"item{place}", dict[CountedKey, Raw], None) for place in range(16)],
    array_like=True,
    forbid_unknown_fields=True,
)


def _open(value: Raw, levels: int) -> Generator[None, None, Any]:
    """Return an array's or object's members. A few objects are opened too, which saves a pass over them."""
    if (decoder := _members.get(first := memoryview(value)[0])) is None:
        return ()
    if len(value) > FEW_BYTES:
        if first == _ARRAY and levels > 1:
            try:
                few = counting_decoder(_FewObjects).decode(value)
                return [each for each in msgspec.structs.astuple(few) if each is not None]
            except msgspec.ValidationError:
                yield
        check_members(value)
        yield
    return decoder.decode(value)  # type: ignore[attr-defined]


def count_levels(value: Raw | dict[str, Raw], levels: int, allowed: int) -> Generator[None, None, int]:
    """Count the values in the first `levels` levels against `allowed`, and return what is left of it."""
    members = value if isinstance(value, dict) else (yield from _open(value, levels))
    if not members:
        return allowed
    if (allowed := allowed - len(members)) < 0:
        raise TooManyValues
    yield
    if levels > 1:
        for member in members.values() if isinstance(members, dict) else members:
            allowed = yield from count_levels(member, levels - 1, allowed)
    return allowed
