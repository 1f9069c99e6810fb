"""A running gateway: its front, its background tasks, and its orderly end."""

import asyncio
import signal
from typing import Protocol

import anyio

from trunkline.app.memory import manage_memory
from trunkline.app.reloading import Reconfigurable, follow_config, log_notes
from trunkline.config.models import Config
from trunkline.config.places import default_config
from trunkline.front.handler import RequestHandler
from trunkline.gateway import Gateway
from trunkline.observe.history import History
from trunkline.observe.log import logger
from trunkline.upstream.client_profile import ClientProfile
from trunkline.util.descriptors import require_descriptors, shortage
from trunkline.util.tasks import first_of

_RETRY_EVERY = 1.0
# A client that is waiting for the start has had its handshake and its lists by then.
_AFTER_FIRST_REPLIES = 0.05
_URGENT = (signal.SIGINT, signal.SIGTERM)
# These would otherwise end the process on the spot.
_OTHER_ENDINGS = ("SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK")
# When piped input ends, its requests may still be waiting for a server's first start.
_DRAIN_AFTER_INPUT = 6


class Front(Reconfigurable, Protocol):
    """The side of the gateway that clients connect to: stdio or HTTP."""

    ended: asyncio.Future[None]

    async def start(self) -> None: ...

    async def stop(self, drain: float) -> None: ...


async def serve(config: Config, address: tuple[str, int] | None, history: History) -> None:
    """Serve on HTTP at `address`, or on stdio without one, until a signal or the end of the input."""
    signals = listen_for_signals()
    log_notes(config, on_stdio=address is None)
    async with Gateway(config, client_profile=None if address else ClientProfile.of_stdio()) as gateway:
        history.recent = gateway.observer.recent
        handler = RequestHandler(gateway)
        front = _front(handler, address)
        await front.start()
        async with anyio.create_task_group() as tasks:
            path = config.path or str(default_config())
            tasks.start_soon(follow_config, path, config.watched, gateway, front, config.path is None)
            if address:
                tasks.start_soon(_watch_descriptors)
            tasks.start_soon(_answer_commands, gateway, address)
            tasks.start_soon(manage_memory, gateway.quotas.total)
            assert gateway.running is not None
            await first_of(signals.get(), asyncio.shield(front.ended), asyncio.wait([gateway.running]))
            gateway.begin_drain()
            drain = gateway.config.limits.drain * (_DRAIN_AFTER_INPUT if front.ended.done() else 1)
            # A signal now means that whoever sent it will not wait.
            await first_of(front.stop(drain), _urgent_signal(signals))
            tasks.cancel_scope.cancel()


def _front(handler: RequestHandler, address: tuple[str, int] | None) -> Front:
    if address is None:
        from trunkline.front.stdio import StdioFront

        return StdioFront(handler)
    from trunkline.front.http.front import HttpFront

    return HttpFront(handler, *address)


async def _answer_commands(gateway: Gateway, address: tuple[str, int] | None) -> None:
    await asyncio.sleep(_AFTER_FIRST_REPLIES)
    while True:
        try:
            from trunkline.app.control import answer_commands

            await answer_commands(gateway, address)
            return
        except OSError as error:
            # Even an import needs a descriptor.
            logger.debug("The control channel cannot open yet: %s", shortage(error) or error)
            await asyncio.sleep(_RETRY_EVERY)


def listen_for_signals() -> asyncio.Queue[int]:
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    others = [getattr(signal, name) for name in _OTHER_ENDINGS if hasattr(signal, name)]
    # One that is ignored stays so, as `nohup` asks.
    for number in (*_URGENT, *(each for each in others if signal.getsignal(each) != signal.SIG_IGN)):
        signal.signal(number, lambda number, _: loop.call_soon_threadsafe(signals.put_nowait, number))
    return signals


async def _urgent_signal(signals: asyncio.Queue[int]) -> int:
    # A closing terminal sends SIGHUP twice, and systemd may send it right after SIGTERM.
    while (number := await signals.get()) not in _URGENT:
        pass
    return number


async def _watch_descriptors() -> None:
    """The event loop turns new connections away without a word while it has no descriptor for them."""
    reported = False
    while True:
        await asyncio.sleep(1)
        try:
            require_descriptors(1)
            reported = False
        except OSError as error:
            if not reported:
                logger.error("New connections are turned away: %s", shortage(error) or error)
            reported = True
