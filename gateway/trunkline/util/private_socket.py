"""Streams between processes of one account: a Unix socket in a private folder, or a named pipe on Windows."""

import asyncio
import errno
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from trunkline.util.files import make_private

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

# macOS takes no longer path for a socket, and Linux only four bytes more.
_LONGEST_PATH = 103


@asynccontextmanager
async def listening(
    folder: Path, on_stream: Callable[[asyncio.StreamReader, asyncio.StreamWriter], None]
) -> AsyncIterator[str]:
    """Accept streams at a new address, which is in `folder` if its path allows. Raises `OSError`."""
    loop, name = asyncio.get_running_loop(), os.urandom(8).hex()

    def protocol() -> asyncio.Protocol:
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), on_stream)

    make_private(folder)
    if sys.platform == "win32":
        # Windows lets only a pipe's owner and the administrators write to it.
        address = rf"\\.\pipe\trunkline-{name}"
        assert isinstance(loop, asyncio.ProactorEventLoop)
        (server,) = await loop.start_serving_pipe(protocol, address)  # type: ignore[arg-type]
    else:
        address = str(folder / f"{name}.sock")
        if spare_folders(folder):
            os.mkdir(spare := f"/tmp/trunkline-{name}", 0o700)
            address = f"{spare}/socket"
        server = await loop.create_unix_server(protocol, address, backlog=1024)
        os.chmod(address, 0o600)
    try:
        yield address
    finally:
        server.close()
        remove_address(address)


def spare_folders(folder: Path) -> str | None:
    """Return a glob of the folders that take the sockets of `folder`, if its own path is too long."""
    is_too_long = len(os.fsencode(folder / f"{'0' * 16}.sock")) > _LONGEST_PATH
    return "/tmp/trunkline-" + "[0-9a-f]" * 16 if is_too_long else None


async def connect(address: str, limit: int) -> Stream:
    """`limit` bounds the length of a line. Raises `OSError`."""
    if sys.platform == "win32":
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit)
        pipe, protocol = await loop.create_pipe_connection(  # type: ignore[attr-defined]
            lambda: asyncio.StreamReaderProtocol(reader), address
        )
        return reader, asyncio.StreamWriter(pipe, protocol, reader, loop)
    else:  # noqa: RET505 (so that mypy skips it on Windows)
        # Once a folder in /tmp has been cleared away, anyone can make another of that name.
        if os.lstat(os.path.dirname(address)).st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, "it belongs to another account", address)
        return await asyncio.open_unix_connection(address, limit=limit)


def remove_address(address: str) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.unlink(address)
        if os.path.basename(address) == "socket":
            with suppress(OSError):
                os.rmdir(os.path.dirname(address))
