"""Rows that time a launch: until a complete list, or until a command has ended."""

import shlex
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter

from benchmarks.gateways.contenders import DIRECT, OURS, PEER_GATEWAYS, PROGRAMS, Contender, trunkline_config
from benchmarks.gateways.install import NPM, PYPI
from benchmarks.gateways.process import TRUNKLINE, run
from benchmarks.gateways.release import PROGRAM, RELEASED
from benchmarks.gateways.running import start
from benchmarks.gateways.setup import Setup
from benchmarks.gateways.stage import Stage
from benchmarks.load.transports import Failure
from trunkline import __version__

from .figures import FAILURES, Effort, Figures, Result

IMPORT_SDK = "import mcp"
# Prepares a fresh stage, launches once, checks the outcome, and returns the seconds that it took.
Launch = Callable[[Stage], Awaitable[float]]


@dataclass(frozen=True)
class Timed:
    name: str
    title: str
    launches: dict[str, Launch]
    setup: Setup = Setup()  # noqa: RUF009


def _time(stage: Stage, command: list[str], expected: str = "") -> float:
    started = perf_counter()
    output = run(command, stage.home)
    elapsed = perf_counter() - started
    if expected not in output:
        raise Failure(f"expected {expected} in {output[:200]}")
    return elapsed


def _serves(contender: Contender, tools: int | None = None) -> Launch:
    async def launch(stage: Stage) -> float:
        return (await start(contender, stage, tools)).start_up

    return launch


def _start_up(name: str, title: str, setup: Setup) -> Timed:
    contenders = [OURS, RELEASED, *(peer for peer in PEER_GATEWAYS if peer.has(setup))]
    return Timed(name, title, {contender.name: _serves(contender) for contender in contenders}, setup)


async def _lazy(stage: Stage) -> float:
    # `list` leaves the snapshots behind.
    run([*TRUNKLINE, "list", "--config", trunkline_config(stage)], stage.home)
    running = await start(OURS, stage)
    if servers := running.process.family()[1]:
        raise Failure(f"{len(servers)} lazy servers were started")
    return running.start_up


def _program(command: list[str], expected: str = "") -> Launch:
    async def launch(stage: Stage) -> float:
        return _time(stage, command, expected)

    return launch


def _ours(arguments: str, expected: str = "", program: list[str] = TRUNKLINE) -> Launch:
    async def launch(stage: Stage) -> float:
        return _time(stage, [*program, *arguments.split(), "--config", trunkline_config(stage)], expected)

    return launch


def _ours_and_released(arguments: str, expected: str) -> dict[str, Launch]:
    return {OURS.name: _ours(arguments, expected), RELEASED.name: _ours(arguments, expected, PROGRAM)}


def _fastmcp(command: str, arguments: list[str], expected: str) -> Launch:
    async def launch(stage: Stage) -> float:
        server = ["--command", shlex.join(stage.server_command)]
        return _time(stage, [*PROGRAMS["FastMCP"], command, *server, *arguments], expected)

    return launch


async def _install(stage: Stage) -> float:
    path = stage.write("client.json", {"mcpServers": {"s0": stage.server_entry()}})
    elapsed = _time(stage, [*TRUNKLINE, "install", path, "--yes"])
    if '"s0"' in (stage.home / "client.json").read_text():
        raise Failure("the server was not moved")
    return elapsed


async def _uninstall(stage: Stage) -> float:
    await _install(stage)
    elapsed = _time(stage, [*TRUNKLINE, "uninstall", str(stage.home / "client.json"), "--yes"])
    if '"s0"' not in (stage.home / "client.json").read_text():
        raise Failure("the server was not given back")
    return elapsed


async def _clear_cache(stage: Stage) -> float:
    running = await start(OURS, stage)
    return _time(stage, [*TRUNKLINE, "cache", "clear", "--url", running.url])


_STDIO = Setup(front="stdio")
_KEYS = Setup(auth="keys")
_BACKEND = replace(DIRECT, command=lambda _: [*TRUNKLINE, "backend", "hello"])
_VERSIONS = {
    name: _program([*command, "--version"], (NPM | PYPI)[name.lower()]) for name, command in PROGRAMS.items()
}

COMMANDS = [
    _start_up("start-http", "Launch to a list, HTTP", Setup()),
    _start_up("start-stdio", "Launch to a list, stdio", _STDIO),
    _start_up("start-remote", "Launch to a list, stdio → HTTP", replace(_STDIO, back="json")),
    Timed(
        "start-sandbox",
        "Launch to a list, stdio, in the sandbox",
        {OURS.name: _serves(OURS)},
        replace(_STDIO, sandbox=True),
    ),
    Timed(
        "start-lazy",
        "Launch to a list, 20 lazy servers",
        {OURS.name: _lazy, IMPORT_SDK: _program([sys.executable, "-c", IMPORT_SDK])},
        replace(_STDIO, servers=20, lazy=True),
    ),
    Timed(
        "command-version",
        "`--version`",
        {
            OURS.name: _program([*TRUNKLINE, "--version"], __version__),
            RELEASED.name: _program([*PROGRAM, "--version"]),
            **_VERSIONS,
        },
    ),
    Timed(
        "command-list",
        "`list`",
        {**_ours_and_released("list", "echo"), "FastMCP": _fastmcp("list", [], "echo")},
    ),
    Timed(
        "command-call",
        "`call`",
        {
            **_ours_and_released("call s0__echo token=hi", "hi 0"),
            "FastMCP": _fastmcp("call", ["--target", "echo", "--input-json", '{"token":"hi"}'], "hi 0"),
        },
    ),
    Timed("command-check", "`check`", {OURS.name: _ours("check", "s0")}),
    Timed("command-install", "`install`", {OURS.name: _install}),
    Timed("command-uninstall", "`uninstall`", {OURS.name: _uninstall}),
    Timed("command-key-add", "`key add`", {OURS.name: _ours("key add bob --role dev")}, _KEYS),
    Timed("command-key-list", "`key list`", {OURS.name: _ours("key list", "ada")}, _KEYS),
    Timed("command-key-revoke", "`key revoke`", {OURS.name: _ours("key revoke ada")}, _KEYS),
    Timed("command-cache-clear", "`cache clear`", {OURS.name: _clear_cache}, Setup(cache="memory")),
    Timed("command-backend", "`backend hello`, launch to a list", {OURS.name: _serves(_BACKEND, 4)}, _STDIO),
]


async def measure(row: Timed, effort: Effort) -> Result:
    result = Result(row.name, row.title)
    takes_part = {OURS.name: True, IMPORT_SDK: True, RELEASED.name: effort.release}
    times: dict[str, list[float]] = {name: [] for name in row.launches if takes_part.get(name, effort.peers)}
    # The median leaves out a first launch that found the disk cache cold.
    for _ in range(effort.rounds):
        for name in list(times):
            try:
                with Stage(row.setup) as stage:
                    times[name].append(await row.launches[name](stage))
            except FAILURES as error:
                result.fail(name, error)
                del times[name]
    result.figures = {name: Figures(median(seconds)) for name, seconds in times.items()}
    return result
