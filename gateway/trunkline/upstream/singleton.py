"""Reaches a `singleton`: a server that one background gateway, its holder, runs for all of a user's windows.

A holder is found by its registration on the control channel, whose name is a hash of the server's settings.
That hash, the settings that a new holder is handed and the exchange below must stay as they are, so that
windows and holders of different versions work together. A window sends `attach`, reads one more line that
says whether the server runs, and from then on speaks MCP as it would to a child. However a window ends, its
stream closes, and that is all that the holder counts. If the holder ends, each window sees a server that has
crashed, and the first to try again starts another.
"""

import asyncio
import subprocess
import sys
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from trunkline.config.launch.prepare import fingerprint
from trunkline.config.models import Config, Limits, ServerConfig
from trunkline.config.places import lock_for
from trunkline.core.control import ControlError, Registration, registrations
from trunkline.core.listing import Failure
from trunkline.protocol.errors import NotDelivered, ServerFailure
from trunkline.protocol.framing import Lines
from trunkline.protocol.wire import Frame, parts_of
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.instance_key import LAUNCH_KEYS
from trunkline.util import clock
from trunkline.util.private_socket import Stream

# Long enough for a holder that is ending to stop its server, and for a busy machine to start another.
_PATIENCE = 60.0
_LOOK_EVERY = 0.1
_CHUNK = 2**16
# A holder that leaves this much unread has stopped.
_BACKLOG = 2**28


class HolderSettings(msgspec.Struct):
    """What a new holder reads on its standard input."""

    kind: str
    server: ServerConfig
    limits: Limits
    # The window's config file, which a sandbox protects.
    config: str | None = None


class SingletonTransport:
    """One window's stream to the holder, with one message per line."""

    links_to_calls = False

    def __init__(self, connection: Connection, config: ServerConfig, whole: Config) -> None:
        self._connection = connection
        self._settings = _settings_for(config, whole)
        self._lines = Lines(connection.limit, connection.account)
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None
        self.holder: int | None = None
        # The server's last output, if it has failed to start.
        self.output: list[str] = []

    async def start(self) -> None:
        """Wait until the server runs. Raises `ServerFailure`."""
        try:
            async with clock.timeout(_PATIENCE):
                holder, (reader, self._writer) = await self._attach()
        except TimeoutError:
            raise ServerFailure(f"the process that shares it did not answer within {_PATIENCE:g} s") from None
        except OSError as error:
            raise ServerFailure(f"the process that shares it cannot be started: {error}") from None
        self.holder = holder.pid
        try:
            failure = msgspec.json.decode(await reader.readline(), type=Failure | None)
        except (OSError, ValueError):
            raise ServerFailure("the process that shares it has ended") from None
        if failure:
            self.output = list(failure.output)
            raise ServerFailure(failure.cause)
        self._reading = asyncio.create_task(self._read(reader))

    async def _attach(self) -> tuple[Registration, Stream]:
        while not (found := await self._try_holders()):
            if registrations(self._settings.kind) or not await asyncio.to_thread(self._start_holder):
                await asyncio.sleep(_LOOK_EVERY)
        return found

    async def _try_holders(self) -> tuple[Registration, Stream] | None:
        for holder in registrations(self._settings.kind):
            with suppress(ControlError):
                return holder, (await holder.open("attach"))[1]
        return None

    def _start_holder(self) -> bool:
        """Tell whether it was this window's turn. The lock only spares the others a needless start."""
        try:
            lock = lock_for("singleton-start").acquire(blocking=False)
        except TimeoutError:
            return False
        with lock:
            if not registrations(self._settings.kind):
                with _spawn() as process:
                    assert process.stdin and process.stdout
                    process.stdin.write(msgspec.json.encode(self._settings))
                    process.stdin.close()
                    said = process.stdout.readline().decode(errors="replace").strip()
                    if sys.platform == "win32":
                        # There it has not forked, and is not to be waited for.
                        process.returncode = 0
                if said != "ready":
                    raise OSError(said or "it ended without a word")
        return True

    async def _read(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError):
            while data := await reader.read(_CHUNK):
                self._lines.limit = self._connection.limit
                for line in self._lines.feed(data):
                    self._connection.receive(line)
        await self._connection.catch_up()
        self._connection.end("the process that shares it has ended")

    def send(self, frame: Frame, request: Pending | None) -> None:
        if self._writer is None or self._writer.is_closing():
            self._connection.retire("the process that shares it has ended")
            raise NotDelivered("the process that shares it has ended")
        if self._writer.transport.get_write_buffer_size() > _BACKLOG:
            raise NotDelivered("the process that shares it has stopped reading")
        self._writer.writelines((*parts_of(frame), b"\n"))

    def abandon(self, request: Pending) -> bool:
        return True

    async def flush(self) -> None:
        """A stream keeps its order."""

    async def close(self) -> None:
        if self._writer:
            self._writer.close()
        if self._reading:
            self._reading.cancel()
            await asyncio.wait([self._reading])
        self._lines.flush()


def _settings_for(config: ServerConfig, whole: Config) -> HolderSettings:
    # Whichever window comes first must not decide what the server inherits.
    config = replace(config, inherit_env=() if config.inherit_env is True else config.inherit_env)
    launch = {key: getattr(config, key) for key in LAUNCH_KEYS if key != "singleton"}
    server = ServerConfig(name=config.name, scope="shared", **launch)
    # A window that confines the server must not be given one that runs free.
    confined = f".{sha256(msgspec.json.encode(config.sandbox)).hexdigest()[:8]}" if config.sandbox else ""
    return HolderSettings(f"singleton.{fingerprint(config)}{confined}", server, whole.limits, whole.path)


def _spawn() -> subprocess.Popen[Any]:
    """Start a holder outside this window's process group or job, so that it outlives the window."""
    words = [sys.executable, "-P", "-m", "trunkline.app.holder"]
    streams: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    start = partial(subprocess.Popen, words, **streams)
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        # A client's job may not let it go. It then ends with that window, and another takes over.
        with suppress(PermissionError):
            return start(creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        return start(creationflags=flags)
    else:  # noqa: RET505 (so that mypy skips it on Windows)
        return start(start_new_session=True)
