"""Starts and ends a server's processes on Linux and macOS."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from functools import partial

from trunkline.config.launch.prepare import Launch
from trunkline.upstream.process import reaper as marks
from trunkline.upstream.process.reaper import Reaper
from trunkline.upstream.process.tree import ProcessTree
from trunkline.util.files import forking

assert sys.platform != "win32"


class ProcessGroup(ProcessTree):
    """A child in a session of its own, its process group, and on Linux whatever has left that group."""

    def __init__(self, launch: Launch, reaper: Reaper) -> None:
        assert launch.command is not None
        self._reaper = reaper
        self._mark = reaper.new_mark()
        self._sockets: dict[int, socket.socket] = {}
        sandbox = launch.sandbox.prepared() if launch.sandbox else nullcontext()
        with sandbox as confine, ExitStack() as childs_ends, ExitStack() as our_ends:
            streams = []
            # Sockets, as clients written for Node give a server. They hold more than pipes do.
            for fd in range(3):
                ours, theirs = socket.socketpair()
                self._sockets[fd] = our_ends.enter_context(ours)
                streams.append(childs_ends.enter_context(theirs).fileno())
            with forking():
                self.process = subprocess.Popen(
                    [launch.command, *launch.args],
                    stdin=streams[0],
                    stdout=streams[1],
                    stderr=streams[2],
                    env=launch.env,
                    cwd=launch.cwd,
                    start_new_session=True,
                    preexec_fn=partial(self._before_exec, confine) if sys.platform == "linux" else None,
                )
            our_ends.pop_all()
        reaper.watch(self.process.pid)

    def _before_exec(self, confine: Callable[[], None] | None) -> None:
        """Runs in the child after the fork. A mark set from outside could miss an early descendant."""
        if sys.platform == "linux":
            marks.take_mark(self._mark)
        if confine:
            confine()

    async def connect(self, fd: int, protocol: asyncio.Protocol) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, self._sockets.pop(fd))

    def on_exit(self, callback: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()

        def collect(descriptor: int) -> None:
            loop.remove_reader(descriptor)
            os.close(descriptor)
            self.process.wait()
            callback()

        if sys.platform == "linux":
            # It spares a thread for each child. Kernels before 5.3 lack it, and so may a Python built on one.
            with suppress(OSError, AttributeError):
                descriptor = os.pidfd_open(self.process.pid)
                loop.add_reader(descriptor, collect, descriptor)
                return
        super().on_exit(callback)

    async def terminate(self) -> None:
        await self._signal(signal.SIGTERM)

    async def kill(self) -> None:
        await self._signal(signal.SIGKILL)

    async def is_alive(self) -> bool:
        return await self._signal(0)

    async def _signal(self, number: int) -> bool:
        """Tell whether any process was left to get the signal."""
        group, found = self.process.pid, False
        with suppress(OSError):
            os.killpg(group, number)
            found = True
        for pid in await self._reaper.marked(self._mark):
            with suppress(OSError):
                if os.getpgid(pid) != group:
                    os.kill(pid, number)
                    found = True
        return found

    def close(self) -> None:
        self._reaper.release(self.process.pid)
        for unused in self._sockets.values():
            unused.close()
