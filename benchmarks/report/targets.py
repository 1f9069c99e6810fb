"""The targets, each of which compares two figures of one run."""

from dataclasses import dataclass

from benchmarks.gateways.contenders import ASGI, DIRECT, OURS, PLAIN
from benchmarks.gateways.release import RELEASED
from benchmarks.rows.commands import IMPORT_SDK
from benchmarks.rows.figures import Result

from .cells import MS, US, best_peer, number, table, with_failures

_UNITS = {
    "rate": (1, "calls/s"),
    "cpu": (US, "µs"),
    "median": (MS, "ms"),
    "slowest": (MS, "ms"),
    "memory": (1, "MB"),
}


@dataclass(frozen=True)
class Target:
    title: str
    row: str
    measure: str
    # The least ratio for a rate, and the most for anything else.
    bound: float
    # None stands for the best peer.
    against: str | None = None
    # Whether both figures are counted from that of a direct call.
    added: bool = False
    # Whether the bound is on how much more it takes, and not on a ratio.
    difference: bool = False


def _beside_release(title: str, bound: float, rows: str) -> list[Target]:
    return [Target(f"{title} (`{row}`)", row, "cpu", bound, RELEASED.name) for row in rows.split()]


TARGETS = [
    Target("Small calls, 32 callers", "small", "rate", 3),
    Target("CPU for a small call", "small", "cpu", 1 / 4),
    Target("Latency added to a direct call", "latency", "median", 1 / 2, added=True),
    Target("CPU for a 1 MB result", "result-1m", "cpu", 1 / 3),
    Target("CPU for a list of 500 tools", "list", "cpu", 1 / 4),
    Target("Memory", "small", "memory", 1),
    Target("Launch to a list, 20 lazy servers", "start-lazy", "median", 1 / 2, IMPORT_SDK),
    Target("CPU for a memory hit", "memory-hit", "cpu", 1, PLAIN.name),
    Target("CPU for a memory hit of 1 MB", "memory-hit-1m", "cpu", 1, PLAIN.name),
    Target("CPU with keys, roles, rates and audit", "keys", "cpu", 1.5, PLAIN.name),
    Target("CPU with JWTs, roles, rates and audit", "jwt", "cpu", 1.5, PLAIN.name),
    Target("CPU with every guard on", "guards", "cpu", 1.6, PLAIN.name),
    Target("CPU for 1 MB of text with every guard on", "guards-text-1m", "cpu", 2, PLAIN.name),
    Target("CPU for a 1 MB result with every guard on", "guards-1m", "cpu", 2, PLAIN.name),
    Target("CPU signed in, with a connected account", "account", "cpu", 1.3, PLAIN.name),
    Target("CPU of the HTTP front alone, for a ping", "ping", "cpu", 1, ASGI.name),
    *_beside_release(
        "CPU for a call to a stdio server",
        1.1,
        "small http-modern-stdio-modern stdio-legacy-stdio-legacy stdio-modern-stdio-modern keys",
    ),
    *_beside_release(
        "CPU for a call to a remote server",
        0.55,
        "http-legacy-json-legacy http-modern-json-modern http-legacy-stream-legacy http-modern-stream-modern",
    ),
    Target("Longest wait beside 50 MB results", "scale-neighbour-10x", "slowest", 0.5, RELEASED.name),
    Target("Launch to a list, the default config", "start-default", "median", 0.25, RELEASED.name),
    Target("Idle memory, the default config", "start-default", "memory", 0.25, RELEASED.name),
    Target("Launch to a list, stdio", "start-stdio", "median", 0.025, RELEASED.name, difference=True),
    Target("Launch to a list, HTTP", "start-http", "median", 0.025, RELEASED.name, difference=True),
]


def _judge(target: Target, result: Result) -> list[str] | None:
    values = {name: getattr(figures, target.measure) for name, figures in result.figures.items()}
    other = target.against or (best_peer(result, target.measure) or [None])[0]
    if OURS.name not in values or other not in values or (target.added and DIRECT.name not in values):
        return None
    zero = values[DIRECT.name] if target.added else 0
    ours, theirs = values[OURS.name] - zero, values[other] - zero
    found = ours - theirs if target.difference else ours / theirs
    sign, met = ("≥", found >= target.bound) if target.measure == "rate" else ("≤", found <= target.bound)
    verdict = "met" if met else "**missed**"
    scale, unit = _UNITS[target.measure]
    shown, bound = (
        f"{each * scale:+.0f} {unit}" if target.difference else f"{each:.2f}"
        for each in (found, target.bound)
    )
    return [
        target.title,
        f"{number(ours, scale)} {unit}",
        f"{number(theirs, scale)} {unit} ({other})",
        shown,
        f"{sign} {bound}",
        verdict if target.against else with_failures(verdict, result),
    ]


def targets_table(results: dict[str, Result]) -> str:
    rows = [
        _judge(target, results[target.row]) or [target.title, "", "", "", "", "**not measured**"]
        for target in TARGETS
        if target.row in results
    ]
    return table(["Target", "Trunkline", "Compared with", "Ratio", "Bound", ""], rows)
