"""Counts each user's calls against their rate.

A window opens with a user's first call and lasts one period, so a refusal knows exactly when to retry
and a user costs two numbers. With Redis the window is there, and the one here mirrors it: that refuses
a user who is over the limit without a round trip, and carries on alone through an outage.
"""

import math
from typing import TYPE_CHECKING

from msgspec import Struct

from trunkline.config.models import Config
from trunkline.core.caller import Principal
from trunkline.protocol.errors import LimitReached
from trunkline.util import clock

if TYPE_CHECKING:
    from trunkline.access.redis_rates import RedisRateCounter

_SMALLEST_SWEEP = 1024


class _Window(Struct):
    """The calls that one user has made in the current period."""

    ends: float
    used: int = 0


class Rates:
    """Enforces each user's rate limit, in memory or through Redis."""

    def __init__(self, config: Config) -> None:
        self._windows: dict[tuple[str, float], _Window] = {}
        self._sweep_at = _SMALLEST_SWEEP
        self._counter: RedisRateCounter | None = None
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        # Only the HTTP front has rates, and it refuses a change of `redis`.
        if self._counter is None and config.redis and any(role.rate for role in config.roles.values()):
            from trunkline.access.redis_rates import RedisRateCounter

            self._counter = RedisRateCounter(config.redis)

    async def admit(self, principal: Principal) -> None:
        """Count one call, or raise `LimitReached`."""
        if principal.rate is None:
            return
        limit, period = principal.rate
        now = clock.elapsed()
        window = self._windows.get((principal.name, period))
        if window is None or window.ends <= now:
            window = self._open(principal.name, period, now)
        window.used = place = window.used + 1
        if self._counter is not None and place <= limit:
            shared = await self._counter.count(principal.name, period)
            if shared is not None:
                now = clock.elapsed()
                place, ms_left = shared
                window.used, window.ends = place, now + ms_left / 1000
        if place > limit:
            # Retries must not use up a rate that is raised within the window.
            window.used -= 1
            wait = max(window.ends - now, 0.001)
            raise LimitReached(
                f"The rate limit of {limit} calls in {period:g} seconds is reached. "
                f"Retry in {math.ceil(wait)} s.",
                retry_after=math.ceil(wait * 1000) / 1000,
            )

    async def close(self) -> None:
        if self._counter is not None:
            await self._counter.close()

    def _open(self, user: str, period: float, now: float) -> _Window:
        if len(self._windows) >= self._sweep_at:
            self._windows = {key: window for key, window in self._windows.items() if window.ends > now}
            self._sweep_at = max(_SMALLEST_SWEEP, 2 * len(self._windows))
        window = self._windows[user, period] = _Window(now + period)
        return window
