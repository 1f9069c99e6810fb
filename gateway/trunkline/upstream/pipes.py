"""The stdio transport: a child that takes one message per line."""

from time import monotonic

from trunkline.config.launch import Launch
from trunkline.protocol.errors import NotDelivered
from trunkline.protocol.framing import Lines
from trunkline.upstream.child import Child
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.reaper import Reaper

# A child that has read nothing for this many seconds, with this many bytes waiting, gets no more.
_STALLED = 1.0
_BACKLOG = 16 * 2**20
# More lines than this in one read are a flood.
_BURST = 256


class Pipes(Child):
    links_to_calls = False

    def __init__(self, connection: Connection, launch: Launch, reaper: Reaper) -> None:
        super().__init__(connection.name, launch, reaper, connection.end)
        self._connection = connection
        self._lines = Lines(connection.limit)
        # Frames wait here rather than in the pipe's buffer, so that a cancelled one can be taken back.
        self._backlog: dict[object, bytes] = {}
        self._backlog_size = 0
        self._full_since: float | None = None

    def send(self, frame: bytes, request: Pending | None) -> None:
        if self._stdin.is_closing():
            self._connection.retire("its process closed its input")
            raise NotDelivered("its process closed its input")
        if self._full_since is None:
            self._stdin.writelines((frame, b"\n"))
        elif self._backlog_size > _BACKLOG and monotonic() - self._full_since > _STALLED:
            raise NotDelivered("its process has stopped reading its input")
        else:
            self._backlog[request or object()] = frame
            self._backlog_size += len(frame)

    def abandon(self, request: Pending) -> bool:
        unsent = self._backlog.pop(request, b"")
        self._backlog_size -= len(unsent)
        return not unsent

    async def flush(self) -> None:
        """A pipe keeps its order."""

    def pause_writing(self) -> None:
        self._full_since = monotonic()

    def resume_writing(self) -> None:
        self._full_since = None
        # The event loop's own write is still under way here.
        self._loop.call_soon(self._send_backlog)

    def _send_backlog(self) -> None:
        for key in list(self._backlog):
            if self._full_since is not None or self._stdin.is_closing():
                return
            frame = self._backlog.pop(key)
            self._backlog_size -= len(frame)
            self._stdin.writelines((frame, b"\n"))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != 1:
            super().pipe_data_received(fd, data)
            return
        lines = self._lines.feed(data)
        started = monotonic()
        for line in lines:
            self._connection.receive(line)
        if len(lines) > _BURST:
            self._rest(fd, monotonic() - started)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self._connection.receive(self._lines.flush())
            # An exit code says more, so the exit gets a moment to be seen first.
            self._loop.call_later(0.1, self._report_exit)

    def _ask_to_exit(self) -> None:
        self._stdin.close()
