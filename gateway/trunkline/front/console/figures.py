"""Recent rates and durations, from the intervals that the metrics keep for each server."""

from collections.abc import Generator, Iterable
from itertools import takewhile
from statistics import median

from msgspec import Struct

from trunkline.observe.metrics import INTERVAL, INTERVALS, Interval, Metrics, ServerMetrics

_MINUTE = 60 // INTERVAL
# A median is of the latest interval's calls, and of earlier ones only to make up this number.
_FEWEST_SAMPLES = 5
# About as many durations as are sorted for one point of the chart.
_POOLED_SAMPLES = 600


class ServerFigures(Struct):
    """One server's last minute."""

    calls: int
    errors: int
    # In seconds. None without a call in the last five minutes.
    median: float | None
    # The calls of each whole interval, the oldest first.
    trend: list[int]


class Point(Struct):
    """All servers' calls in one interval."""

    calls: int = 0
    errors: int = 0
    median: float | None = None
    p95: float | None = None


def figures_of(metrics: ServerMetrics, now: float) -> ServerFigures:
    current, figures = int(now) // INTERVAL, ServerFigures(0, 0, None, [0] * _MINUTE)
    samples: list[float] = []
    for interval in metrics.intervals():
        age, is_short = current - interval.index, len(samples) < _FEWEST_SAMPLES
        if age >= (INTERVALS if is_short else _MINUTE + 1):
            break
        if is_short:
            samples += interval.samples[len(samples) - _FEWEST_SAMPLES :] if samples else interval.samples
        if age <= _MINUTE:
            # The minute began within the oldest interval.
            share = 1 if age < _MINUTE else 1 - now % INTERVAL / INTERVAL
            figures.calls += round(interval.calls * share)
            figures.errors += round(interval.errors * share)
            if age:
                figures.trend[-age] = interval.calls
    figures.median = median(samples) if samples else None
    return figures


class TrafficHistory:
    """The points of the charts. Each is worked out once, when its interval is over."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._points: dict[int, Point] = {}

    def points(self, now: float) -> Generator[None, None, list[Point]]:
        """Return those of the last five minutes, in steps."""
        current = int(now) // INTERVAL
        wanted = range(current - INTERVALS, current)
        missing: dict[int, list[tuple[str, Interval]]] = {i: [] for i in wanted if i not in self._points}
        oldest = min(missing, default=current)
        for name, server in list(self._metrics.servers.items()) if missing else ():
            for interval in takewhile(lambda each: each.index >= oldest, server.intervals()):
                missing.get(interval.index, []).append((name, interval))
            yield
        points = {index: self._points[index] for index in wanted if index in self._points}
        for index, intervals in missing.items():
            points[index] = _point_of(intervals)
            yield
        self._points = points
        return [points.get(index, Point()) for index in wanted]


def _point_of(intervals: list[tuple[str, Interval]]) -> Point:
    point = Point(sum(each.calls for _, each in intervals), sum(each.errors for _, each in intervals))
    most = max(4, _POOLED_SAMPLES // max(1, len(intervals)))
    # A call that reached no server says nothing about the servers.
    pools = [(each.samples[-most:], each.served) for name, each in intervals if name]
    weighted = sorted((seconds, calls / len(samples)) for samples, calls in pools for seconds in samples)
    total = sum(calls for _, calls in pools)
    point.median, point.p95 = _at_rank(weighted, total * 0.5), _at_rank(weighted, total * 0.95)
    return point


def _at_rank(weighted: Iterable[tuple[float, float]], rank: float) -> float | None:
    for seconds, weight in weighted:
        if (rank := rank - weight) <= 0:
            return round(seconds, 6)
    return None
