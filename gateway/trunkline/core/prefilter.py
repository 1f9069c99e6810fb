"""Tells cheaply that a pattern cannot match, in a text or in the JSON that holds it.

RE2 needs as long for a megabyte as relaying it does. Looking for a fixed run of bytes is thirty times as
fast, so a prefilter looks for runs that every match has. One is the pattern's longest literal, its anchor.
The other is its shape: a run that appears once a table has given all bytes of a class one value. With the
digits as a class, `\\d{3}-\\d{4}` has the shape `000-0000`, and `[a-f]{32}` is 32 of a kind.

JSON may write a character as an escape. A class with such a character takes in the bytes of its escapes, so
that its runs only grow. No encoder needs to escape letters, digits and a few marks. A text in which one has
done so is for `NEEDLESS_ESCAPE` to find.
"""

import math
import re
import string
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from trunkline.config.redact_patterns import compile_pattern

LONGEST_RUN = 64
_PLAIN = frozenset(f"{string.ascii_letters}{string.digits}_-.:@ ".encode())
NEEDLESS_ESCAPE = re.compile(rb"\\u00(?:2[0deDE]|3[0-9aA]|4[0-9a-fA-F]|6[1-9a-fA-F]|[57][0-9aA]|5[fF])")

_BYTES = bytes(range(256))
_OF_ESCAPES = frozenset(b"\\unrt" + string.hexdigits.encode())
_ASSERTIONS = ("^", "$", r"\A", r"\z", r"\b", r"\B")
# Of a long run of one kind, so many bytes at even distances are looked for first.
_SAMPLES = 8
# The opening of a group, an escape, a class or a character of RE2's syntax, and its repetition.
_TOKEN = re.compile(
    r"(\(\?P?<\w+>|\(\?[a-zA-Z-]*:|\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\."
    r"|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*\]|.)(?:([*+?])\??|\{(0|[1-9]\d*)(,(?:0|[1-9]\d*)?)?\}\??)?",
    re.S,
)


class Prefilter:
    """What every match of a credential, or of one alternative of a pattern, holds."""

    __slots__ = ("_sample", "_stride", "_table", "anchor", "shape")

    def __init__(self, anchor: bytes, shape: bytes = b"", table: bytes = _BYTES) -> None:
        self.anchor, self.shape, self._table = anchor[:LONGEST_RUN], shape[:LONGEST_RUN], table
        run = max((found[0] for found in re.finditer(rb"(?s)(.)\1*", self.shape)), key=len, default=b"")
        self._stride, self._sample = len(run) // _SAMPLES, run[:_SAMPLES]

    def passes(self, data: bytes) -> bool:
        # For a short needle, CPython searches backwards three times as fast. An empty one is in every text.
        if data.rfind(self.anchor) < 0:
            return False
        if self._stride > 2 and data[:: self._stride].translate(self._table).rfind(self._sample) < 0:
            return False
        return not self.shape or data.translate(self._table).rfind(self.shape) >= 0


class _Piece(NamedTuple):
    """A stretch of every match: so many bytes at least, or exactly, out of these."""

    members: frozenset[int]
    least: int
    is_exact: bool


@lru_cache(maxsize=512)
def prefilters_of(pattern: str) -> tuple[Prefilter, ...]:
    """Return prefilters of which each match passes one. `pattern` must be valid."""
    flags = "".join(re.findall(r"^\(\?[a-zA-Z-]+\)", pattern))
    rest = pattern[len(flags) :]
    if re.search(r"\\Q|\(\?[a-zA-Z-]*\)", rest):
        return (Prefilter(b""),)
    return tuple(map(_prefilter, _alternatives(_TOKEN.finditer(rest), flags)[0]))


def _alternatives(tokens: Iterator[re.Match[str]], flags: str) -> tuple[list[list[_Piece]], tuple[int, bool]]:
    """Read up to the end of a group. Return its alternatives, and its own repetition."""
    alternatives: list[list[_Piece]] = [[]]
    for token in tokens:
        text, repetition = token[1], _repetition(token)
        if text == ")":
            return alternatives, repetition
        if text == "|":
            alternatives.append([])
            continue
        if text in _ASSERTIONS:
            continue
        if text[0] == "(":
            inner, repetition = _alternatives(tokens, f"{flags}{text[:-1]})" if text[-1] == ":" else flags)
            if len(inner) == 1 and repetition == (1, True):
                alternatives[-1] += inner[0]
                continue
            members = frozenset().union(*(piece.members for each in inner for piece in each))
            one = _Piece(members, min(sum(piece.least for piece in each) for each in inner), False)
        else:
            one = _character(flags + text)
        if one.members:
            alternatives[-1].append(
                _Piece(
                    one.members, min(one.least * repetition[0], LONGEST_RUN), one.is_exact and repetition[1]
                )
            )
    return alternatives, (1, True)


def _repetition(token: re.Match[str]) -> tuple[int, bool]:
    """Return the fewest times, and whether those are also the most."""
    _, sign, least, most = token.groups()
    if sign:
        return int(sign == "+"), False
    return int(least or 1), not most and int(least or 1) <= LONGEST_RUN


@lru_cache(maxsize=512)
def _character(pattern: str) -> _Piece:
    """Ask RE2 what one character may be."""
    expression = compile_pattern(pattern)
    members = frozenset(b"".join(found.group() for found in expression.finditer(_BYTES[:128])))
    if _may_be_wide(pattern):
        members |= frozenset(_BYTES[128:])
    return _Piece(members, 1, True) if members <= _PLAIN else _Piece(members | _OF_ESCAPES, 1, False)


def _may_be_wide(pattern: str) -> bool:
    import re2

    try:
        return not compile_pattern(pattern).possiblematchrange(4)[1].isascii()
    except re2.error:
        return True


def _prefilter(pieces: list[_Piece]) -> Prefilter:
    classes = sorted({bytes(sorted(piece.members)) for piece in pieces if len(piece.members) > 1})
    tables = [_BYTES, _BYTES.lower(), *(bytes.maketrans(each, each[:1] * len(each)) for each in classes)]
    shapes = [(run, table) for table in tables for run in _runs(pieces, table)]
    # The first of equals wins, so there is a table only where it tells more than the anchor does.
    shape, table = max(shapes, key=lambda each: _rarity(*each))
    return Prefilter(max(_runs(pieces, _BYTES), key=len), b"" if table is _BYTES else shape, table)


def _runs(pieces: list[_Piece], table: bytes) -> list[bytes]:
    """Return runs that every match has once it has gone through `table`."""
    runs = [b""]
    for members, least, is_exact in pieces:
        value, *others = {table[member] for member in members}
        if others:
            runs.append(b"")
            continue
        runs[-1] += bytes([value]) * least
        if not is_exact:
            # What follows is not at a known distance from what came before, but these bytes lead up to it.
            runs.append(runs[-1][len(runs[-1].rstrip(bytes([value]))) :])
    return [run[:LONGEST_RUN] for run in runs]


def _rarity(run: bytes, table: bytes) -> float:
    return sum(math.log(len(table) / table.count(value)) for value in run)
