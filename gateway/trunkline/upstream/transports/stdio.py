"""The stdio transport: a child that takes one message per line."""

import re
from collections import OrderedDict, deque

from trunkline.config.launch.prepare import Launch
from trunkline.protocol.counting import Bytes
from trunkline.protocol.errors import NotDelivered
from trunkline.protocol.framing import Lines, Oversize
from trunkline.protocol.wire import Frame, parts_of
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.process.child import CLOSED_INPUT, FLOOD_PAUSE, LAST_OUTPUT, Child
from trunkline.upstream.process.reaper import Reaper
from trunkline.upstream.process.tree import ProcessTree
from trunkline.upstream.transports.flood import BURST
from trunkline.util import clock

# A child that has read nothing for this many seconds, with this many bytes waiting, gets no more.
_STALLED = 1.0
_BACKLOG = 16 * 2**20
# One that has been at a single frame for this long is ended, if the gateway needs the room.
_STUCK = 30.0
# What holding a frame costs, besides its bytes.
_OVERHEAD = 200
_ONE_WRITE = 2**16
_JUNK_SHOWN = 5
_ERROR_BYTES = 4096
_FAILURE = re.compile(rb'"isError": ?true|"error": ?{')
# A last reply may be behind a flood, so the news of an exit is put off up to so many times.
_EXIT_DELAYS = 10


class StdioTransport(Child):
    """Writes messages to a child's input and reads them from its output, with flow control both ways."""

    links_to_calls = False

    def __init__(self, connection: Connection, launch: Launch, reaper: Reaper) -> None:
        super().__init__(connection.name, launch, reaper, connection.end)
        self._connection = connection
        self._lines = Lines(connection.limit, connection.account)
        # Frames wait here rather than in the pipe's buffer, so that a cancelled one can be taken back.
        self._backlog: OrderedDict[object, Frame] = OrderedDict()
        self._backlog_size = 0
        # The part of it that is not requests, which no user's limits hold in check.
        self._notices_size = 0
        self._full_since: float | None = None
        self._last_written = 0
        self._flood: deque[Bytes | Oversize] = deque()
        self._flooded_at = 0.0
        self._exit_delays_left = _EXIT_DELAYS

    def follow_limit(self) -> None:
        self._lines.limit = self._connection.limit

    def send(self, frame: Frame, request: Pending | None) -> None:
        if self._stdin.is_closing():
            self._connection.retire(CLOSED_INPUT)
            raise NotDelivered(CLOSED_INPUT)
        if self._backlog_size > _BACKLOG:
            is_stalled = self._full_since is not None and clock.now() - self._full_since > _STALLED
            if is_stalled or (request is None and self._notices_size > _BACKLOG):
                raise NotDelivered("its process has stopped reading its input")
        self._backlog[request or object()] = frame
        self._backlog_size += len(frame) + _OVERHEAD
        if request is None:
            self._notices_size += len(frame) + _OVERHEAD
            if self._full_since is not None:
                self._count_unowned()
        if not self._connection.pending:
            self._send_backlog()
        elif len(self._backlog) == 1:
            # Under load, one write at the end of the loop's turn takes the frames of many calls.
            self._loop.call_soon(self._send_backlog)

    def _take_back(self, key: object) -> Frame:
        frame = self._backlog.pop(key)
        self._backlog_size -= len(frame) + _OVERHEAD
        if not isinstance(key, Pending):
            self._notices_size -= len(frame) + _OVERHEAD
        return frame

    def abandon(self, request: Pending) -> bool:
        if request in self._backlog:
            self._take_back(request)
            return False
        if self._full_since is not None:
            # The half-written frame may be this one's, which its user's quota is about to let go of.
            self._count_unowned()
        return True

    def _count_unowned(self) -> None:
        """Count what waits for a full pipe and is in no user's quota, until the pipe has room again."""
        self._connection.account.hold(self, self._last_written + self._notices_size)

    def abort(self, reason: str) -> None:
        """Half a frame cannot be taken back. Either the process reads it soon, or only its end frees it."""
        if self._full_since is not None and clock.now() - self._full_since > _STUCK:
            self._connection.end(reason)

    async def flush(self) -> None:
        """A pipe keeps its order."""

    def pause_writing(self) -> None:
        self._full_since = clock.now()

    def resume_writing(self) -> None:
        self._full_since = None
        self._connection.account.release(self)
        # The event loop's own write is still under way here.
        self._loop.call_soon(self._send_backlog)

    def _send_backlog(self) -> None:
        while self._backlog and self._full_since is None and not self._stdin.is_closing():
            if self._backlog_size > _ONE_WRITE:
                frame = self._take_back(key := next(iter(self._backlog)))
                self._stdin.writelines((*parts_of(frame), b"\n"))
                self._last_written = len(frame)
                if self._full_since is not None and not isinstance(key, Pending):
                    self._count_unowned()
            else:
                frames = b"\n".join((*map(bytes, self._backlog.values()), b""))
                self._backlog.clear()
                self._backlog_size = self._notices_size = 0
                self._stdin.write(frames)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != 1:
            super().pipe_data_received(fd, data)
            return
        # Many servers tell only their caller.
        if self._launch.sandbox and len(data) < _ERROR_BYTES and b"rror" in data and _FAILURE.search(data):
            self._look_for_denial(data)
        lines = self._lines.feed(data)
        if len(lines) <= BURST and not self._flood:
            for line in lines:
                self._connection.receive(line)
            return
        if not self._flood:
            self._hold(1)
            self._loop.call_soon(self._take_turn)
        # Finding out that a line is junk costs more than relaying a call, so most of it is not parsed.
        self._flood += lines[:_JUNK_SHOWN]
        self._flood += [
            line for line in lines[_JUNK_SHOWN:] if isinstance(line, Oversize) or b"jsonrpc" in line
        ]

    def _take_turn(self) -> None:
        started = clock.now()
        self._take_flood(BURST)
        self._flooded_at = clock.now()
        if self._flood:
            self._loop.call_later(self._flooded_at - started, self._take_turn)
        else:
            self._loop.call_later(FLOOD_PAUSE, self._release, 1)

    def _take_flood(self, most: int) -> None:
        for _ in range(min(most, len(self._flood))):
            self._connection.receive(self._flood.popleft())

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 0:
            self._full_since = None
            self._connection.account.release(self)
        if fd == 1:
            self._take_flood(len(self._flood))
            self._connection.receive(self._lines.flush())
        if fd != 2:
            # An exit code says more, so the exit gets a moment to be seen first.
            self._loop.call_later(LAST_OUTPUT, self._report_exit)
        super().pipe_connection_lost(fd, exc)

    def _report_exit(self) -> None:
        if self._exit_delays_left and (self._flood or clock.now() - self._flooded_at < LAST_OUTPUT):
            self._exit_delays_left -= 1
            self._loop.call_later(LAST_OUTPUT, self._report_exit)
        else:
            super()._report_exit()

    async def _ask_to_exit(self, tree: ProcessTree) -> None:
        self._send_backlog()
        self._stdin.close()
