"""Counts of what the gateway does, kept per server so that their number is bounded by the config."""

from bisect import bisect_left
from collections.abc import Iterable

OUTCOMES = ("ok", "tool_error", "error", "failed", "refused", "limited", "cancelled")
# Upper bounds in seconds, from a cache hit to a call that waits for a person.
BOUNDS = (
    0.00025,
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    5,
    10,
    30,
    60,
    300,
)


class ServerMetrics:
    """Plain numbers: only the event loop touches them, so a call pays for no lock."""

    __slots__ = (
        "buckets",
        "cache_evictions",
        "cache_hits",
        "cache_misses",
        "cache_seconds_saved",
        "outcomes",
        "restarts",
        "seconds",
    )

    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        # One count for each of `BOUNDS`, and a last one for anything slower.
        self.buckets = [0] * (len(BOUNDS) + 1)
        self.seconds = 0.0
        self.cache_hits = 0
        self.cache_misses = 0
        self.cache_evictions = 0
        self.cache_seconds_saved = 0.0
        self.restarts = 0

    def count_restart(self) -> None:
        self.restarts += 1

    def observe(self, outcome: str, seconds: float) -> None:
        self.outcomes[outcome] += 1
        self.buckets[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds


class Metrics:
    """The gateway's counters, by server."""

    def __init__(self) -> None:
        self.servers: dict[str, ServerMetrics] = {}

    def server(self, name: str) -> ServerMetrics:
        """Return a server's counts. The name "" stands for calls that reached no server."""
        found = self.servers.get(name)
        if found is None:
            found = self.servers[name] = ServerMetrics()
        return found

    def keep(self, names: Iterable[str]) -> None:
        """Forget every server but these."""
        for name in self.servers.keys() - {"", *names}:
            del self.servers[name]
