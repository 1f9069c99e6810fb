"""Measure Trunkline beside a direct connection and other gateways."""

import argparse
import gc
import itertools
import resource
import sys
from collections.abc import AsyncIterator
from fnmatch import fnmatch
from time import perf_counter

import uvloop

from .gateways.contenders import ASGI, DIRECT, OURS, PEER_GATEWAYS, PLAIN, Contender
from .gateways.install import install_peers
from .gateways.process import ROOT
from .gateways.release import RELEASED, install_release
from .report.data import has_failed, store_result
from .report.page import circumstances, write_page
from .report.tables import as_text, dns_table, scale_table
from .report.targets import TARGETS, targets_table
from .rows import commands, dns_cache, throughput
from .rows.figures import Effort, Result
from .rows.paths import PATHS, SCALE, Row

DOCS = ROOT / "docs"
NAMES = [*(row.name for row in (*PATHS, *commands.COMMANDS, *SCALE)), dns_cache.NAME]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog="Rows: " + " ".join(NAMES)
    )
    parser.add_argument("--only", nargs="+", metavar="NAME", help="rows to run; a name may hold a *")
    parser.add_argument("--no-peers", action="store_true", help="leave out the other gateways")
    parser.add_argument("--no-release", action="store_true", help="leave out Trunkline's last release")
    parser.add_argument("--quick", action="store_true", help="one round and little warm-up: rough figures")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a round")
    parser.add_argument("--write", action="store_true", help="store each row, and renew docs/performance.md")
    args = parser.parse_args()
    if args.write and (args.no_peers or args.no_release or args.quick):
        parser.error("--write needs whole rows; leave out --no-peers, --no-release and --quick")
    for pattern in args.only or []:
        if not any(fnmatch(name, pattern) for name in NAMES):
            parser.error(f"no row is called {pattern}; --help lists them")
    return args


def _ours(rows: list[Row], effort: Effort) -> list[Contender]:
    """The last release takes part only where a target compares with it."""
    judged = {target.row for target in TARGETS if target.against == RELEASED.name}
    return [OURS, RELEASED] if effort.release and any(row.name in judged for row in rows) else [OURS]


async def measure(chosen: set[str], effort: Effort) -> AsyncIterator[Result]:
    peers = PEER_GATEWAYS if effort.peers else []
    for _, group in itertools.groupby((row for row in PATHS if row.name in chosen), lambda row: row.setup):
        rows = list(group)
        contenders = [DIRECT, *_ours(rows, effort), PLAIN, ASGI, *peers]
        async for result in throughput.measure(rows, contenders, effort):
            yield result
    for command in commands.COMMANDS:
        if command.name in chosen:
            yield await commands.measure(command, effort)
    for row in SCALE:
        if row.name in chosen:
            async for result in throughput.measure([row], _ours([row], effort), effort):
                yield result
    if dns_cache.NAME in chosen:
        yield await dns_cache.measure(effort)


async def main(args: argparse.Namespace) -> int:
    release = not args.no_release and install_release()
    started = perf_counter()
    effort = Effort(
        1 if args.quick else 3, args.seconds, 0.2 if args.quick else 1, not args.no_peers, release
    )
    chosen = {name for name in NAMES for pattern in args.only or ["*"] if fnmatch(name, pattern)}
    results = {}
    async for result in measure(chosen, effort):
        results[result.name] = result
        print(as_text(result), end="\n\n", flush=True)
        if args.write:
            result.measured = circumstances()
            write_page(store_result(DOCS / "performance.json", result, NAMES), DOCS)
    if scaled := [results[row.name] for row in SCALE if row.name in results]:
        print(scale_table(scaled), end="\n\n")
    if dns_cache.NAME in results:
        print(dns_table(results[dns_cache.NAME]), end="\n\n")
    print(targets_table(results), f"{perf_counter() - started:.0f} s", sep="\n\n")
    failed = [name for name, result in results.items() if has_failed(result)]
    if failed:
        print(f"Trunkline failed in: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    arguments = parse_arguments()
    if not arguments.no_peers:
        install_peers()
    # Thousands of sessions need as many sockets, here and in the gateways, which inherit the limit.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    # Keeps the collector's pauses in this process out of the latencies.
    gc.freeze()
    sys.exit(uvloop.run(main(arguments)))
