"""The Linux calls that confine a process: Landlock, a seccomp filter for sockets, and dropping capabilities.

Everything is prepared in the gateway. `Ruleset.enforce` runs in the child between fork and exec, and only
makes a few system calls. A process under Landlock can neither trace one outside its own domain nor read
that one's environment or memory in /proc. Capabilities would get past that, so root's are dropped.
"""

import ctypes
import errno
import os
import stat
import struct
import sys
from collections.abc import Callable
from functools import cache

assert sys.platform == "linux"

_EXECUTE, _WRITE_FILE, _READ_FILE, LIST = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
_TRUNCATE, _CONNECT = 1 << 14, 1 << 16
READ = _EXECUTE | _READ_FILE | LIST
# A socket file can start programs outside the sandbox, so connecting to one counts as writing.
WRITE = ((1 << 15) - 1 | _CONNECT) & ~_MAKE_DEVICES
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _CONNECT
_BIND_TCP, _CONNECT_TCP = 1, 2
_ABSTRACT_SOCKETS_AND_SIGNALS = 3

# The versions of Landlock that brought each control. Before the first, any file could be truncated.
_FILES_ABI, _PORTS_ABI, _SCOPES_ABI, _SOCKET_FILES_ABI = 3, 4, 6, 9
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_SECCOMP, _SET_NO_NEW_PRIVS = 22, 38
# What root needs to work on files and serve a port: CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETUID, NET_BIND.
_KEPT_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 6, 7, 10))
# For each processor, its audit number and the number of `socket`.
_PROCESSORS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198), "riscv64": (0xC00000F3, 198)}
_IO_URING_SETUP = 425

_libc = ctypes.CDLL(None, use_errno=True)
# Looked up here, since the dynamic linker may be locked in a forked child.
_syscall, _prctl, _capget, _capset = _libc.syscall, _libc.prctl, _libc.capget, _libc.capset


def _call(function: "ctypes._NamedFuncPointer", *arguments: object) -> int:
    result: int = function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"the sandbox failed: {os.strerror(ctypes.get_errno())}")
    return result


@cache
def landlock_version() -> int:
    try:
        return _call(_syscall, _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def shortcoming(*, network: bool, listens: bool) -> str | None:
    """Return what this kernel lacks for such a sandbox."""
    if not (version := landlock_version()):
        return "Landlock is off or missing, and the sandbox needs it, in Linux 6.2 or later"
    if version < _FILES_ABI:
        return "its Landlock is too old, and the sandbox needs that of Linux 6.2 or later"
    if not network and (os.uname().machine not in _PROCESSORS or sys.maxsize < 2**32):
        return f'"network": false needs a 64-bit system on one of {", ".join(_PROCESSORS)}'
    if not network and listens and version < _PORTS_ABI:
        return '"network": false for a server that listens on a port needs Linux 6.7 or later'
    return None


class Ruleset:
    """What one process may do. Whatever is not allowed is denied."""

    def __init__(self, *, network: bool, port: int | None) -> None:
        """Without `network`, the process may still listen on `port`."""
        version = landlock_version()
        self._handled = (WRITE | _MAKE_DEVICES) & ~(0 if version >= _SOCKET_FILES_ABI else _CONNECT)
        ports = _BIND_TCP | _CONNECT_TCP if port and not network else 0
        scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if version >= _SCOPES_ABI else 0
        self._filter = None if network else _socket_filter(allow_tcp=bool(port))
        self._descriptor = _call(
            _syscall, _CREATE_RULESET, struct.pack("3Q", self._handled, ports, scopes), 24, 0
        )
        if ports:
            _call(_syscall, _ADD_RULE, self._descriptor, 2, struct.pack("2Q", _BIND_TCP, port), 0)

    def allow(self, path: str, rights: int, unless: Callable[[os.stat_result], bool] | None = None) -> None:
        """Give rights on a file, or on a folder and all that is or will be in it."""
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            return  # It has gone, or is out of this account's reach.
        try:
            status = os.fstat(descriptor)
            rights &= self._handled if stat.S_ISDIR(status.st_mode) else self._handled & _OF_FILES
            if not (unless and unless(status)):
                _call(_syscall, _ADD_RULE, self._descriptor, 1, struct.pack("=Qi", rights, descriptor), 0)
        finally:
            os.close(descriptor)

    def enforce(self) -> None:
        """Confine the calling process and its descendants, for good."""
        _call(_prctl, _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        _call(_capget, header, sets)
        if any(sets):
            _call(_capset, header, (ctypes.c_uint32 * 6)(*(each & _KEPT_CAPABILITIES for each in sets[:3])))
        if self._filter:
            program = struct.pack("HP", len(self._filter) // 8, ctypes.addressof(self._filter))
            _call(_prctl, _SET_SECCOMP, 2, program, 0, 0)
        _call(_syscall, _RESTRICT_SELF, self._descriptor, 0)

    def close(self) -> None:
        os.close(self._descriptor)


def _socket_filter(*, allow_tcp: bool) -> "ctypes.Array[ctypes.c_char]":
    """Return a BPF program that refuses all but Unix sockets. Landlock knows only some protocols."""
    processor, socket_call = _PROCESSORS[os.uname().machine]
    load, mask, equals, at_least, finish = 0x20, 0x54, 0x15, 0x35, 0x06
    # Each step is an operation, its operand, and where to go if it holds and if not. None is the next step.
    steps: list[tuple[int, int, str | None, str | None]] = [
        (load, 4, None, None),
        (equals, processor, None, "deny"),
        (load, 0, None, None),
        # The calls of x32 have other numbers, and io_uring makes sockets without a call.
        (at_least, 0x40000000, "deny", None),
        (equals, _IO_URING_SETUP, "deny", None),
        (equals, socket_call, None, "allow"),
        (load, 16, None, None),
        (equals, 1, "allow", None if allow_tcp else "deny"),
        # A stream of the Internet's two families, with the default protocol or TCP.
        (equals, 2, "skip", None),
        (equals, 10, None, "deny"),
        (load, 24, None, None),
        (mask, 0xF, None, None),
        (equals, 1, None, "deny"),
        (load, 32, None, None),
        (equals, 0, "allow", None),
        (equals, 6, "allow", "deny"),
    ]
    code = b""
    for number, (operation, operand, *targets) in enumerate(steps, 1):
        jumps = {None: 0, "skip": 1, "allow": len(steps) - number, "deny": len(steps) - number + 1}
        code += struct.pack("HBBI", operation, *(jumps[target] for target in targets), operand)
    # Let the call through, or fail it with EACCES.
    code += b"".join(struct.pack("HBBI", finish, 0, 0, verdict) for verdict in (0x7FFF0000, 0x5000D))
    return ctypes.create_string_buffer(code, len(code))
