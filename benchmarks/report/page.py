"""Rewrites the generated parts of the performance page."""

import os
import platform
import re
import subprocess
from collections import Counter
from datetime import date
from functools import cache
from pathlib import Path

import psutil

from benchmarks.gateways.install import NPM, PYPI
from benchmarks.rows import dns_cache
from benchmarks.rows.commands import COMMANDS
from benchmarks.rows.figures import Result
from benchmarks.rows.paths import PATHS, SCALE
from trunkline import __version__

from .chart import chart
from .data import replace_text
from .tables import dns_table, paths_table, scale_table
from .targets import targets_table


@cache
def circumstances() -> str:
    """Say when, on what machine and with which versions this run measures."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    node = subprocess.check_output(["node", "--version"], text=True).strip().lstrip("v")
    memory = psutil.virtual_memory().total / 2**30
    peers = ", ".join(f"{name} {version}" for name, version in (NPM | PYPI).items())
    return (
        f"{date.today()}, on {os.cpu_count()} logical CPUs "
        f"({model[1] if model else platform.machine()}) with {memory:.0f} GiB, "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Python {platform.python_version()} "
        f"and Node.js {node}: Trunkline {__version__}, {peers}."
    )


def _machine(results: dict[str, Result]) -> str:
    (usual, _), *others = Counter(result.measured for result in results.values()).most_common()
    lines = [f"Measured on {usual}"]
    for measured, _ in others:
        names = ", ".join(f"`{name}`" for name, result in results.items() if result.measured == measured)
        lines.append(f"{names}: measured on {measured}")
    return "\n\n".join(lines)


def write_page(results: dict[str, Result], docs: Path) -> None:
    dns = results.get(dns_cache.NAME)
    sections = {
        "machine": _machine(results),
        "chart": "![Trunkline beside four other gateways, by six measures](images/performance.svg)",
        "targets": targets_table(results),
        "paths": paths_table(results[row.name] for row in (*PATHS, *COMMANDS) if row.name in results),
        "scale": scale_table(results[row.name] for row in SCALE if row.name in results),
        "dns": dns_table(dns) if dns else "Not measured.",
    }
    page = docs / "performance.md"
    text = re.sub(
        r"<!-- (\w+) -->.*?<!-- /\1 -->",
        lambda found: f"<!-- {found[1]} -->\n\n{sections[found[1]]}\n\n<!-- /{found[1]} -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    replace_text(page, text)
    replace_text(docs / "images" / "performance.svg", chart(results))
