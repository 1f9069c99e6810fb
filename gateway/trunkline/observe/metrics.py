"""Counts of what the gateway does, kept per server so that their number is bounded by the config."""

from array import array
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from operator import sub
from time import monotonic

from msgspec import Struct

OUTCOMES = ("ok", "tool_error", "error", "failed", "refused", "limited", "cancelled")
# The gateway ends these by itself, so their durations say nothing about a server.
_TURNED_AWAY = frozenset(("refused", "limited"))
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
# Recent figures come from the last five minutes, in intervals of so many seconds.
INTERVAL, INTERVALS = 5, 60
_SAMPLES = 32


class Interval(Struct, gc=False):
    """One server's calls in `INTERVAL` seconds."""

    # The monotonic clock's reading, divided by `INTERVAL`.
    index: int
    calls: int
    errors: int
    # Those that were not turned away, and the durations of the last few of them.
    served: int
    samples: Sequence[float]


class ServerMetrics:
    """One server's counters. Plain numbers: only the event loop touches them, so a call pays for no lock."""

    __slots__ = (
        "_before",
        "_ends",
        "_past",
        "_samples",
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
        # An interval is closed by the first call after it, so an idle gateway has nothing to do.
        self._past: deque[Interval] = deque(maxlen=INTERVALS)
        self._samples: deque[float] = deque(maxlen=_SAMPLES)
        # When the open interval ends, and the counts before it.
        self._ends, self._before = 0, (0, 0, 0)

    def count_restart(self) -> None:
        self.restarts += 1

    def count_hit(self, seconds_saved: float) -> None:
        self.cache_hits += 1
        self.cache_seconds_saved += seconds_saved

    def count_miss(self) -> None:
        self.cache_misses += 1

    def count_eviction(self) -> None:
        self.cache_evictions += 1

    def observe(self, outcome: str, seconds: float, now: float) -> None:
        if now >= self._ends:
            self._begin_interval(now)
        if outcome not in _TURNED_AWAY:
            self._samples.append(seconds)
        self.outcomes[outcome] += 1
        self.buckets[bisect_left(BOUNDS, seconds)] += 1
        self.seconds += seconds

    def totals(self) -> tuple[int, int]:
        """Return the calls and the errors. A cancelled call is its caller's choice, and no error."""
        calls = sum(self.outcomes.values())
        return calls, calls - self.outcomes["ok"] - self.outcomes["cancelled"]

    def intervals(self) -> Iterator[Interval]:
        """Yield those that had calls, the latest first."""
        if self._ends:
            yield self._open_interval(list(self._samples))
        yield from reversed(self._past)

    def _open_interval(self, samples: Sequence[float]) -> Interval:
        calls, errors, served = map(sub, self._counts(), self._before)
        return Interval(self._ends // INTERVAL - 1, calls, errors, served, samples)

    def _counts(self) -> tuple[int, int, int]:
        calls, errors = self.totals()
        return calls, errors, calls - sum(self.outcomes[outcome] for outcome in _TURNED_AWAY)

    def _begin_interval(self, now: float) -> None:
        if self._ends:
            self._past.append(self._open_interval(array("f", self._samples)))
            self._samples.clear()
        self._ends, self._before = (int(now) // INTERVAL + 1) * INTERVAL, self._counts()


class Metrics:
    """The gateway's counters, by server."""

    def __init__(self) -> None:
        self.started = monotonic()
        # The name "" stands for calls that reached no server.
        self.servers: dict[str, ServerMetrics] = defaultdict(ServerMetrics)

    def server(self, name: str) -> ServerMetrics:
        return self.servers[name]

    def keep(self, names: Iterable[str]) -> None:
        """Forget every server but these."""
        for name in self.servers.keys() - {"", *names}:
            del self.servers[name]
