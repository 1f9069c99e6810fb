"""A server's process: starting it, keeping what it says on stderr, and ending its whole group."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Self, cast

from trunkline.config.launch.prepare import Launch
from trunkline.observe.log import Allowance, logger, redact
from trunkline.protocol.errors import ServerFailure
from trunkline.upstream.failure_text import gist_of_output
from trunkline.upstream.process.reaper import Reaper
from trunkline.util.descriptors import require_descriptors, shortage
from trunkline.util.tasks import wait_for_all

_TAIL_BYTES = 8192
_TAIL_LINES = 10
# Three pairs for its streams, two that report a failed start, and room for what threads open meanwhile.
_DESCRIPTORS_TO_START = 16
# How long a process gets to exit after its input closes, and again after SIGTERM.
_GRACE = 1.0
# Its last words may still be in the pipes when its exit is seen.
LAST_WORDS = 0.1
# How long a flooding pipe is left unread, so that everyone else gets a turn.
REST = 0.002


class Child(asyncio.SubprocessProtocol):
    """As it stands, a child that is reached over HTTP: all its output is diagnostics."""

    def __init__(self, name: str, launch: Launch, reaper: Reaper, on_exit: Callable[[str], None]) -> None:
        self._name = name
        self._launch = launch
        self._reaper = reaper
        self._on_exit = on_exit
        self._loop = asyncio.get_running_loop()
        self._exited: asyncio.Future[None] = self._loop.create_future()
        self._process: asyncio.SubprocessTransport | None = None
        self._tail = self._unfinished = b""
        self._allowance = Allowance(100)

    async def start(self) -> Self:
        launch = self._launch
        assert launch.command is not None
        try:
            # uvloop leaks the pipes that it has made when it cannot make the next, and loses the cause.
            require_descriptors(_DESCRIPTORS_TO_START)
            self._reaper.prepare()
            await self._loop.subprocess_exec(
                lambda: self,
                launch.command,
                *launch.args,
                env=launch.env,
                cwd=launch.cwd,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ServerFailure(f"{launch.command} cannot be started: {shortage(error) or error}") from None
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))
        self._outputs = {
            fd: cast(asyncio.ReadTransport, self._process.get_pipe_transport(fd)) for fd in (1, 2)
        }
        self._pid = self._process.get_pid()
        self._reaper.watch(self._pid)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        *lines, rest = (self._unfinished + data).split(b"\n", 100)
        self._unfinished = rest.rpartition(b"\n")[2][:_TAIL_BYTES]
        for line in lines:
            if not self._allowance.take():
                break
            logger.info("[%s] %s", self._name, self._text(line[:_TAIL_BYTES]))
        if len(data) > 4 * _TAIL_BYTES:
            self._hold(fd)
            self._loop.call_later(REST, self._release, fd)

    def _hold(self, fd: int) -> None:
        if not self._outputs[fd].is_closing():
            self._outputs[fd].pause_reading()

    def _release(self, fd: int) -> None:
        if not self._outputs[fd].is_closing():
            self._outputs[fd].resume_reading()

    def _text(self, data: bytes) -> str:
        return redact(data.decode(errors="replace"), self._launch.secrets).rstrip()

    def last_lines(self) -> list[str]:
        # A full tail begins in the middle of a line, and so perhaps of a secret.
        lines = self._text(self._tail).splitlines()[len(self._tail) == _TAIL_BYTES :]
        return gist_of_output([line[:300] for line in lines if line.strip()])

    def process_exited(self) -> None:
        self._exited.set_result(None)
        self._loop.call_later(LAST_WORDS, self._report_exit)

    def connection_lost(self, exc: Exception | None) -> None:
        self._report_exit()

    def _report_exit(self) -> None:
        assert self._process is not None
        code = self._process.get_returncode()
        if code is None:
            self._on_exit("its process closed its input or output")
        elif code < 0:
            self._on_exit(f"its process was killed by signal {-code}")
        else:
            self._on_exit(f"its process exited with code {code}")

    def _ask_to_exit(self) -> None:
        self._signal(signal.SIGTERM)

    async def close(self) -> None:
        if self._process is None:
            return
        try:
            self._ask_to_exit()
            await wait_for_all([self._exited], _GRACE)
            # What a wrapper such as npx has started needs its time too.
            deadline, remains = self._loop.time() + _GRACE, self._signal(signal.SIGTERM)
            while remains and self._loop.time() < deadline:
                await asyncio.sleep(0.01)
                remains = not self._exited.done() if sys.platform == "win32" else self._signal(0)
        finally:
            self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))
            await wait_for_all([self._exited], _GRACE)
            self._reaper.release(self._pid)
            self._stdin.abort()
            self._process.close()

    def _signal(self, number: int) -> bool:
        """Tell whether any process of the group was left to get the signal."""
        with suppress(OSError):
            if sys.platform == "win32":
                os.kill(self._pid, number)
            else:
                os.killpg(self._pid, number)
            return True
        return False
