"""Starts and ends a server's processes on Windows.

Each child gets a job object of its own, which its descendants join. Windows ends a job's processes when
the last handle to the job closes, so they go with the gateway however it ends. The gateway's own process
joins no job.
"""

import asyncio
import os
import subprocess
import sys
from asyncio import windows_utils
from contextlib import ExitStack

import win32api
import win32job

from trunkline.config.launch.batch_files import cmd_arguments, is_batch_file
from trunkline.config.launch.prepare import Launch
from trunkline.upstream.process import windows_process
from trunkline.upstream.process.tree import ProcessTree

assert sys.platform == "win32"


class Job(ProcessTree):
    """A child and its descendants, in one job object."""

    def __init__(self, launch: Launch) -> None:
        self._job = _new_job()
        self._pipes: dict[int, windows_utils.PipeHandle] = {}
        with ExitStack() as childs_ends, ExitStack() as our_ends:
            streams = []
            # The event loop needs overlapped ends, which most programs cannot use. It reads the input pipe
            # too, to learn that the child has closed it.
            for fd in range(3):
                ends = windows_utils.pipe(duplex=fd == 0, overlapped=(fd != 0, fd == 0))
                ours, theirs = ends if fd else reversed(ends)
                self._pipes[fd] = our_ends.enter_context(windows_utils.PipeHandle(ours))
                childs_ends.callback(win32api.CloseHandle, theirs)
                os.set_handle_inheritable(theirs, True)
                streams.append(theirs)
            line = _command_line(launch)
            self.process = windows_process.WindowsProcess(line, launch.env, launch.cwd, streams, self._job)
            our_ends.pop_all()

    async def connect(self, fd: int, protocol: asyncio.Protocol) -> None:
        loop = asyncio.get_running_loop()
        connect = loop.connect_read_pipe if fd else loop.connect_write_pipe
        await connect(lambda: protocol, self._pipes.pop(fd))

    async def terminate(self) -> None:
        """Windows has no signal that asks."""
        await self.kill()

    async def kill(self) -> None:
        win32job.TerminateJobObject(self._job, 1)

    async def is_alive(self) -> bool:
        counts = win32job.QueryInformationJobObject(self._job, win32job.JobObjectBasicAccountingInformation)
        return bool(counts["ActiveProcesses"])

    def close(self) -> None:
        win32api.CloseHandle(self._job)
        for unused in self._pipes.values():
            unused.close()


def _command_line(launch: Launch) -> str:
    assert launch.command is not None
    if not is_batch_file(launch.command):
        return subprocess.list2cmdline([launch.command, *launch.args])
    # By its full path, since Windows would look in the working directory first.
    shell = os.path.join(win32api.GetSystemDirectory(), "cmd.exe")
    return f'"{shell}" {cmd_arguments(launch.command, launch.args)}'


def _new_job() -> int:
    job: int = win32job.CreateJobObject(None, "")  # type: ignore[func-returns-value, assignment]
    limits = win32job.QueryInformationJobObject(job, win32job.JobObjectExtendedLimitInformation)
    limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
    win32job.SetInformationJobObject(job, win32job.JobObjectExtendedLimitInformation, limits)
    return job
