"""The background gateway that holds one `singleton` server. `upstream/singleton.py` starts it.

Each window that attaches is a client of its own, so questions and progress find their way as they do
behind HTTP. The holder ends, and with it the server, once no window has been attached for a few seconds.
"""

import asyncio
import itertools
import os
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import msgspec

from trunkline.app import loop
from trunkline.app.control import status_of_gateway
from trunkline.app.memory import manage_memory
from trunkline.app.serve import listen_for_signals
from trunkline.config.models import Config
from trunkline.config.places import lock_for
from trunkline.core.caller import EVERYONE, Caller, Endpoint
from trunkline.core.control import Command, ControlError, Handover, ask_all, serving
from trunkline.front.handler import RequestHandler
from trunkline.front.stdio import StdioFront
from trunkline.gateway import Gateway
from trunkline.observe.history import History
from trunkline.observe.log import logger, start_logging
from trunkline.upstream.client_profile import ClientProfile
from trunkline.upstream.singleton import HolderSettings
from trunkline.util.private_socket import Stream
from trunkline.util.tasks import first_of

# A client that is restarted, or a window that reloads, finds the server still running.
_LINGER = 5.0
_LOOK_EVERY = 0.25


class SingletonHolder:
    """Serves one server to the windows that are attached."""

    def __init__(self, settings: HolderSettings) -> None:
        self._name = settings.server.name
        profile = ClientProfile()
        # Each window keeps its own time limit.
        profile.default_timeout = None
        config = Config(path=settings.config, servers={self._name: settings.server}, limits=settings.limits)
        self.gateway = Gateway(config, client_profile=profile)
        self._handler: asyncio.Future[RequestHandler] = asyncio.get_running_loop().create_future()
        self._numbers = itertools.count()
        self._windows = 0
        self._was_used = self._is_ending = False

    async def run(self, signals: asyncio.Queue[int]) -> None:
        async with self.gateway as gateway:
            self._handler.set_result(RequestHandler(gateway))
            assert gateway.running is not None
            ends = signals.get(), self._unused(), asyncio.wait([gateway.running])
            await first_of(*ends, manage_memory(gateway.quotas.total))
            self._is_ending = True

    async def _unused(self) -> None:
        quiet = 0.0
        while quiet < _LINGER:
            await asyncio.sleep(_LOOK_EVERY)
            quiet = 0 if self._windows or self._was_used else quiet + _LOOK_EVERY
            self._was_used = False

    async def attach(self, _: dict[str, Any]) -> Handover:
        if self._is_ending:
            raise ControlError("it is ending")
        return Handover(self._serve)

    async def _serve(self, stream: Stream) -> None:
        reader, writer = stream
        self._windows += 1
        self._was_used = True
        try:
            handler = await asyncio.shield(self._handler)
            instance = next(self.gateway.catalog.mcp_servers[0].pool.instances())
            lifecycle = instance.lifecycle
            # A window sends nothing until it is told, so the read ends only with the window.
            await first_of(instance.settled(), reader.read(1))
            writer.write(msgspec.json.encode(None if lifecycle.connection else lifecycle.failure) + b"\n")
            if lifecycle.connection and not reader.at_eof() and not writer.is_closing():
                caller = Caller("", f"window-{next(self._numbers)}", {}, EVERYONE, Endpoint(self._name))
                front = StdioFront(handler, caller, writer.transport)
                try:
                    await front.start()
                    await asyncio.shield(front.ended)
                finally:
                    front.abandon()
        finally:
            self._windows -= 1


async def _hold(settings: HolderSettings) -> None:
    signals, holder = listen_for_signals(), SingletonHolder(settings)
    commands: dict[str, Command] = {
        "attach": holder.attach,
        "status": partial(status_of_gateway, holder.gateway, None),
    }
    # It stays registered until its server has gone, so that two never run at once.
    async with AsyncExitStack() as registered:
        try:
            with lock_for("singleton-election"):
                if is_chosen := not await ask_all("ping", settings.kind):
                    await registered.enter_async_context(serving(commands, None, settings.kind))
        except OSError as error:
            _say(str(error))
            return
        _say("ready")
        if is_chosen:
            await holder.run(signals)


def _say(line: str) -> None:
    """The window that started this process may have been killed since."""
    with suppress(OSError):
        os.write(1, line.encode(errors="replace") + b"\n")


def main() -> None:
    settings = msgspec.json.decode(sys.stdin.buffer.read(), type=HolderSettings)
    # Some clients end every descendant of a server that they close.
    if sys.platform != "win32" and os.fork():
        os._exit(0)
    start_logging("info")
    logger.addHandler(History())
    loop.run(_hold(settings))


if __name__ == "__main__":
    main()
