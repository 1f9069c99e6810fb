"""The audit trail's file: it holds only whole lines, and lines that never reach it are counted.

A full disk takes part of a write. The torn end is then cut off again, under a lock, since replicas may
share the file. A full disk has no room for a count of lost lines either, but it does have room for a
name. So the count is kept in the name of an empty file, which the next gateway to start turns into a line.
"""

import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path

from trunkline.config.places import state_dir
from trunkline.util.files import open_movable


def _lock(file: FileIO, *, wait: bool) -> None:
    """Hold a file against other gateways until it is unlocked or closed. Raises `BlockingIOError`."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError:
            # Some network disks have no locks.
            pass


@contextmanager
def _locked(file: FileIO) -> Iterator[None]:
    _lock(file, wait=True)
    try:
        yield
    finally:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)


def _open(path: str | Path, mode: str) -> FileIO:
    return FileIO(path, mode, opener=open_movable)


class AuditFile:
    """Appends lines to whichever file the path names now. Its methods raise `OSError`."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._file = _open(path, "a")
        # A crash of the machine, for one, may have left half a line, which must not spoil the next.
        self._may_be_torn = True
        self._let_go()

    def append(self, lines: bytearray) -> None:
        """Write the lines, and remove from `lines` those that are now in the file."""
        # Before any write, since a full disk gets a deleted file's room back only once that is closed.
        self._follow_rotation()
        with ExitStack() as held:
            held.callback(self._let_go)
            held.enter_context(_locked(self._file))
            if self._may_be_torn and self._ends_within_a_line():
                self._file.write(b"\n")
            self._may_be_torn, sent = False, 0
            try:
                while sent < len(lines):
                    sent += self._file.write(lines[sent : sent + 2**20])
            finally:
                whole = lines.rfind(b"\n", 0, sent) + 1
                del lines[:whole]
                if sent > whole:
                    self._cut(sent - whole)

    def close(self) -> None:
        self._file.close()

    def _let_go(self) -> None:
        """On Windows an open file shuts many readers out, and may keep its name after it is deleted."""
        if sys.platform == "win32":
            self._file.close()

    def _cut(self, count: int) -> None:
        try:
            if (end := self._file.tell()) == os.fstat(self._file.fileno()).st_size:
                self._file.truncate(end - count)
        except OSError:
            self._may_be_torn = True

    def _ends_within_a_line(self) -> bool:
        status = os.fstat(self._file.fileno())
        if stat.S_ISREG(status.st_mode) and status.st_size:
            with suppress(OSError), open(self._path, "rb") as file:
                file.seek(-1, os.SEEK_END)
                return file.read(1) != b"\n"
        return False

    def _follow_rotation(self) -> None:
        with suppress(FileNotFoundError):
            if not self._file.closed and os.path.samestat(os.stat(self._path), os.fstat(self._file.fileno())):
                return
        rotated, self._file = self._file, _open(self._path, "a")
        rotated.close()


class LossMarker:
    """An empty file whose name says how many lines would be lost if this gateway ended now."""

    def __init__(self, audit_path: str) -> None:
        self._prefix = f".trunkline-audit-{hashlib.sha256(os.fsencode(audit_path)).hexdigest()[:8]}-lost-"
        self._folders = Path(audit_path).parent, state_dir()
        self._id = os.urandom(8).hex()
        self._path: Path | None = None
        # Kept open and locked, which tells other gateways that these lines may yet be written.
        self._file: FileIO | None = None

    def set(self, count: int, *, avoid_audit_disk: bool = False) -> None:
        """Record the count, as far as any folder allows. Zero removes the marker."""
        name = f"{self._prefix}{count}-{self._id}"
        if self._path:
            with suppress(OSError):
                if count:
                    self._path = self._path.rename(self._path.with_name(name))
                    return
            self.release()
            with suppress(OSError):
                self._path.unlink()
            self._path = None
        for folder in self._folders[avoid_audit_disk:] if count else ():
            with suppress(OSError):
                if folder == self._folders[-1]:
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._file, self._path = _open(folder / name, "x"), folder / name
                _lock(self._file, wait=False)
                return

    def release(self) -> None:
        """Leave the marker to the next gateway."""
        if self._file:
            self._file.close()
            self._file = None

    def collect(self) -> int:
        """Remove the markers of gateways that have ended, and return the sum of their counts."""
        total = 0
        for folder in self._folders:
            with suppress(OSError):
                for path in list(folder.glob(f"{self._prefix}*")):
                    found = re.search(r"-lost-(\d+)-(\w+)$", path.name)
                    if found and found[2] != self._id:
                        with suppress(OSError):
                            with _open(path, "r") as file:
                                _lock(file, wait=False)
                            path.unlink()
                            total += int(found[1])
        return total
