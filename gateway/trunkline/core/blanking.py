"""Blanks credentials and patterns in a message, and leaves every other byte as it came.

Nearly every message has nothing to blank, so the first look is cheap. A value that passes no `Prefilter`
is clean. Any other is cut into pieces between its strings, and only the strings of a suspect piece are
decoded and searched. The levels of a message that the protocol defines are opened first, so that base64
content and the members that steer the protocol are passed over.

RE2 finds one match in linear time, but may need that for each of many. So a text has a budget of CPU, in
proportion to its length and its matches, past which all the rest of it is blanked. RE2 also lets other
threads run, so a large value that needs a closer look gets it in a thread.
"""

import asyncio
import re
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cached_property
from time import thread_time
from typing import Any

import msgspec
from msgspec import Raw

from trunkline.config.redact_patterns import compile_pattern
from trunkline.core.prefilter import LONGEST_RUN, NEEDLESS_ESCAPE, Prefilter, prefilters_of
from trunkline.core.secret_forms import anchor_of_credential, spellings
from trunkline.protocol.counting import STEP, TooManyValues, blank_escapes
from trunkline.protocol.wire import Fields, fields_of, freeze, is_object, items_of, split_at_markers
from trunkline.util.turns import Turns

BLANK = b"***"
# Values of up to so many bytes are blanked, and looked over, without leaving the loop.
_SMALL, _QUICKLY_SCANNED = 2**13, 2**21
_SECONDS_A_TEXT, _SECONDS_A_BYTE, _SECONDS_A_MATCH = 0.02, 1e-6, 20e-6
_DEEPEST = 8

_BACKSLASH = ord("\\")
_STRING = re.compile(rb'("(?:[^"\\]++|\\.)*+")', re.S)

# The members whose own members the protocol defines, and those that map names to such members.
_DEFINED = frozenset(
    {"content", "contents", "messages", "resource", "result", "error", "task", "tasks", "params"}
    | {"completion", "annotations", "_meta"}
)
_MAPS = frozenset({"inputRequests"})
# These go back to the server as they came, and a caller gets them only sealed.
_SEALED = frozenset({"requestState", "taskId", "progressToken", "io.modelcontextprotocol/related-task"})
# A pattern that matched one of these would make the message invalid.
_STEERING = frozenset(
    {"type", "mimeType", "resultType", "status", "role", "method", "mode", "level", "cacheScope", "audience"}
    | {"createdAt", "lastUpdatedAt", "lastModified", "includeContext", "toolChoice", "elicitationId"}
    | {"requestId"}
)
_BINARY_TYPES = (Raw(b'"image"'), Raw(b'"audio"'))
_texts = msgspec.json.Decoder(list[str])


class Blanker:
    """Blanks one set of credentials and patterns. It never changes a message that it is given."""

    def __init__(self, credentials: tuple[str, ...], patterns: tuple[str, ...]) -> None:
        self._credentials, self._patterns = credentials, patterns
        # Each has the number of its expression.
        self._prefilters = [(n, Prefilter(anchor_of_credential(each))) for n, each in enumerate(credentials)]
        for number, pattern in enumerate(patterns, len(credentials)):
            self._prefilters += [(number, each) for each in prefilters_of(pattern)]
        # These hold in a text of its own, and not among others.
        self._needs_each_text = any(re.search(r"\\[Az]|\(\?\w*-", pattern) for pattern in patterns)
        self._needs_lines = self._needs_each_text or any(
            re.search(r"(?<!\[)\^|\\\[\^|\$", each) for each in patterns
        )

    @cached_property
    def _expressions(self) -> list[Any]:
        return [compile_pattern(each) for each in (*map(spellings, self._credentials), *self._patterns)]

    @cached_property
    def _without_patterns(self) -> "Blanker":
        return Blanker(self._credentials, ())

    def is_plainly_clean(self, fields: Fields) -> bool:
        """Tell at once whether a message is small and clean, as most are."""
        for value in fields.values():
            if type(value) is Raw and len(value) > _SMALL:
                return False
        whole = bytes(freeze(fields))
        return not self._is_suspect(whole) or self._is_clean_as_written(whole)

    async def blank(self, fields: Fields, turns: Turns) -> Fields:
        """Return a result, an error or the params of a question, as a caller may get it."""
        values = [_raw(value) for value in fields.values()]
        values.append(freeze(list(fields)))
        if (size := sum(map(len, values))) <= _SMALL:
            return self._fields(fields, 0)
        if size > _QUICKLY_SCANNED:
            is_suspect = await turns.run(self._scan_in_steps(values))
        else:
            is_suspect = any(self._is_suspect(piece) for value in values for piece in _overlapping(value))
        return await asyncio.to_thread(self._fields, fields, 0) if is_suspect else fields

    def blank_at_once(self, fields: Fields) -> Fields | None:
        """Blank a notification, which cannot wait. None means that it is too large for that."""
        if self.is_plainly_clean(fields):
            return fields
        raw = freeze(fields)
        if len(raw) <= _SMALL:
            return self._fields(fields, 0)
        if len(raw) > 16 * _QUICKLY_SCANNED:
            return None
        if not any(map(self._is_suspect, _overlapping(raw))):
            return fields
        with suppress(TimeoutError):
            if len(raw) <= 4 * _QUICKLY_SCANNED:
                return _TimeLimitedBlanker(self._credentials, self._patterns)._fields(fields, 0)
        return None

    def blank_text(self, text: str) -> str:
        return self._text(text.encode(errors="replace")).decode(errors="replace")

    def blank_items(self, items: list[Raw]) -> list[Raw]:
        """Blank the items of a list. For a long one, call this in a thread."""
        return [self._json(item) for item in items]

    # The first look

    def _is_suspect(self, data: bytes) -> bool:
        for _, prefilter in self._prefilters:
            if prefilter.passes(data):
                return True
        return _has_needless_escape(data)

    def _suspects(self, data: bytes) -> list[Any]:
        """Return the expressions that may match. Each takes as long as relaying the data does."""
        if _has_needless_escape(data):
            return self._expressions
        numbers = {number for number, prefilter in self._prefilters if prefilter.passes(data)}
        return [self._expressions[number] for number in numbers]

    def _scan_in_steps(self, values: list[Raw]) -> Generator[None, None, bool]:
        for value in values:
            for piece in _overlapping(value):
                if self._is_suspect(piece):
                    return True
                yield
        return False

    # The levels that the protocol defines

    def _fields(self, fields: Fields, depth: int) -> Fields:
        blanked: Fields = {}
        for key, value in fields.items():
            is_base64 = (key == "blob" and "uri" in fields) or (
                key == "data" and "type" in fields and _raw(fields["type"]) in _BINARY_TYPES
            )
            if key not in _SEALED and not is_base64:
                raw = _raw(value)
                if (new := self._member(key, raw, depth)) is not raw:
                    value = new
            blanked[self._without_patterns.blank_text(key) if len(key) > 15 else key] = value
        return blanked

    def _member(self, key: str, value: Raw, depth: int) -> Raw:
        if not any(map(self._is_suspect, _overlapping(value))):
            return value
        if key in _STEERING:
            return self._without_patterns._json(value)
        with suppress(TooManyValues):
            if depth < _DEEPEST and (key in _DEFINED or key in _MAPS):
                return self._defined(value, depth + 1, is_map=key in _MAPS)
        return self._json(value)

    def _defined(self, value: Raw, depth: int, *, is_map: bool) -> Raw:
        if is_object(value) and (fields := fields_of(value)):
            if is_map:
                blanked = {key: self._member("params", each, depth) for key, each in fields.items()}
            else:
                blanked = self._fields(fields, depth)
            return value if blanked == fields else freeze(blanked)
        if items := items_of(value):
            new = [self._member("content", item, depth) for item in items]
            return value if new == items else freeze(new)
        return self._json(value)

    # Any JSON

    def _json(self, value: Raw) -> Raw:
        pieces, is_changed = [], False
        for piece, is_one_string in _pieces(value):
            if any(map(self._is_suspect, _overlapping(piece))) and not self._is_clean_as_written(piece):
                new = self._strings([b"", piece, b""] if is_one_string else _STRING.split(piece))
                is_changed |= new is not None
                piece = new or piece
            pieces.append(piece)
        return Raw(b"".join(pieces)) if is_changed else value

    def _is_clean_as_written(self, piece: bytes) -> bool:
        """Where nothing is escaped, each text stands in the piece as it is."""
        if _BACKSLASH in piece or self._needs_lines:
            return False
        return piece.isascii() and not any(each.search(piece) for each in self._suspects(piece))

    def _strings(self, parts: list[bytes]) -> bytes | None:
        """Every second part is a string. Return them all joined, or None if none has changed."""
        array = b"[%b]" % b",".join(parts[1::2])
        try:
            decoded = _texts.decode(array)
        except UnicodeDecodeError:
            decoded = _texts.decode(array.decode(errors="replace"))
        if len(decoded) > 1 and not self._needs_each_text:
            together = "\n".join(decoded).encode()
            if not any(each.search(together) for each in self._suspects(together)):
                return None
        is_changed = False
        for number, text in enumerate(map(str.encode, decoded)):
            if (new := self._text(text)) is not text:
                parts[2 * number + 1], is_changed = bytes(freeze(new.decode(errors="replace"))), True
        return b"".join(parts) if is_changed else None

    def _text(self, text: bytes) -> bytes:
        parts = split_at_markers(text)
        blanked = [part if number % 2 else self._plain_text(part) for number, part in enumerate(parts)]
        return text if blanked == parts else b"".join(blanked)

    def _plain_text(self, text: bytes) -> bytes:
        spans = [span for expression in self._suspects(text) for span in self._spans(expression, text)]
        if not spans:
            return text
        # Matches may overlap, and none may leave a piece of another behind.
        blanked, done = bytearray(), 0
        for start, end in sorted(spans):
            if start >= done:
                blanked += text[done:start] + BLANK
            done = max(done, end)
        return bytes(blanked + text[done:])

    def _spans(self, expression: Any, text: bytes) -> Iterator[tuple[int, int]]:
        deadline = 0.0
        for found in expression.finditer(text):
            start, end = found.span()
            deadline = (deadline or thread_time() + _SECONDS_A_TEXT + len(text) * _SECONDS_A_BYTE) + (
                _SECONDS_A_MATCH
            )
            if thread_time() > deadline:
                yield start, len(text)
                return
            if end > start:
                yield start, end


class _TimeLimitedBlanker(Blanker):
    """A blanker that raises `TimeoutError` once it has held the loop for a tenth of a second."""

    def __init__(self, credentials: tuple[str, ...], patterns: tuple[str, ...]) -> None:
        super().__init__(credentials, patterns)
        self._until = thread_time() + 0.1

    def _is_suspect(self, data: bytes) -> bool:
        self._check_time()
        return super()._is_suspect(data)

    def _suspects(self, data: bytes) -> list[Any]:
        self._check_time()
        return super()._suspects(data)

    def _spans(self, expression: Any, text: bytes) -> Iterator[tuple[int, int]]:
        for span in super()._spans(expression, text):
            self._check_time()
            yield span

    def _check_time(self) -> None:
        if thread_time() > self._until:
            raise TimeoutError


def _has_needless_escape(data: bytes) -> bool:
    return _BACKSLASH in data and data.rfind(b"\\u00") >= 0 and bool(NEEDLESS_ESCAPE.search(data))


def _raw(value: Any) -> Raw:
    return value if type(value) is Raw else freeze(value)


def _overlapping(data: Raw | bytes) -> Iterator[bytes]:
    view = memoryview(data)
    return (bytes(view[start : start + STEP + LONGEST_RUN]) for start in range(0, len(view), STEP))


def _pieces(value: Raw) -> Iterator[tuple[bytes, bool]]:
    """Cut JSON outside its strings, and tell of each piece whether it is one long string."""
    view, start = memoryview(value), 0
    while start < len(view):
        plain = blank_escapes(bytes(view[start : start + STEP]))
        length = plain.rfind(b'"') if plain.count(b'"') % 2 else len(plain)
        end = start + length if length else _end_of_string(view, start + 1)
        yield bytes(view[start:end]), not length
        start = end


def _end_of_string(view: memoryview, start: int) -> int:
    while start < len(view):
        plain = blank_escapes(bytes(view[start : start + STEP]))
        if (quote := plain.find(b'"')) >= 0:
            return start + quote + 1
        # A step never ends inside an escape.
        start += len(plain) + plain.endswith(b"\\")
    return len(view)
