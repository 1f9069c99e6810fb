"""Cuts a byte stream into messages: lines for stdio, events for SSE. Memory stays under a limit."""

import re
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from trunkline.protocol.counting import FEW_BYTES, Bytes
from trunkline.protocol.envelope import EDGE, LINE_FEED, RETURN
from trunkline.protocol.errors import LimitReached
from trunkline.protocol.wire import Frame, surround


class Holder(Protocol):
    """Anything for which bytes are buffered: a connection, a request, a message that is arriving."""

    @property
    def abort(self) -> Callable[[str], object]:
        """Gives up what is buffered, for the reason given."""


class Room(Protocol):
    """Where buffered bytes are counted."""

    def reserve(self, holder: Holder, size: int) -> None: ...

    def release(self, holder: Holder) -> None: ...


class Oversize(Struct):
    """Stands for a frame that was past a limit. Its two ends are kept, since the id is at one."""

    edges: bytes
    # Why it was dropped, unless for its own size.
    refusal: str = ""


class FrameBuffer:
    """One frame as it arrives. It grows in place, since joining its parts would need its size twice."""

    def __init__(self, room: Room | None) -> None:
        self.size = 0
        self._room = room
        self._data = bytearray()
        # Set once the frame is given up.
        self._refusal: str | None = None

    @property
    def is_given_up(self) -> bool:
        return self._refusal is not None

    def add(self, piece: Bytes, limit: int) -> None:
        """A first piece that is a `bytearray` is taken over, not copied."""
        self.size += len(piece)
        if isinstance(piece, bytearray) and not self._data:
            self._data = piece
        else:
            self._data += piece
        if self._refusal is not None or self.size > limit:
            self.abort(self._refusal or "")
        elif self._room is not None and self.size > EDGE:
            try:
                self._room.reserve(self, self.size)
            except LimitReached as refusal:
                self.abort(str(refusal))

    def abort(self, reason: str) -> None:
        self._refusal = reason
        if len(self._data) > EDGE:
            # The NUL keeps the two ends from ever reading as one whole message.
            self._data = self._data[:EDGE] + b"\0" + self._data[-EDGE:]
        if self._room is not None:
            self._room.release(self)

    def take(self) -> Bytes | Oversize:
        """Return the frame, which is counted here no longer, and begin the next."""
        data, refusal = self._data, self._refusal
        self._data, self._refusal, self.size = bytearray(), None, 0
        if self._room is not None:
            self._room.release(self)
        if refusal is not None:
            return Oversize(bytes(data), refusal)
        return data if len(data) > FEW_BYTES else bytes(data)


class Lines:
    """Splits a byte stream into lines of bounded length. With a `room`, its owner flushes it at the end."""

    def __init__(self, limit: int, room: Room | None = None) -> None:
        self.limit = limit
        self._line = FrameBuffer(room)

    def feed(self, data: bytes) -> list[Bytes | Oversize]:
        """Return the lines that `data` completes, without their line feeds."""
        pieces = data.split(b"\n") if LINE_FEED in data else [data]
        rest = pieces.pop()
        lines: list[Bytes | Oversize] = [*pieces]
        # Only the first can continue an earlier read, and no other is longer than this one.
        for place, piece in enumerate(pieces if len(data) > self.limit else pieces[:1]):
            if self._line.size or len(piece) > self.limit:
                self._line.add(piece, self.limit)
                lines[place] = self.flush()
        if rest:
            self._line.add(rest, self.limit)
        return lines

    def flush(self) -> Bytes | Oversize:
        """Return what follows the last line feed."""
        return self._line.take()


_SMALL_EVENT = 2048
_ONE_MESSAGE = re.compile(rb"(?:event: message\r?\n|id: ([!-~]+)\r?\n)*data: ([^\r\n]+)\r?\n\r?\n")


class Events:
    """Reads a `text/event-stream`. `last_id` and `retry` (seconds) are what a reconnection needs."""

    def __init__(self, limit: int, room: Room | None = None) -> None:
        self.last_id: str | None = None
        self.retry: float | None = None
        self._limit = limit
        self._room = room
        # Most streams only ever bring one small event at a time, and never need the buffers.
        self._has_buffers = False

    def _make_buffers(self) -> None:
        self._has_buffers = True
        self._lines = Lines(self._limit + len(b"data: "), self._room)
        self._kind = b""
        self._id: str | None = None
        self._has_data = False
        self._joined = FrameBuffer(self._room)
        self._after_return = False

    def feed(self, data: bytes) -> list[tuple[bytes, Bytes | Oversize]]:
        """Return the type and data of each event that `data` completes. Empty events are left out."""
        if not data:
            return []
        if not self._has_buffers:
            if len(data) <= min(_SMALL_EVENT, self._limit) and (whole := _ONE_MESSAGE.fullmatch(data)):
                self.last_id = whole[1].decode() if whole[1] else self.last_id
                return [(b"message", whole[2])]
            self._make_buffers()
        # A line ends in CR, LF or both, and a read may end between the two.
        skip_feed, self._after_return = self._after_return, data.endswith(b"\r")
        if skip_feed:
            data = data.removeprefix(b"\n")
        if RETURN in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        events = []
        for line in self._lines.feed(data):
            if isinstance(line, Oversize):
                self._field(line.edges, line.refusal)
            elif line:
                self._field(line, None)
            elif event := self._finish():
                events.append(event)
        return events

    def close(self) -> None:
        """Drop the event that was arriving."""
        if self._has_buffers:
            self._lines.flush()
            self._joined.take()

    def _field(self, line: Bytes, refusal: str | None) -> None:
        name = bytes(line[:16]).partition(b":")[0]
        start = len(name) + 1
        start += line[start : start + 1] == b" "
        if isinstance(line, bytearray):
            # Cutting off the front copies nothing.
            del line[:start]
        else:
            line = line[start:]
        name = name.removeprefix(b"\xef\xbb\xbf")
        if name == b"data":
            self._add(line, refusal)
        elif name == b"event":
            self._kind = bytes(line[:EDGE])
        elif name == b"id" and len(line) <= FEW_BYTES and line.isascii() and line.decode().isprintable():
            self._id = line.decode()
        elif name == b"retry" and len(line) < 10 and line.isdigit():
            self.retry = int(line) / 1000

    def _add(self, value: Bytes, refusal: str | None) -> None:
        if self._has_data:
            self._joined.add(b"\n", self._limit)
        self._has_data = True
        self._joined.add(value, self._limit)
        if refusal is not None:
            self._joined.abort(refusal)

    def _finish(self) -> tuple[bytes, Bytes | Oversize] | None:
        kind, data = self._kind or b"message", self._joined.take()
        self._kind, self._has_data = b"", False
        if self._id is not None:
            self.last_id = self._id
        return (kind, data) if data else None


def event(frame: Frame) -> Frame:
    return surround(b"event: message\ndata: ", frame, b"\n\n")
