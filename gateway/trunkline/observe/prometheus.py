"""The metrics in Prometheus's text format. Labels are server names and fixed words, never a caller's text."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Protocol

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from trunkline.observe.metrics import BOUNDS, Metrics

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

_COUNTERS = {
    "cache_hits": "Calls answered from the cache.",
    "cache_misses": "Cacheable calls that went to the server.",
    "cache_evictions": "Entries dropped to keep the cache within its size.",
    "cache_seconds_saved": "Time that the server took for the results that were served again.",
    "restarts": "Times that an instance of the server was replaced.",
}
_EDGES = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]


class ServerState(Protocol):
    """What the metrics need to know of a server."""

    @property
    def name(self) -> str: ...
    @property
    def state(self) -> str: ...
    @property
    def instances(self) -> int: ...


def exposition(metrics: Metrics, servers: Sequence[ServerState]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Snapshot(metrics, servers))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _Snapshot(Collector):
    """Presents the current counters as Prometheus metrics."""

    def __init__(self, metrics: Metrics, servers: Sequence[ServerState]) -> None:
        # A series that exists before its first event lets `rate()` see that event.
        self._counts = {name: metrics.server(name) for name in ("", *(server.name for server in servers))}
        self._servers = servers

    def collect(self) -> Iterator[Metric]:
        calls = CounterMetricFamily("trunkline_calls", "Calls, reads and gets.", labels=["server", "outcome"])
        seconds = HistogramMetricFamily(
            "trunkline_call_seconds", "Duration of calls, reads and gets.", labels=["server"]
        )
        for name, counts in self._counts.items():
            for outcome, count in counts.outcomes.items():
                calls.add_metric([name, outcome], count)
            seconds.add_metric(
                [name], list(zip(_EDGES, accumulate(counts.buckets), strict=True)), counts.seconds
            )
        yield from (calls, seconds)

        for field, meaning in _COUNTERS.items():
            counter = CounterMetricFamily(f"trunkline_{field}", meaning, labels=["server"])
            for server in self._servers:
                counter.add_metric([server.name], getattr(self._counts[server.name], field))
            yield counter

        state = GaugeMetricFamily(
            "trunkline_server_state", "1 for the server's state.", labels=["server", "state"]
        )
        instances = GaugeMetricFamily("trunkline_server_instances", "Running instances.", labels=["server"])
        for server in self._servers:
            state.add_metric([server.name, server.state], 1)
            instances.add_metric([server.name], server.instances)
        yield from (state, instances)
