"""Standard input and output on the event loop.

An event loop can wait on a pipe or a socket, but not on a file or a terminal, nor on the pipes that Windows
gives a process. Each of those gets a thread, behind the same transport interface.
"""

import asyncio
import os
import queue
import socket
import stat
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import cast

from trunkline.protocol.wire import Frame, Pieces

_CHUNK = 2**16


def _is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return sys.platform != "win32" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


class _Input(asyncio.Protocol):
    """Tells the end of the input from the end of the output."""

    def __init__(self, streams: "StandardStreams") -> None:
        self._streams = streams

    def data_received(self, data: bytes) -> None:
        self._streams.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._streams.eof_received()


class _ReadingThread(asyncio.ReadTransport):
    """Reads standard input, one chunk for each that the event loop has taken."""

    def __init__(self, protocol: asyncio.Protocol) -> None:
        self._protocol = protocol
        self._loop = asyncio.get_running_loop()
        self._paused = False
        self._wanted = threading.Event()
        # On Windows a library that loads, as numpy's does, looks at standard input, and waits there for as
        # long as a read is under way. So the input moves to a descriptor that nothing else knows.
        self._fd = os.dup(0)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        threading.Thread(target=self._run, name="standard input", daemon=True).start()

    def _run(self) -> None:
        # The loop may have closed while this thread was waiting.
        with suppress(RuntimeError):
            with suppress(OSError):
                while data := os.read(self._fd, _CHUNK):
                    self._wanted.clear()
                    self._loop.call_soon_threadsafe(self._hand_over, data)
                    self._wanted.wait()
            self._loop.call_soon_threadsafe(self._protocol.connection_lost, None)

    def _hand_over(self, data: bytes) -> None:
        try:
            self._protocol.data_received(data)
        finally:
            if not self._paused:
                self._wanted.set()

    def is_closing(self) -> bool:
        return False

    def pause_reading(self) -> None:
        self._paused = True

    def resume_reading(self) -> None:
        if self._paused:
            self._paused = False
            self._wanted.set()


class _WritingThread(asyncio.WriteTransport):
    """Writes standard output, so that a client that is not reading yet does not stop the event loop."""

    def __init__(self, protocol: asyncio.Protocol) -> None:
        self._protocol = protocol
        self._loop = asyncio.get_running_loop()
        self._waiting: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        # Each total has one writer, the event loop or the thread, so neither needs a lock.
        self._queued = self._written = 0
        self._closing = False
        self._fd = os.dup(1)
        threading.Thread(target=self._run, name="standard output", daemon=True).start()

    def _run(self) -> None:
        with suppress(RuntimeError):
            with suppress(OSError):
                while (data := self._waiting.get()) is not None:
                    rest = memoryview(data)
                    while rest:
                        count = os.write(self._fd, rest[:_CHUNK])
                        self._written += count
                        rest = rest[count:]
                    if self._waiting.empty():
                        self._loop.call_soon_threadsafe(self._protocol.resume_writing)
            self._closing = True
            self._loop.call_soon_threadsafe(self._protocol.connection_lost, None)

    def writelines(self, list_of_data: Iterable[bytes | bytearray | memoryview]) -> None:
        data = b"".join(list_of_data)
        self._queued += len(data)
        self._waiting.put(data)

    def get_write_buffer_size(self) -> int:
        return self._queued - self._written

    def is_closing(self) -> bool:
        return self._closing

    def close(self) -> None:
        self._closing = True
        self._waiting.put(None)


class StandardStreams(asyncio.Protocol):
    """The gateway's own input and output, whatever kind of file each is."""

    def __init__(
        self,
        on_data: Callable[[bytes], None],
        on_end: Callable[[], None],
        stream: asyncio.BaseTransport | None,
    ) -> None:
        """A `stream` that is open already stands in for both."""
        self._stream = stream
        self._on_data = on_data
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._reader: asyncio.ReadTransport | None = None
        self._writer: asyncio.WriteTransport | None = None
        self._batch: list[bytes] = []
        self._batch_size = 0
        # Why the input is not being read.
        self._is_held = self._is_behind = False
        # Done once nobody reads the output any more.
        self.closed: asyncio.Future[None] = self._loop.create_future()

    async def open(self) -> None:
        if self._stream:
            self._reader = self._writer = cast(asyncio.Transport, self._stream)
            self._stream.set_protocol(self)
            return
        if _is_pipe(0) and os.path.sameopenfile(0, 1):
            # One socket for both directions, as socat and inetd give it.
            both = socket.socket(fileno=os.dup(0))
            self._reader = self._writer = (await self._loop.connect_accepted_socket(lambda: self, both))[0]
            return
        if _is_pipe(1):
            output = os.fdopen(os.dup(1), "wb", buffering=0)
            self._writer = (await self._loop.connect_write_pipe(lambda: self, output))[0]
        else:
            self._writer = _WritingThread(self)
        if _is_pipe(0):
            source = os.fdopen(os.dup(0), "rb", buffering=0)
            self._reader = (await self._loop.connect_read_pipe(lambda: _Input(self), source))[0]
        else:
            self._reader = _ReadingThread(_Input(self))

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def eof_received(self) -> bool:
        self._on_end()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def write(self, frame: Frame) -> None:
        """Under load, one write at the end of the loop's turn takes the frames of many calls."""
        if not self._batch:
            self._loop.call_soon(self._flush)
        self._batch += (*frame.parts, b"\n") if isinstance(frame, Pieces) else (frame, b"\n")
        self._batch_size += len(frame)

    def _flush(self) -> None:
        batch, self._batch, self._batch_size = self._batch, [], 0
        if batch and self._writer and not self._writer.is_closing():
            self._writer.writelines(batch)

    def unsent(self) -> int:
        return self._batch_size + (self._writer.get_write_buffer_size() if self._writer else 0)

    def pause(self) -> None:
        """Read nothing until the output has been taken."""
        self._flush()
        self._is_behind = self.unsent() > _CHUNK
        self._follow()

    def resume_writing(self) -> None:
        self._is_behind = False
        self._follow()

    def hold_input(self) -> None:
        self._is_held = True
        self._follow()

    def release_input(self) -> None:
        self._is_held = False
        self._follow()

    def _follow(self) -> None:
        if self._reader and not self._reader.is_closing():
            if self._is_held or self._is_behind:
                self._reader.pause_reading()
            else:
                self._reader.resume_reading()

    def close(self) -> None:
        """Send what is left; `closed` tells when that is done."""
        self._flush()
        if self._writer:
            self._writer.close()
        elif not self.closed.done():
            self.closed.set_result(None)
