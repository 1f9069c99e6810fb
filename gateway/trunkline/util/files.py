"""Writing a file so that no reader, and no crash, ever sees half of it; and noticing a write."""

import os
import stat
from contextlib import suppress
from pathlib import Path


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
            # Run through sudo, a write must not take the file from its owner.
            with suppress(PermissionError):
                os.chown(draft, before.st_uid, before.st_gid)
        if before and not private:
            draft.chmod(stat.S_IMODE(before.st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def stamp_of(path: str | Path) -> tuple[int, ...] | None:
    """Return a value that changes whenever a file does, however it is saved. None means no file."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
