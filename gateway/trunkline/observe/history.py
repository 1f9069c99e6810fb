"""The log and the calls on disk, which `trunkline logs` shows also after a gateway has ended.

Each gateway appends to files of its own, so no two ever write to one. It adds nothing to a call.
A few times a second the latest calls are encoded as one line; nothing is formatted until someone reads it.
Calls and log lines have a budget each, so that traffic never pushes out the reason for a failure.
"""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from trunkline.config.places import state_dir
from trunkline.observe.masking import mask_credentials
from trunkline.observe.recent import RecentCalls
from trunkline.protocol.wire import readable
from trunkline.util.files import make_private, open_movable

Kind = Literal["log", "calls"]
# When it began by the monotonic clock, its seconds, user, server, method, name, outcome, and if it was a hit.
CallRow = tuple[float, float, str, str, str, str, str, bool]

_FILE_BYTES = 2**19
# For each kind, of all gateways together.
_BUDGET_BYTES, _MOST_FILES = 8 * 2**20, 400
WRITE_EVERY = 0.2
# More than a model ever makes. Beyond it, a busy gateway would only overwrite its own history.
_CALLS_A_WRITE = 500
_LINES_A_WRITE = 2000
_LONGEST_LINE = 8000


class Entry(msgspec.Struct, array_like=True, order=True):
    """One line of the history."""

    time: float
    pid: int
    level: str
    # Empty for what concerns the gateway itself.
    server: str
    text: str


class _Calls(msgspec.Struct, array_like=True):
    """The calls of one write."""

    # What turns their times into seconds since the epoch.
    offset: float
    pid: int
    rows: list[CallRow]


def history_folder() -> Path:
    return state_dir() / "logs"


class History(logging.Handler):
    """Takes a gateway's log records and calls, and writes them from a thread."""

    def __init__(self) -> None:
        super().__init__()
        self.recent = RecentCalls()
        self._last_written = 0
        self._entries: deque[Entry] = deque(maxlen=_LINES_A_WRITE)
        self._files: dict[Kind, _RotatingFile] = {
            "log": _RotatingFile("log"),
            "calls": _RotatingFile("calls"),
        }
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        # A line about a server begins with its name.
        is_about_one = isinstance(record.args, tuple) and str(record.msg).startswith(("%s: ", "[%s] "))
        server = str(record.args[0]) if is_about_one and isinstance(record.args, tuple) else ""
        text = readable(self.format(record), _LONGEST_LINE)
        self._entries.append(Entry(record.created, os.getpid(), record.levelname, readable(server), text))

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1)
        super().close()

    def _run(self) -> None:
        while not self._closing.wait(WRITE_EVERY):
            self._write()
        self._write()

    def _write(self) -> None:
        if count := len(self._entries):
            self._files["log"].append([self._entries.popleft() for _ in range(count)])
        if calls := self.recent.since(self._last_written, _CALLS_A_WRITE):
            self._last_written = calls[-1].number
            rows = [
                (c.ended - c.seconds, c.seconds, c.user, c.server, c.method, c.name, c.outcome, c.cache_hit)
                for c in calls
            ]
            self._files["calls"].append([_Calls(time.time() - time.monotonic(), os.getpid(), rows)])


class _RotatingFile:
    """One gateway's newest file of a kind. Beginning another removes the oldest of all gateways."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._path: Path | None = None
        self._size = 0

    def append(self, lines: list[Entry] | list[_Calls]) -> None:
        # A full disk or a read-only home costs the history and nothing else.
        with suppress(OSError, UnicodeError):
            data = mask_credentials(readable(msgspec.json.Encoder().encode_lines(lines).decode())).encode()
            if self._path is None or self._size >= _FILE_BYTES or not self._path.exists():
                make_private(history_folder())
                self._remove_oldest()
                self._path, self._size = history_folder() / f"{time.time_ns()}-{os.getpid()}.{self._kind}", 0
            with open(self._path, "ab", opener=open_movable) as file:
                self._size += file.write(data)

    def _remove_oldest(self) -> None:
        files = []
        for path in history_folder().glob(f"*.{self._kind}"):
            with suppress(OSError):
                files.append((path.stat(), path))
        total = _FILE_BYTES
        for place, (status, path) in enumerate(sorted(files, key=lambda each: -each[0].st_mtime), 1):
            total += status.st_size
            if total > _BUDGET_BYTES or place >= _MOST_FILES:
                with suppress(OSError):
                    path.unlink()


class HistoryReader:
    """Reads all gateways' files, each time from where it left off."""

    def __init__(self) -> None:
        self._offsets: dict[Path, int] = {}

    def read(self) -> list[Entry]:
        entries: list[Entry] = []
        self._offsets = {path: self._offsets.get(path, 0) for path in sorted(history_folder().glob("*.*"))}
        for path, offset in self._offsets.items():
            with suppress(OSError):
                if path.stat().st_size > offset:
                    with open(path, "rb", opener=open_movable) as file:
                        file.seek(offset)
                        # The last line may be half written.
                        *lines, _ = file.read().split(b"\n")
                    self._offsets[path] += sum(len(line) + 1 for line in lines)
                    entries += (entry for line in lines for entry in _entries_of(line, path.suffix))
        return sorted(entries, key=lambda entry: entry.time)


def _entries_of(line: bytes, suffix: str) -> Iterator[Entry]:
    with suppress(ValueError):
        if suffix == ".log":
            yield msgspec.json.decode(line, type=Entry)
            return
        calls = msgspec.json.decode(line, type=_Calls)
        if len(calls.rows) == _CALLS_A_WRITE:
            note = "calls came too fast for all to be kept; `audit` keeps every one"
            yield Entry(calls.offset + sum(calls.rows[0][:2]), calls.pid, "INFO", "", note)
        for began, seconds, user, server, method, name, outcome, is_hit in calls.rows:
            text = f"{method} {name}: {outcome} in {seconds * 1000:,.1f} ms"
            text += (", from the cache" if is_hit else "") + (f", for {user}" if user else "")
            yield Entry(calls.offset + began + seconds, calls.pid, "CALL", server, text)
