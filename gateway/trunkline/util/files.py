"""Writing a file so that no reader, and no crash, ever sees half of it; noticing a write; and locks."""

import errno
import os
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from filelock import BaseFileLock

# How long Windows gets to let go of a file: a reader needs moments, a virus scanner or an indexer seconds.
_PATIENCE = 5.0
# A program on a stalled disk may never begin to run.
_FORK_PATIENCE = 1.0

_forks_changed = threading.Condition()
_forking_threads: set[int] = set()


def write_atomically(path: Path, data: bytes, *, private: bool = True) -> None:
    """Replace a file whole. Unless it is to be private, it keeps the permissions that it has."""
    path = path.resolve()
    path.parent.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
    before = path.stat() if path.exists() else None
    draft = path.with_name(f".trunkline-{os.urandom(8).hex()}.tmp")
    mode = 0o600 if private or before else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if before and hasattr(os, "chown"):
            # Run through sudo, a write must not take the file from its owner. A container may not know them.
            with suppress(OSError):
                os.chown(draft, before.st_uid, before.st_gid)
        if before and not private:
            draft.chmod(stat.S_IMODE(before.st_mode))
        _replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _replace(draft: Path, path: Path) -> None:
    """Windows does not replace a file while any program has it open."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            draft.replace(path)
            return
        except PermissionError as error:
            if sys.platform != "win32" or not os.access(path, os.W_OK):
                raise
            if time.monotonic() > deadline:
                raise OSError(errno.EBUSY, "another program holds it open", str(path)) from error
        time.sleep(0.005)


def make_private(folder: Path) -> None:
    """Make a folder that only this account can enter. On Windows it has the rights of the user's profile."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    if sys.platform != "win32":
        status = folder.stat()
        if status.st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, "it belongs to another account", str(folder))
        if stat.S_IMODE(status.st_mode) != 0o700:
            folder.chmod(0o700)


def open_movable(path: str, flags: int) -> int:
    """An `opener` that never truncates. Windows too lets the file be renamed or deleted while open."""
    if sys.platform != "win32":
        return os.open(path, flags, 0o600)
    import msvcrt

    import pywintypes
    import win32file

    sharing = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
    access = win32file.GENERIC_READ | (win32file.GENERIC_WRITE if flags & (os.O_WRONLY | os.O_RDWR) else 0)
    creation = win32file.OPEN_ALWAYS if flags & os.O_CREAT else win32file.OPEN_EXISTING
    try:
        handle = win32file.CreateFile(os.fspath(path), access, sharing, None, creation, 0, None)
    except pywintypes.error as error:
        raise OSError(0, error.strerror.rstrip("."), path, error.winerror) from None
    return msvcrt.open_osfhandle(int(handle.Detach()), flags & (os.O_APPEND | os.O_NOINHERIT))


def stamp_of(path: str | Path) -> tuple[int, ...] | None:
    """Return a value that changes whenever a file does, however it is saved. None means no file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def forking() -> Iterator[None]:
    """Surround the start of a child that has a `preexec_fn`, since only that runs the fork hooks."""
    with _forks_changed:
        _forking_threads.add(thread := threading.get_ident())
    try:
        yield
    finally:
        with _forks_changed:
            _forking_threads.remove(thread)
            _forks_changed.notify_all()


@cache
def _lock_class() -> "type[BaseFileLock]":
    """Import `filelock` between forks. It registers hooks, and the one after a fork fails by itself."""
    with _forks_changed:
        _forks_changed.wait_for(lambda: not _forking_threads, _FORK_PATIENCE)
        from filelock import FileLock

    return FileLock


def file_lock(path: str | os.PathLike[str], **options: Any) -> "BaseFileLock":
    """Return a lock that processes share."""
    return _lock_class()(path, **options)
