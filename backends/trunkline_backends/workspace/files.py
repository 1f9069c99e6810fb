"""Lists and reads the files under a root, and nothing outside it."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp.server.mcpserver.exceptions import ResourceError, ResourceNotFoundError

# More than any model's context holds.
_LARGEST_MEGABYTES = 4


def walk(root: Path) -> Iterator[Path]:
    """Yield the files that can be read, shallow ones first, skipping hidden folders such as `.git`."""
    folders = deque([root])
    while folders:
        with suppress(OSError):
            for path in sorted(folders.popleft().iterdir()):
                with suppress(OSError, ResourceError, UnicodeError):
                    # A name that is not valid Unicode cannot be written in JSON.
                    path.name.encode()
                    real = _inside(root, str(path))
                    if real.is_file():
                        yield path
                    elif real == path and real.is_dir() and not path.name.startswith("."):
                        folders.append(path)


def read(root: Path, path: str) -> bytes:
    """Return a file's bytes. `path` is absolute or relative to the root."""
    limit = _LARGEST_MEGABYTES * 2**20
    try:
        real = _inside(root, path)
        # Opening a pipe or a device could block for ever.
        if not real.is_file():
            raise ResourceNotFoundError(
                f"{path!r} is not a file. Give a file's path from the workspace's root."
            )
        with real.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, ValueError) as error:
        raise ResourceError(f"Cannot read that path: {str(error)[:200]}") from None
    if len(content) > limit:
        raise ResourceError(f"{path!r} is over the limit of {_LARGEST_MEGABYTES} MiB.")
    return content


def _inside(root: Path, path: str) -> Path:
    # The first pass stops following links when it meets a loop, and only tidies the rest of the
    # path, which may then still hold a link. A path that a second pass changes is not trusted.
    real = os.path.realpath(root / path)
    if not Path(real).is_relative_to(root) or os.path.realpath(real) != real:
        raise ResourceError(f"{path!r} leads outside the workspace. Give a path under its root.")
    return Path(real)
