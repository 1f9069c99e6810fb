"""Numbers and tables as Markdown."""

from collections.abc import Iterable

from benchmarks.gateways.contenders import PEER_GATEWAYS
from benchmarks.rows.figures import Result

MS = 1e3
US = 1e6


def number(value: float | None, scale: float = 1) -> str:
    """Round to about three digits."""
    if value is None:
        return ""
    value *= scale
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def with_failures(verdict: str, result: Result) -> str:
    """Name the peers that a verdict leaves out, since one of them may have been the best."""
    failed = [peer.name for peer in PEER_GATEWAYS if peer.name in result.failures]
    return f"{verdict} ({', '.join(failed)} failed)" if failed else verdict


def best_peer(result: Result, measure: str) -> tuple[str, float] | None:
    """Return the peer that did best by one measure, with its figure."""
    found = [
        (peer.name, value)
        for peer in PEER_GATEWAYS
        if (value := getattr(result.figures.get(peer.name), measure, None)) is not None
    ]
    return (max if measure == "rate" else min)(found, key=lambda pair: pair[1], default=None)
