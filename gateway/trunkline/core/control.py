"""The control channel, by which a command reaches the running gateways of its user.

Each gateway listens on a private socket, and leaves a registration in the state folder: the address, and a
token. The token keeps out a sandboxed server, which runs as the same user but cannot read that folder. A
request and its reply are one line of JSON each. A killed gateway cannot remove its registration, so whoever
finds nobody listening does.
"""

import asyncio
import hmac
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

import anyio
import msgspec

from trunkline.config.places import state_dir
from trunkline.protocol.wire import readable
from trunkline.util import private_socket
from trunkline.util.files import write_atomically
from trunkline.util.private_socket import Stream

_LONGEST_REPLY = 64 * 2**20
_PATIENCE = 5.0


class ControlError(Exception):
    """A gateway did not do what it was asked. The text says why."""


class GatewayGone(ControlError):
    """The gateway of a registration has ended."""


class Handover(msgspec.Struct):
    """A command's result when it goes on to use the stream itself, after the reply."""

    serve: Callable[[Stream], Awaitable[None]]


# Takes the request's arguments, and returns JSON values or a `Handover`. Raises `ControlError`.
Command = Callable[[dict[str, Any]], Awaitable[Any]]


class _Request(msgspec.Struct):
    """What a command sends."""

    token: str
    command: str
    arguments: dict[str, Any] = {}


class Registration(msgspec.Struct, frozen=True):
    """How to reach one running gateway."""

    name: str
    pid: int
    # None for the built-in default.
    config: str | None
    address: str
    token: str

    @property
    def path(self) -> Path:
        return run_folder() / f"{self.name}.json"

    def serves(self, config: Path) -> bool:
        return os.path.realpath(self.config or "") == os.path.realpath(config)

    async def ask(self, command: str, **arguments: Any) -> Any:
        """Return the result of a command. Raises `ControlError`."""
        try:
            async with asyncio.timeout(_PATIENCE):
                result, (_, writer) = await self.open(command, **arguments)
        except TimeoutError:
            raise ControlError(f"it did not answer within {_PATIENCE:g} s") from None
        writer.close()
        return result

    async def open(self, command: str, **arguments: Any) -> tuple[Any, Stream]:
        """The same, without a time limit, and with the stream left open."""
        try:
            reader, writer = await private_socket.connect(self.address, _LONGEST_REPLY)
        except (FileNotFoundError, ConnectionRefusedError):
            self.remove()
            raise GatewayGone("it has ended") from None
        except OSError as error:
            raise ControlError(f"it cannot be reached: {error}") from None
        try:
            writer.write(msgspec.json.encode(_Request(self.token, command, arguments)) + b"\n")
            try:
                reply = msgspec.json.decode(await reader.readline())
            except (OSError, ValueError):
                raise GatewayGone("it ended without an answer") from None
            if "error" in reply:
                raise ControlError(reply["error"])
        except BaseException:
            writer.close()
            raise
        return reply["result"], (reader, writer)

    def remove(self) -> None:
        with suppress(OSError):
            self.path.unlink()
        private_socket.remove_address(self.address)


def run_folder() -> Path:
    return state_dir() / "run"


def registrations(kind: str = "gateway") -> list[Registration]:
    """Return this user's gateways, by process id. Some may have been killed."""
    found = []
    for path in run_folder().glob(f"{kind}-*.json"):
        with suppress(OSError, msgspec.DecodeError):
            found.append(msgspec.json.decode(path.read_bytes(), type=Registration))
    return sorted(found, key=lambda each: each.pid)


async def ask_all(command: str, kind: str = "gateway") -> dict[Registration, Any]:
    """Return each running gateway's result, or its `ControlError`."""
    known = registrations(kind)
    results = await asyncio.gather(*(each.ask(command) for each in known), return_exceptions=True)
    pairs = zip(known, results, strict=True)
    return {each: result for each, result in pairs if not isinstance(result, GatewayGone)}


@asynccontextmanager
async def serving(
    commands: Mapping[str, Command], config: str | None, kind: str = "gateway"
) -> AsyncIterator[None]:
    """Answer commands for as long as the block lasts. Raises `OSError`."""
    token = os.urandom(32).hex()
    streams: asyncio.Queue[Stream] = asyncio.Queue()

    async def accept() -> None:
        while True:
            tasks.start_soon(_answer, await streams.get(), token, commands)

    async with private_socket.listening(run_folder(), lambda *stream: streams.put_nowait(stream)) as address:
        own = Registration(f"{kind}-{os.urandom(8).hex()}", os.getpid(), config, address, token)
        try:
            await anyio.to_thread.run_sync(write_atomically, own.path, msgspec.json.encode(own))
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(accept)
                tasks.start_soon(_remove_stale_registrations, own)
                yield
                tasks.cancel_scope.cancel()
        finally:
            own.remove()


async def _remove_stale_registrations(own: Registration) -> None:
    # Without a descriptor to list the folder, this is left to the next gateway.
    with suppress(OSError):
        for each in registrations("*"):
            if each != own:
                with suppress(ControlError):
                    await each.ask("ping")


async def _answer(stream: Stream, token: str, commands: Mapping[str, Command]) -> None:
    reader, writer = stream
    with closing(writer), suppress(OSError):
        try:
            async with asyncio.timeout(_PATIENCE):
                request = msgspec.json.decode(await reader.readline(), type=_Request)
        except ValueError:
            return
        if not hmac.compare_digest(request.token.encode(), token.encode()):
            return
        result = None
        try:
            if request.command in commands:
                result = await commands[request.command](request.arguments)
            elif request.command != "ping":
                raise ControlError(f"it has no command {request.command}. Restart it after an upgrade")
            reply = msgspec.json.encode({"result": None if isinstance(result, Handover) else result})
        except Exception as error:
            # A command's fault must not end the gateway.
            reply = msgspec.json.encode({"error": str(error) or repr(error)})
        writer.write(readable(reply.decode()).encode() + b"\n")
        if isinstance(result, Handover):
            await result.serve(stream)
        else:
            await writer.drain()
