"""Standard input and output on the event loop."""

import asyncio
import os
import stat
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress

_CHUNK = 2**16


def _is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


class _Input(asyncio.Protocol):
    def __init__(self, on_data: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self._on_data = on_data
        self._on_end = on_end

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_end()


class _Output(asyncio.Protocol):
    def __init__(self) -> None:
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.on_flow: Callable[[], None] = lambda: None

    def resume_writing(self) -> None:
        self.on_flow()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)


class StandardStreams:
    """An event loop can only wait on pipes. A file or a terminal is read by a thread and written directly."""

    def __init__(self) -> None:
        self._reader: asyncio.ReadTransport | None = None
        self._writer: asyncio.WriteTransport | None = None
        self._output = _Output()
        # Done once nobody reads the output any more.
        self.closed = self._output.closed

    async def open(self, on_data: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        if _is_pipe(1):
            output = os.fdopen(os.dup(1), "wb", buffering=0)
            self._writer = (await loop.connect_write_pipe(lambda: self._output, output))[0]
            self._output.on_flow = self._resume
        if _is_pipe(0):
            source = os.fdopen(os.dup(0), "rb", buffering=0)
            self._reader = (await loop.connect_read_pipe(lambda: _Input(on_data, on_end), source))[0]
        else:
            threading.Thread(target=_read_blocking, args=(loop, on_data, on_end), daemon=True).start()

    def write(self, frame: bytes) -> None:
        if self._writer is None:
            sys.stdout.buffer.writelines((frame, b"\n"))
            sys.stdout.buffer.flush()
        elif not self._writer.is_closing():
            self._writer.writelines((frame, b"\n"))

    def unsent(self) -> int:
        return self._writer.get_write_buffer_size() if self._writer else 0

    def pause(self) -> None:
        """Read nothing until the output has been taken."""
        if self._reader and not self._reader.is_closing():
            self._reader.pause_reading()

    def _resume(self) -> None:
        if self._reader and not self._reader.is_closing():
            self._reader.resume_reading()

    def close(self) -> None:
        """Send what is left; `closed` tells when that is done."""
        if self._writer:
            self._writer.close()
        elif not self.closed.done():
            self.closed.set_result(None)


def _read_blocking(
    loop: asyncio.AbstractEventLoop, on_data: Callable[[bytes], None], on_end: Callable[[], None]
) -> None:
    async def hand_over(data: bytes) -> None:
        on_data(data)

    # The loop may have closed while this thread was waiting.
    with suppress(RuntimeError, CancelledError):
        with suppress(OSError):
            while data := os.read(0, _CHUNK):
                asyncio.run_coroutine_threadsafe(hand_over(data), loop).result()
        loop.call_soon_threadsafe(on_end)
