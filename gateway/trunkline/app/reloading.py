"""Follows the config file of a running gateway, and applies each edit."""

import asyncio
import math
from collections.abc import Collection, Sequence
from time import monotonic
from typing import Protocol

from msgspec.structs import replace

from trunkline.catalog.endpoints import narrow_to_toolset
from trunkline.config.errors import ConfigError
from trunkline.config.load import load_config
from trunkline.config.models import Config
from trunkline.gateway import Gateway
from trunkline.observe.log import logger
from trunkline.util.files import stamp_of

_LOOK_EVERY = 0.25
_RETRY_EVERY = 1.0
_REMIND_EVERY = 60.0


class Reconfigurable(Protocol):
    """What a reload needs of a front: it may refuse a config, and then takes it."""

    def check(self, config: Config) -> None: ...

    def reconfigure(self, config: Config) -> None: ...


def log_notes(config: Config, *, on_stdio: bool, known: Collection[str] = ()) -> None:
    for note in config.notes:
        if note not in known:
            logger.warning("%s: %s", config.path, note)
    if on_stdio and config.authenticates:
        logger.warning(
            '%s: "auth" and "roles" hold only with --http; on stdio nothing is denied', config.path
        )


async def follow_config(
    path: str, watched: Sequence[str], gateway: Gateway, front: Reconfigurable, is_to_come: bool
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


async def _apply(gateway: Gateway, front: Reconfigurable, config: Config) -> None:
    config = narrow_to_toolset(config, gateway.config.toolset)
    running, on_stdio = gateway.config, gateway.runtime.client_profile.single
    left_out = None
    if not on_stdio:
        config, left_out = _without_what_needs_a_restart(config, running)
    if config != running:
        front.check(config)
        await gateway.reconfigure(config)
        front.reconfigure(config)
        log_notes(config, on_stdio=on_stdio, known=running.notes)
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
