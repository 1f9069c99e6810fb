"""The tables of paths and of scale."""

from collections.abc import Iterable

from benchmarks.gateways.contenders import DIRECT, OURS, PLAIN
from benchmarks.rows.figures import Figures, Result

from .cells import MS, US, best_peer, number, table, with_failures

# Each path should be this many times as good as the best peer's, in speed and in CPU.
LEAD = 2
_COLUMNS = ["calls/s", "median ms", "p99 ms", "CPU µs", "MB"]


def _cells(figures: Figures) -> list[str]:
    scales = {"rate": 1, "median": MS, "p99": MS, "cpu": US, "memory": 1}
    return [number(getattr(figures, measure), scale) for measure, scale in scales.items()]


def _lead(result: Result, measure: str) -> tuple[float, str] | None:
    """Return how many times as good as the best peer Trunkline is, and that peer."""
    best = best_peer(result, measure)
    if best is None:
        return None
    ratio = getattr(result.figures[OURS.name], measure) / best[1]
    return ratio if measure == "rate" else 1 / ratio, best[0]


def _cost(result: Result) -> str:
    """Return how many times as much CPU the path takes as with its feature off; for a launch, time."""
    ours, off = result.figures[OURS.name], result.figures.get(PLAIN.name)
    return number(off and (ours.cpu / off.cpu if ours.cpu else ours.median / off.median))


def _path(result: Result) -> list[str]:
    ours = result.figures.get(OURS.name)
    if ours is None:
        return [result.title, *[""] * 10, "**failed**"]
    leads = [_lead(result, "rate" if ours.rate else "median"), _lead(result, "cpu")]
    least = min((lead[0] for lead in leads if lead), default=None)
    if least is None:
        verdict = "no peer"
    else:
        verdict = "met" if least >= LEAD else "**missed**" if least >= 1 else "**a peer wins**"
    direct = result.figures.get(DIRECT.name)
    return [
        result.title,
        str(result.callers) if ours.rate else "",
        number(direct and direct.rate),
        *_cells(ours),
        _cost(result),
        *(f"{number(lead[0])} ({lead[1]})" if lead else "" for lead in leads),
        with_failures(verdict, result),
    ]


def paths_table(results: Iterable[Result]) -> str:
    header = [
        "Path",
        "Callers",
        "Direct calls/s",
        *_COLUMNS,
        "Cost of the feature",
        "Lead in speed",
        "Lead in CPU",
        f"Lead ≥ {LEAD}",
    ]
    return table(header, map(_path, results))


def _scaled(result: Result) -> list[str]:
    ours = result.figures.get(OURS.name)
    if ours is None:
        return [result.title, "**failed**", *[""] * 7]
    cells = _cells(ours)
    if "neighbour" in result.name:
        # Most of the CPU went to the other client's calls.
        cells[_COLUMNS.index("CPU µs")] = ""
    return [result.title, *cells, number(ours.peak), number(ours.slowest, MS), number(ours.start_up, MS)]


def scale_table(results: Iterable[Result]) -> str:
    return table(["Load", *_COLUMNS, "peak MB", "slowest ms", "launch to list ms"], map(_scaled, results))


def dns_table(result: Result) -> str:
    rows = [
        [label, f"{figures.queries:,}", *_cells(figures)[:3]]
        for label, name in {"Cache off": PLAIN.name, "Cache on": OURS.name}.items()
        if (figures := result.figures.get(name))
    ]
    return table([result.title, "DNS queries", *_COLUMNS[:3]], rows)


def as_text(result: Result) -> str:
    """Return one row for the terminal."""
    lines = [f"{result.name}: {result.title}", " " * 26 + "".join(f"{name:>11}" for name in _COLUMNS)]
    for name, figures in result.figures.items():
        lines.append(f"  {name:24}" + "".join(f"{cell:>11}" for cell in _cells(figures)))
    lines += [f"  {name:24} failed: {problem}" for name, problem in result.failures.items()]
    return "\n".join(lines)
