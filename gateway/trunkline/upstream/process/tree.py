"""What a server's process and its descendants have in common on every system."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol


class Process(Protocol):
    """The part of `subprocess.Popen` that is needed of the child itself."""

    pid: int
    returncode: int | None

    def wait(self) -> int: ...


class ProcessTree(ABC):
    """A child and everything that it starts. Making one starts the child, and blocks meanwhile."""

    process: Process

    @abstractmethod
    async def connect(self, fd: int, protocol: asyncio.Protocol) -> None:
        """Put the child's standard input (0), output (1) or error (2) on the event loop."""

    @abstractmethod
    async def terminate(self) -> None:
        """Ask every process to exit."""

    @abstractmethod
    async def kill(self) -> None:
        """End every process at once."""

    @abstractmethod
    async def is_alive(self) -> bool:
        """Tell whether any process is left."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the tree, and of the streams that were never connected."""

    def on_exit(self, callback: Callable[[], None]) -> None:
        """Call back on the event loop once the child itself has exited, and its code is known."""
        loop = asyncio.get_running_loop()

        def wait() -> None:
            self.process.wait()
            # The loop may have closed meanwhile.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(callback)

        threading.Thread(target=wait, name="child exit", daemon=True).start()
