"""A process in a scratch home folder, with meters for its own CPU and memory. Linux only."""

import ipaddress
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.load.transports import Failure

ROOT = Path(__file__).parents[2]
TRUNKLINE = [sys.executable, "-m", "trunkline"]
SERVER = [sys.executable, str(ROOT / "benchmarks" / "serve.py")]


def environment(home: Path) -> dict[str, str]:
    return {
        "PATH": os.environ["PATH"],
        "HOME": str(home),
        "TRUNKLINE_HOME": str(home / "trunkline"),
        "NODE_ENV": "production",
        "FASTMCP_CHECK_FOR_UPDATES": "off",
        "FASTMCP_TELEMETRY_MODE": "off",
    }


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def run(command: list[str], home: Path, variables: dict[str, str] | None = None, text: str = "") -> str:
    """Run a command to its end with `text` as its input, and return its output."""
    env = environment(home) | (variables or {})
    done = subprocess.run(command, env=env, cwd=home, input=text, capture_output=True, text=True, timeout=60)
    if done.returncode:
        raise Failure(f"exit {done.returncode}: {(done.stderr or done.stdout).strip()[-300:]}")
    return done.stdout


class Process:
    def __init__(
        self, command: list[str], home: Path, piped: bool = False, variables: dict[str, str] | None = None
    ) -> None:
        self.log = home / "log"
        with self.log.open("ab") as log:
            self.started = time.perf_counter()
            self.popen = subprocess.Popen(
                command,
                env=environment(home) | (variables or {}),
                cwd=home,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if piped else log,
                stderr=log,
            )
        self._root = psutil.Process(self.popen.pid)
        self._adopted: list[psutil.Process] = []

    def adopt(self, pid: int) -> None:
        """Count, and later end, a process that this one has started and detached."""
        self._adopted.append(psutil.Process(pid))

    def _descendants(self) -> list[psutil.Process]:
        found = list(self._adopted)
        for parent in (self._root, *self._adopted):
            with suppress(psutil.NoSuchProcess):
                found += parent.children(recursive=True)
        return found

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        children = self._descendants()
        self.popen.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.popen.wait(1)
        for process in [self._root, *children]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.popen.wait()

    def family(self) -> tuple[list[int], list[int]]:
        """Return the ids of the process with its own children, and those of the test servers under it."""
        own, servers = [self.popen.pid], []
        for child in self._descendants():
            with suppress(psutil.NoSuchProcess):
                if command := child.cmdline():
                    (servers if command[: len(SERVER)] == SERVER else own).append(child.pid)
        return own, servers

    def cpu(self) -> dict[int, float]:
        """Return the CPU seconds that each of its own processes has used, on all threads."""
        used = {}
        for pid in self.family()[0]:
            with suppress(OSError):
                # The id that clock_getcpuclockid(3) gives. /proc counts only in steps of 10 ms.
                used[pid] = time.clock_gettime(~pid << 3 | 2)
        return used

    def megabytes(self, field: str) -> float:
        """Return `VmRSS` (resident now) or `VmHWM` (at the peak), summed over its own processes."""
        total = 0
        for pid in self.family()[0]:
            with suppress(OSError):
                status = Path(f"/proc/{pid}/status").read_text()
                total += sum(map(int, re.findall(rf"{field}:\s*(\d+)", status)))
        return total * 1024 / 1e6

    def check_loopback(self) -> None:
        for connection in self._root.net_connections():
            for address in filter(None, (connection.laddr, connection.raddr)):
                if not ipaddress.ip_address(address.ip).is_loopback:
                    raise Failure(f"it has a socket on {address.ip}, which is not loopback")
