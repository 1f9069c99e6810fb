"""A server's process: starting it, keeping what it says on stderr, and ending its whole tree.

An event loop's own way of starting a process waits for the fork and the exec, and holds every call up
meanwhile. So `_spawn` runs in a thread, and the child's streams are put on the loop afterwards.
"""

import asyncio
import sys
from collections.abc import Callable
from subprocess import SubprocessError
from typing import Self, cast

from trunkline.config.errors import ConfigError
from trunkline.config.launch.prepare import Launch
from trunkline.observe.log import Allowance, logger, redact
from trunkline.protocol.errors import ServerFailure
from trunkline.upstream.failure_text import gist_of_output
from trunkline.upstream.process.reaper import Reaper
from trunkline.upstream.process.tree import ProcessTree
from trunkline.util.descriptors import shortage
from trunkline.util.tasks import wait_for_all

_TAIL_BYTES = 8192
# How long a process gets to exit after its input closes, and again after SIGTERM.
_GRACE = 1.0
# Its last output may still be in the pipes when its exit is seen.
LAST_OUTPUT = 0.1
CLOSED_INPUT = "its process closed its input"
# How long a flooding pipe is left unread, so that everyone else gets a turn.
FLOOD_PAUSE = 0.002
_NOT_CONFINED = 'the system refused to confine it. Write "sandbox": false to run it unconfined'


def _spawn(launch: Launch, reaper: Reaper) -> ProcessTree:
    """Every server's process is started here."""
    if sys.platform == "win32":
        from trunkline.upstream.process.windows import Job

        return Job(launch)
    else:  # noqa: RET505 (so that mypy skips it on Windows)
        from trunkline.upstream.process.posix import ProcessGroup

        return ProcessGroup(launch, reaper)


class _ChildStream(asyncio.Protocol):
    """Passes the events of one standard stream to its `Child`."""

    def __init__(self, child: "Child", fd: int) -> None:
        self._child, self._fd = child, fd

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._child.pipe_connection_made(self._fd, transport)

    def data_received(self, data: bytes) -> None:
        self._child.pipe_data_received(self._fd, data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._child.pipe_connection_lost(self._fd, exc)

    def pause_writing(self) -> None:
        self._child.pause_writing()

    def resume_writing(self) -> None:
        self._child.resume_writing()


class Child(asyncio.SubprocessProtocol):
    """A server's process. All its output is diagnostics, unless a subclass reads messages from it."""

    def __init__(self, name: str, launch: Launch, reaper: Reaper, on_exit: Callable[[str], None]) -> None:
        self._name = name
        self._launch = launch
        self._reaper = reaper
        self._on_exit = on_exit
        self._loop = asyncio.get_running_loop()
        self._exited: asyncio.Future[None] = self._loop.create_future()
        self._starting: asyncio.Task[str | None] | None = None
        self._closing = False
        self._tree: ProcessTree | None = None
        self._outputs: dict[int, asyncio.ReadTransport] = {}
        self._open_pipes: set[int] = set()
        self._tail = self._unfinished = b""
        self._allowance = Allowance(100)
        # Set once its output reads as though the sandbox had stopped something.
        self.sandbox_hint: str | None = None

    @property
    def pid(self) -> int | None:
        return self._tree.process.pid if self._tree else None

    async def start(self) -> Self:
        async with self._reaper.starting:
            if self._closing:
                raise ServerFailure("it has been stopped")
            # A thread cannot be cancelled, so `close` waits for this and ends what it has started.
            self._starting = asyncio.create_task(self._start())
            if problem := await asyncio.shield(self._starting):
                raise ServerFailure(f"{self._launch.command} cannot be started: {problem}")
        return self

    async def _start(self) -> str | None:
        """Return what went wrong, if anything did."""
        try:
            self._tree = await asyncio.to_thread(_spawn, self._launch, self._reaper)
        except (ConfigError, SubprocessError) as error:
            return str(error) if isinstance(error, ConfigError) else _NOT_CONFINED
        except (OSError, ValueError, RuntimeError) as error:
            self._look_for_denial(str(error).encode(errors="replace"))
            return shortage(error) or str(error)
        self._tree.on_exit(self.process_exited)
        await asyncio.gather(*(self._tree.connect(fd, _ChildStream(self, fd)) for fd in range(3)))
        return None

    def pipe_connection_made(self, fd: int, transport: asyncio.BaseTransport) -> None:
        self._open_pipes.add(fd)
        if fd == 0:
            self._stdin = cast(asyncio.WriteTransport, transport)
        else:
            self._outputs[fd] = cast(asyncio.ReadTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        *lines, rest = (output := self._unfinished + data).split(b"\n", 100)
        self._unfinished = rest.rpartition(b"\n")[2][:_TAIL_BYTES]
        for line in lines:
            if not self._allowance.take():
                break
            logger.info("[%s] %s", self._name, self._text(line[:_TAIL_BYTES]))
        # From the start of the line, whose path may have come in an earlier piece than the refusal.
        self._look_for_denial(output[-_TAIL_BYTES:])
        if len(data) > 4 * _TAIL_BYTES and fd in self._outputs:
            self._hold(fd)
            self._loop.call_later(FLOOD_PAUSE, self._release, fd)

    def _look_for_denial(self, output: bytes) -> None:
        if self._launch.sandbox and not self.sandbox_hint and (hint := self._launch.sandbox.explain(output)):
            self.sandbox_hint = hint
            logger.warning("%s: %s", self._name, hint)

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
        self._loop.call_later(LAST_OUTPUT if self._open_pipes else 0, self._report_exit)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open_pipes.discard(fd)
        if self._exited.done() and not self._open_pipes:
            self._report_exit()

    def with_exit_code(self, reason: str) -> str:
        """A crash can show as a closed stream a moment before the process is seen to end."""
        code = self._tree.process.returncode if self._tree else None
        is_crash = CLOSED_INPUT in reason and code is not None and code > 0
        return f"{reason} and exited with code {code}" if is_crash else reason

    def _report_exit(self) -> None:
        assert self._tree is not None
        code = self._tree.process.returncode
        if code is None:
            self._on_exit(f"{CLOSED_INPUT} or output")
        elif code < 0:
            self._on_exit(f"its process was killed by signal {-code}")
        else:
            self._on_exit(f"its process exited with code {code}")

    async def _ask_to_exit(self, tree: ProcessTree) -> None:
        await tree.terminate()

    async def close(self) -> None:
        self._closing = True
        try:
            if self._starting:
                await wait_for_all([self._starting])
            if self._tree:
                await self._end_gently(self._tree)
        finally:
            if self._tree:
                await self._end_now(self._tree)

    async def _end_gently(self, tree: ProcessTree) -> None:
        await self._ask_to_exit(tree)
        await wait_for_all([self._exited], _GRACE)
        # What a wrapper such as npx has started needs its time too.
        await tree.terminate()
        deadline = self._loop.time() + _GRACE
        while self._loop.time() < deadline and await tree.is_alive():
            await asyncio.sleep(0.01)

    async def _end_now(self, tree: ProcessTree) -> None:
        try:
            await tree.kill()
            await wait_for_all([self._exited], _GRACE)
        finally:
            tree.close()
            # asyncio's own transports fail when they are aborted after they have closed.
            if 0 in self._open_pipes:
                self._stdin.abort()
            for output in self._outputs.values():
                output.close()
