"""Starts and ends a server's processes on Windows.

Each child gets a job object of its own, which its descendants join. Windows ends a job's processes when
the last handle to the job closes, so they go with the gateway however it ends. The gateway's own process
joins no job. The child is created suspended, or it could start others before it is in the job.
"""

import asyncio
import ctypes
import os
import subprocess
import sys
from asyncio import windows_utils

import pywintypes
import win32api
import win32con
import win32job

from trunkline.config.launch.batch_files import cmd_arguments, is_batch_file
from trunkline.config.launch.prepare import Launch
from trunkline.upstream.process.tree import ProcessTree

assert sys.platform == "win32"


class Job(ProcessTree):
    """A child and its descendants, in one job object."""

    def __init__(self, launch: Launch) -> None:
        self.process = process = windows_utils.Popen(
            _command_line(launch),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=launch.env,
            cwd=launch.cwd,
            # With a hidden console of its own, it opens no window and does not get the gateway's Ctrl+C.
            creationflags=win32con.CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
        )
        self._pipes = dict(enumerate([process.stdin, process.stdout, process.stderr]))
        try:
            self._job = _new_job()
            handle = win32api.OpenProcess(win32con.PROCESS_ALL_ACCESS, False, process.pid)
            win32job.AssignProcessToJobObject(self._job, handle)
        except pywintypes.error as error:
            process.kill()
            raise ctypes.WinError(error.winerror) from None
        # Popen has closed the handle of the first thread, which ResumeThread would need.
        ctypes.windll.ntdll.NtResumeProcess(ctypes.c_void_p(int(handle)))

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
        for unused in filter(None, self._pipes.values()):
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
