"""Runs allowed programs, without a shell and within limits."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio
from anyio.abc import Process
from mcp.server.mcpserver.exceptions import ToolError

_MOST_KILOBYTES = 256


@dataclass(frozen=True)
class Commands:
    """Runs the allowed programs in the workspace's root, under a time limit."""

    root: Path
    # The absolute path of each allowed name, so that no file in the root can stand in for it.
    programs: dict[str, str]
    timeout: float

    async def run(self, command: str) -> str:
        """Return a command's output. Unless it ends with status 0, raise a `ToolError` with the output."""
        try:
            program, *arguments = shlex.split(command) or [""]
            if program not in self.programs:
                raise ToolError(f"{program!r} is not allowed. Start with one of: {', '.join(self.programs)}.")
            process = await anyio.open_process(
                [self.programs[program], *arguments],
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (ValueError, OSError) as error:
            raise ToolError(f"Cannot run that command: {error}") from None
        output = bytearray()
        problem: str | None = f"was stopped at the limit of {self.timeout:g} s"
        async with process:
            try:
                with anyio.move_on_after(self.timeout):
                    problem = await _collect(process, output)
            finally:
                _kill(process)
        text = output.decode(errors="replace")
        if problem:
            raise ToolError(f"{program} {problem}.\n{text}")
        return text


async def _collect(process: Process, output: bytearray) -> str | None:
    """Fill `output`, and return what went wrong, if anything did."""
    assert process.stdout is not None
    async for chunk in process.stdout:
        output += chunk
        if len(output) > _MOST_KILOBYTES * 1024:
            del output[_MOST_KILOBYTES * 1024 :]
            return f"was stopped at the limit of {_MOST_KILOBYTES} KiB of output"
    status = await process.wait()
    return f"ended with status {status}" if status else None


def _kill(process: Process) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            # The whole group, so that what the program started does not outlive the call.
            os.killpg(process.pid, signal.SIGKILL)
