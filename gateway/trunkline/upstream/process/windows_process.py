"""Creates a Windows process that is in a job object from its first moment.

`subprocess` cannot ask for that. A process that joined its job afterwards could start others first, and
would stay behind if the gateway were killed in between.
"""

import ctypes
import subprocess
import sys
from collections.abc import Mapping, Sequence
from ctypes import wintypes

import win32api
import win32event
import win32process

assert sys.platform == "win32"

_HANDLE_LIST, _JOB_LIST = 0x20002, 0x2000D
_UNICODE_ENVIRONMENT, _EXTENDED_STARTUPINFO = 0x400, 0x80000
_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


class _StartupInfo(ctypes.Structure):
    """STARTUPINFOEXW, with the fields that stay empty run together."""

    _fields_ = (
        ("size", wintypes.DWORD),
        ("names", wintypes.LPWSTR * 3),
        ("window", wintypes.DWORD * 7),
        ("flags", wintypes.DWORD),
        ("show", wintypes.WORD * 2),
        ("reserved", wintypes.LPVOID),
        ("streams", wintypes.HANDLE * 3),
        ("attributes", wintypes.LPVOID),
    )


class _ProcessInformation(ctypes.Structure):
    """PROCESS_INFORMATION."""

    _fields_ = (
        ("process", wintypes.HANDLE),
        ("thread", wintypes.HANDLE),
        ("pid", wintypes.DWORD),
        ("thread_id", wintypes.DWORD),
    )


class WindowsProcess:
    """A started process. It inherits the three `streams`, which must be inheritable, and nothing else."""

    def __init__(
        self, line: str, env: Mapping[str, str], cwd: str | None, streams: Sequence[int], job: int
    ) -> None:
        handles = (wintypes.HANDLE * 3)(*streams)
        wanted = {_HANDLE_LIST: handles, _JOB_LIST: (wintypes.HANDLE * 1)(int(job))}
        size = ctypes.c_size_t()
        _kernel32.InitializeProcThreadAttributeList(None, len(wanted), 0, ctypes.byref(size))
        attributes = ctypes.create_string_buffer(size.value)
        _check(_kernel32.InitializeProcThreadAttributeList(attributes, len(wanted), 0, ctypes.byref(size)))
        startup = _StartupInfo(
            size=ctypes.sizeof(_StartupInfo),
            flags=subprocess.STARTF_USESTDHANDLES,
            streams=handles,
            attributes=ctypes.addressof(attributes),
        )
        # With a hidden console of its own, it opens no window and does not get the gateway's Ctrl+C.
        flags = subprocess.CREATE_NO_WINDOW | _UNICODE_ENVIRONMENT | _EXTENDED_STARTUPINFO
        variables = "".join(f"{name}={env[name]}\0" for name in sorted(env, key=str.upper))
        block = ctypes.create_unicode_buffer(variables)
        created = _ProcessInformation()
        try:
            for name, value in wanted.items():
                key, length = ctypes.c_size_t(name), ctypes.c_size_t(ctypes.sizeof(value))
                _check(_kernel32.UpdateProcThreadAttribute(attributes, 0, key, value, length, None, None))
            _check(
                _kernel32.CreateProcessW(
                    None, ctypes.create_unicode_buffer(line), None, None, True, flags,
                    block, cwd, ctypes.byref(startup), ctypes.byref(created),
                )
            )  # fmt: skip
        finally:
            _kernel32.DeleteProcThreadAttributeList(attributes)
        win32api.CloseHandle(created.thread)
        self._handle: int = created.process
        self.pid: int = created.pid
        self.returncode: int | None = None

    def wait(self) -> int:
        """Block until the process has exited. Call it once."""
        win32event.WaitForSingleObject(self._handle, win32event.INFINITE)
        code = self.returncode = win32process.GetExitCodeProcess(self._handle) & 0xFFFFFFFF
        win32api.CloseHandle(self._handle)
        return code


def _check(succeeded: int) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())
