"""Running out of file descriptors: noticing it, naming the limit, and keeping one for what must be read."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


def require_descriptors(count: int) -> None:
    """Raise `OSError` unless so many more descriptors can be opened."""
    with ExitStack() as opened:
        for _ in range(count):
            opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))


def shortage(error: BaseException) -> str | None:
    """Name the limit and the remedy, if an error is for want of descriptors."""
    number = getattr(error, "errno", None)
    if number == errno.ENFILE:
        return "the system is at its limit of open files; raise `fs.file-max`"
    if number != errno.EMFILE or sys.platform == "win32":
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return (
        f"too many open files: the gateway is at its limit of {limit} file descriptors;"
        " raise it with `ulimit -n` or LimitNOFILE"
    )


class SpareDescriptor:
    """One descriptor held back, so that a file can still be read when connections have taken all others."""

    def __init__(self) -> None:
        self._held: int | None = None

    @contextmanager
    def released(self) -> Iterator[None]:
        self.close()
        try:
            yield
        finally:
            with suppress(OSError):
                self._held = os.open(os.devnull, os.O_RDONLY)

    def close(self) -> None:
        if self._held is not None:
            os.close(self._held)
            self._held = None
