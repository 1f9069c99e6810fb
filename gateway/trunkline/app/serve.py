"""A running gateway: its front, the config file that it follows, and its orderly end."""

import asyncio
import math
import signal
from collections.abc import Collection, Sequence
from time import monotonic
from typing import Protocol

import anyio
from msgspec.structs import replace

from trunkline.app.memory import manage_memory
from trunkline.catalog.endpoints import narrow_to_toolset
from trunkline.config.errors import ConfigError
from trunkline.config.load import load_config
from trunkline.config.models import Config
from trunkline.config.places import default_config
from trunkline.front.handler import RequestHandler
from trunkline.gateway import Gateway
from trunkline.observe.history import History
from trunkline.observe.log import logger
from trunkline.upstream.client_profile import ClientProfile
from trunkline.util.descriptors import require_descriptors, shortage
from trunkline.util.files import stamp_of
from trunkline.util.tasks import first_of

_LOOK_EVERY = 0.25
_RETRY_EVERY = 1.0
# A client that is waiting for the start has had its handshake and its lists by then.
_AFTER_FIRST_REPLIES = 0.05
_REMIND_EVERY = 60.0
_URGENT = (signal.SIGINT, signal.SIGTERM)
# These would otherwise end the process on the spot.
_OTHER_ENDINGS = ("SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU", "SIGBREAK")
# When piped input ends, its requests may still be waiting for a server's first start.
_DRAIN_AFTER_INPUT = 6


class Front(Protocol):
    """The side of the gateway that clients connect to: stdio or HTTP."""

    ended: asyncio.Future[None]

    async def start(self) -> None: ...

    def check(self, config: Config) -> None: ...

    def reconfigure(self, config: Config) -> None: ...

    async def stop(self, drain: float) -> None: ...


async def serve(config: Config, address: tuple[str, int] | None, history: History) -> None:
    """Serve on HTTP at `address`, or on stdio without one, until a signal or the end of the input."""
    signals = listen_for_signals()
    _log_notes(config, on_stdio=address is None)
    async with Gateway(config, client_profile=None if address else ClientProfile.of_stdio()) as gateway:
        history.recent = gateway.observer.recent
        handler = RequestHandler(gateway)
        front = _front(handler, address)
        await front.start()
        async with anyio.create_task_group() as tasks:
            path = config.path or str(default_config())
            tasks.start_soon(_follow, path, config.watched, gateway, front, config.path is None)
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


def _log_notes(config: Config, *, on_stdio: bool, known: Collection[str] = ()) -> None:
    for note in config.notes:
        if note not in known:
            logger.warning("%s: %s", config.path, note)
    if on_stdio and config.authenticates:
        logger.warning(
            '%s: "auth" and "roles" hold only with --http; on stdio nothing is denied', config.path
        )


async def _follow(
    path: str, watched: Sequence[str], gateway: Gateway, front: Front, is_to_come: bool
) -> None:
    """Polling sees every way of saving: in place, by rename, through a link, on a network disk."""
    # The file may have changed since it was read, so the first look always reads it.
    tried: object = [None] if is_to_come else object()
    seen = [stamp_of(each) for each in (path, *watched)]
    # What failed may be passing, or lie in another file, so a rejected config is tried again.
    problem, retry_at, remind_at = "", math.inf, 0.0
    while True:
        await asyncio.sleep(_LOOK_EVERY)
        seen, before = [stamp_of(each) for each in (path, *watched)], seen
        # A file that is still changing is being written.
        if seen != before or (seen == tried and monotonic() < retry_at):
            continue
        is_new, tried, retry_at, began = seen != tried, seen, math.inf, monotonic()
        try:
            config = await asyncio.to_thread(load_config, path)
            watched = config.watched
            await _apply(gateway, front, config)
        except (ConfigError, OSError) as error:
            gateway.note_config_problem(str(error))
            if is_new or str(error) != problem or monotonic() >= remind_at:
                problem, remind_at = str(error), monotonic() + _REMIND_EVERY
                logger.error(
                    "Keeping the running config. %s None of the edit holds, not even a new restriction.",
                    problem,
                )
            # A large file with comments takes a second to read.
            retry_at = monotonic() + min(max(_RETRY_EVERY, 10 * (monotonic() - began)), 30)
        except Exception:
            gateway.note_config_problem("Internal error in the gateway; its log has the details.")
            logger.exception("Internal error in applying %s; please report it", path)


async def _apply(gateway: Gateway, front: Front, config: Config) -> None:
    config = narrow_to_toolset(config, gateway.config.toolset)
    running, on_stdio = gateway.config, gateway.runtime.client_profile.single
    left_out = None
    if not on_stdio:
        config, left_out = _without_what_needs_a_restart(config, running)
    if config != running:
        front.check(config)
        await gateway.reconfigure(config)
        front.reconfigure(config)
        _log_notes(config, on_stdio=on_stdio, known=running.notes)
    gateway.note_config_problem(left_out)


def _without_what_needs_a_restart(config: Config, running: Config) -> tuple[Config, str | None]:
    """The rest of an edit may restrict something, and must not wait for a restart."""
    problem = None
    if config.redis != running.redis:
        logger.error(problem := "Changing `redis` needs a restart. The rest of the edit is applied now.")
        config = replace(config, redis=running.redis)
    if bool(config.tls) != bool(running.tls):
        logger.error(
            problem := "Turning `tls` on or off needs a restart. The rest of the edit is applied now."
        )
        config = replace(config, tls=running.tls)
    return config, problem
