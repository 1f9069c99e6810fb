"""Cuts a byte stream into messages: lines for stdio, events for SSE. Memory stays under a limit."""

from collections.abc import Sequence
from dataclasses import dataclass

from trunkline.protocol.envelope import EDGE, LINE_FEED, RETURN


@dataclass(slots=True)
class Oversize:
    """Stands for a frame that was past the limit. Its two ends are kept, since the id is at one."""

    edges: bytes


class Lines:
    """Splits a byte stream into lines of bounded length."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, data: bytes) -> list[bytes | Oversize]:
        """Return the lines that `data` completes, without their line feeds."""
        pieces = data.split(b"\n") if LINE_FEED in data else [data]
        rest = pieces.pop()
        lines: list[bytes | Oversize] = []
        for piece in pieces:
            if self._parts or len(piece) > self.limit:
                self._hold(piece)
                lines.append(self.flush())
            else:
                lines.append(piece)
        if rest:
            self._hold(rest)
        return lines

    def flush(self) -> bytes | Oversize:
        """Return what follows the last line feed."""
        line, size = b"".join(self._parts), self._size
        self._parts, self._size = [], 0
        return Oversize(line) if size > self.limit else line

    def _hold(self, piece: bytes) -> None:
        self._parts.append(piece)
        self._size += len(piece)
        if self._size > self.limit:
            self._parts = [_edges(self._parts)]


def _edges(parts: Sequence[bytes | bytearray]) -> bytes:
    ends = b"".join(part if len(part) <= 2 * EDGE else part[:EDGE] + part[-EDGE:] for part in parts)
    # The NUL keeps the two ends from ever reading as one whole message.
    return ends[:EDGE] + b"\0" + ends[-EDGE:] if len(ends) > EDGE else ends


class Events:
    """Reads a `text/event-stream`. `last_id` and `retry` (seconds) are what a reconnection needs."""

    def __init__(self, limit: int) -> None:
        self.last_id: str | None = None
        self.retry: float | None = None
        self._limit = limit
        self._lines = Lines(limit + len(b"data: "))
        self._kind = b""
        self._id: str | None = None
        # Grows in place from the second line on: a list of short lines would take many times their size.
        self._data: bytes | bytearray | None = None
        self._size = 0
        self._after_return = False

    def feed(self, data: bytes) -> list[tuple[bytes, bytes | Oversize]]:
        """Return the type and data of each event that `data` completes. Empty events are left out."""
        if not data:
            return []
        # A line ends in CR, LF or both, and a read may end between the two.
        skip_feed, self._after_return = self._after_return, data.endswith(b"\r")
        if skip_feed:
            data = data.removeprefix(b"\n")
        if RETURN in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        events = []
        for line in self._lines.feed(data):
            if isinstance(line, Oversize):
                self._field(line.edges, self._limit + 1)
            elif line:
                self._field(line, 0)
            elif event := self._finish():
                events.append(event)
        return events

    def _field(self, line: bytes, unseen: int) -> None:
        name = line[:16].partition(b":")[0]
        start = len(name) + 1
        value = line[start + 1 :] if line[start : start + 1] == b" " else line[start:]
        name = name.removeprefix(b"\xef\xbb\xbf")
        if name == b"data":
            self._add(value, unseen)
        elif name == b"event":
            self._kind = value
        elif name == b"id" and value.isascii() and value.decode().isprintable():
            self._id = value.decode()
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry = int(value) / 1000

    def _add(self, value: bytes, unseen: int) -> None:
        self._size += len(value) + unseen + (self._data is not None)
        if self._data is None:
            self._data = value
        else:
            self._data = self._data if isinstance(self._data, bytearray) else bytearray(self._data)
            self._data += b"\n" + value
        if self._size > self._limit:
            self._data = _edges([self._data])

    def _finish(self) -> tuple[bytes, bytes | Oversize] | None:
        kind, data, size = self._kind or b"message", bytes(self._data or b""), self._size
        self._kind, self._data, self._size = b"", None, 0
        if self._id is not None:
            self.last_id = self._id
        if size > self._limit:
            return kind, Oversize(data)
        return (kind, data) if data else None


def event(frame: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % frame
