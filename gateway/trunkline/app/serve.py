"""A running gateway: its front, the config file that it follows, and its orderly end."""

import asyncio
import signal
from typing import Protocol

from trunkline.app.memory import manage_memory
from trunkline.config.errors import ConfigError
from trunkline.config.load import load_config
from trunkline.config.models import Config
from trunkline.front.handler import RequestHandler
from trunkline.gateway import Gateway
from trunkline.observe.log import logger
from trunkline.upstream.runtime import SoleClient
from trunkline.util.files import stamp_of
from trunkline.util.tasks import BackgroundTasks

_LOOK_EVERY = 0.25
# When piped input ends, its requests may still be waiting for a server's first start.
_DRAIN_AFTER_INPUT = 6


class Front(Protocol):
    ended: asyncio.Future[None]

    async def start(self) -> None: ...

    def check(self, config: Config) -> None: ...

    def reconfigure(self, config: Config) -> None: ...

    async def stop(self, drain: float) -> None: ...


async def serve(config: Config, address: tuple[str, int] | None) -> None:
    """Serve on HTTP at `address`, or on stdio without one, until a signal or the end of the input."""
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: loop.call_soon_threadsafe(signals.put_nowait, number))
    gateway, tasks = Gateway(config, None if address else SoleClient()), BackgroundTasks()
    try:
        handler = RequestHandler(gateway)
        front = _front(handler, address)
        await front.start()
        if config.path:
            tasks.start(_follow(config.path, handler, front))
        tasks.start(manage_memory())
        signalled = tasks.start(signals.get())
        either: list[asyncio.Future[None] | asyncio.Future[int]] = [front.ended, signalled]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        gateway.draining = True
        drain = gateway.config.limits.drain * (1 if signalled.done() else _DRAIN_AFTER_INPUT)
        stopping = tasks.start(front.stop(drain))
        # A signal now means that whoever sent it will not wait.
        impatience = tasks.start(signals.get()) if signalled.done() else signalled
        await asyncio.wait([stopping, impatience], return_when=asyncio.FIRST_COMPLETED)
    finally:
        await tasks.close()
        await gateway.close()


def _front(handler: RequestHandler, address: tuple[str, int] | None) -> Front:
    if address is None:
        from trunkline.front.stdio import StdioFront

        return StdioFront(handler)
    from trunkline.front.http.front import HttpFront

    return HttpFront(handler, *address)


async def _follow(path: str, handler: RequestHandler, front: Front) -> None:
    """Polling sees every way of saving: in place, by rename, through a link, on a network disk."""
    # The file may have changed since it was read, so the first look always reads it.
    applied: object = object()
    seen = stamp_of(path)
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        seen, before = stamp_of(path), seen
        # A file that is still changing is being written.
        if seen == applied or seen != before:
            continue
        applied = seen
        try:
            config = await asyncio.to_thread(load_config, path)
            if config != handler.gateway.config:
                front.check(config)
                handler.gateway.reconfigure(config)
                handler.quotas.reconfigure(config.limits)
                front.reconfigure(config)
        except ConfigError as error:
            logger.error("Keeping the running config. %s", error)
        except Exception:
            logger.exception("Internal error in applying %s; please report it", path)
