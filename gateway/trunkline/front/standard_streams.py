"""Standard input and output on the event loop."""

import asyncio
import os
import socket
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
    def __init__(self, streams: "StandardStreams") -> None:
        self._streams = streams

    def data_received(self, data: bytes) -> None:
        self._streams.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._streams.eof_received()


class StandardStreams(asyncio.Protocol):
    """An event loop can only wait on pipes. A file or a terminal is read by a thread and written directly."""

    def __init__(self, on_data: Callable[[bytes], None], on_end: Callable[[], None]) -> None:
        self._on_data = on_data
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._reader: asyncio.ReadTransport | None = None
        self._writer: asyncio.WriteTransport | None = None
        self._batch: list[bytes] = []
        self._batch_size = 0
        # Done once nobody reads the output any more.
        self.closed: asyncio.Future[None] = self._loop.create_future()

    async def open(self) -> None:
        if _is_pipe(0) and os.path.sameopenfile(0, 1):
            # One socket for both directions, as socat and inetd give it.
            both = socket.socket(fileno=os.dup(0))
            self._reader = self._writer = (await self._loop.connect_accepted_socket(lambda: self, both))[0]
            return
        if _is_pipe(1):
            output = os.fdopen(os.dup(1), "wb", buffering=0)
            self._writer = (await self._loop.connect_write_pipe(lambda: self, output))[0]
        if _is_pipe(0):
            source = os.fdopen(os.dup(0), "rb", buffering=0)
            self._reader = (await self._loop.connect_read_pipe(lambda: _Input(self), source))[0]
        else:
            threading.Thread(target=self._read_blocking, daemon=True).start()

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def eof_received(self) -> bool:
        self._on_end()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def _read_blocking(self) -> None:
        async def hand_over(data: bytes) -> None:
            self._on_data(data)

        # The loop may have closed while this thread was waiting.
        with suppress(RuntimeError, CancelledError):
            with suppress(OSError):
                while data := os.read(0, _CHUNK):
                    asyncio.run_coroutine_threadsafe(hand_over(data), self._loop).result()
            self._loop.call_soon_threadsafe(self._on_end)

    def write(self, frame: bytes) -> None:
        """Under load, one write at the end of the loop's turn takes the frames of many calls."""
        if not self._batch:
            self._loop.call_soon(self._flush)
        self._batch += frame, b"\n"
        self._batch_size += len(frame)

    def _flush(self) -> None:
        batch, self._batch, self._batch_size = self._batch, [], 0
        if self._writer is None:
            sys.stdout.buffer.writelines(batch)
            sys.stdout.buffer.flush()
        elif not self._writer.is_closing():
            self._writer.writelines(batch)

    def unsent(self) -> int:
        return self._batch_size + (self._writer.get_write_buffer_size() if self._writer else 0)

    def pause(self) -> None:
        """Read nothing until the output has been taken."""
        self._flush()
        if self.unsent() > _CHUNK and self._reader and not self._reader.is_closing():
            self._reader.pause_reading()

    def resume_writing(self) -> None:
        if self._reader and not self._reader.is_closing():
            self._reader.resume_reading()

    def close(self) -> None:
        """Send what is left; `closed` tells when that is done."""
        self._flush()
        if self._writer:
            self._writer.close()
        elif not self.closed.done():
            self.closed.set_result(None)
