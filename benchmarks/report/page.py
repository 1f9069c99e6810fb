"""Rewrites the generated parts of the performance page."""

import os
import platform
import re
import subprocess
from datetime import date
from pathlib import Path

import psutil

from benchmarks.gateways.install import NPM, PYPI
from benchmarks.rows import dns_cache
from benchmarks.rows.commands import COMMANDS
from benchmarks.rows.figures import Result
from benchmarks.rows.paths import PATHS, SCALE
from trunkline import __version__

from .chart import chart
from .tables import dns_table, every_figure, paths_table, scale_table
from .targets import targets_table


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    node = subprocess.check_output(["node", "--version"], text=True).strip().lstrip("v")
    memory = psutil.virtual_memory().total / 2**30
    peers = ", ".join(f"{name} {version}" for name, version in (NPM | PYPI).items())
    return (
        f"Measured on {date.today()}, on {os.cpu_count()} logical CPUs "
        f"({model[1] if model else platform.machine()}) with {memory:.0f} GiB, "
        f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Python {platform.python_version()} "
        f"and Node.js {node}: Trunkline {__version__}, {peers}."
    )


def write_page(results: dict[str, Result], docs: Path) -> None:
    paths = [results[row.name] for row in (*PATHS, *COMMANDS)]
    sections = {
        "machine": _machine(),
        "chart": "![Trunkline beside four other gateways, by six measures](images/performance.svg)",
        "targets": targets_table(results),
        "paths": paths_table(paths),
        "scale": scale_table(results[row.name] for row in SCALE),
        "dns": dns_table(results[dns_cache.NAME]),
        "figures": every_figure(paths),
    }
    page = docs / "performance.md"
    text = re.sub(
        r"<!-- (\w+) -->.*?<!-- /\1 -->",
        lambda found: f"<!-- {found[1]} -->\n\n{sections[found[1]]}\n\n<!-- /{found[1]} -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(text, encoding="utf-8")
    (docs / "images" / "performance.svg").write_text(chart(results), encoding="utf-8")
