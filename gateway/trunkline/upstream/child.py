"""A server's process: starting it, keeping what it says on stderr, and ending its whole group."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Self, cast

from trunkline.config.launch import Launch
from trunkline.observe.log import Allowance, logger, redact
from trunkline.protocol.errors import ServerFailure
from trunkline.upstream.background import wait_for_all
from trunkline.upstream.reaper import Reaper

_TAIL_BYTES = 8192
_TAIL_LINES = 10
# How long a process gets to exit after its input closes, and again after SIGTERM.
_GRACE = 1.0
# Its last words may still be in the pipes when its exit is seen.
_LAST_WORDS = 0.1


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
        self._reaper.prepare()
        try:
            await self._loop.subprocess_exec(
                lambda: self,
                launch.command,
                *launch.args,
                env=launch.env,
                cwd=launch.cwd,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise ServerFailure(f"{launch.command} cannot be started: {error}") from None
        return self

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._process.get_pipe_transport(0))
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
            self._rest(fd, 0.002)

    def _rest(self, fd: int, seconds: float) -> None:
        """Leave a flooding pipe unread for a moment, so that everyone else gets a turn."""
        assert self._process is not None
        pipe = cast(asyncio.ReadTransport, self._process.get_pipe_transport(fd))
        if not pipe.is_closing():
            pipe.pause_reading()
            self._loop.call_later(seconds, lambda: None if pipe.is_closing() else pipe.resume_reading())

    def _text(self, data: bytes) -> str:
        return redact(data.decode(errors="replace"), self._launch.secrets).rstrip()

    def last_lines(self) -> list[str]:
        # A full tail begins in the middle of a line, and so perhaps of a secret.
        lines = self._text(self._tail).splitlines()[len(self._tail) == _TAIL_BYTES :]
        return [line[:500] for line in lines if line.strip()][-_TAIL_LINES:]

    def process_exited(self) -> None:
        self._exited.set_result(None)
        self._loop.call_later(_LAST_WORDS, self._report_exit)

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
            self._signal(signal.SIGTERM)
            await wait_for_all([self._exited], _GRACE)
        finally:
            self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))
            await wait_for_all([self._exited], _GRACE)
            self._reaper.release(self._pid)
            self._stdin.abort()
            self._process.close()

    def _signal(self, number: int) -> None:
        with suppress(OSError):
            if sys.platform == "win32":
                os.kill(self._pid, number)
            else:
                os.killpg(self._pid, number)
