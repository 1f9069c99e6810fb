"""Rows that time a launch: until a complete list, or until a command has ended."""

import asyncio
import shlex
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from time import perf_counter

from benchmarks.gateways.config import trunkline_config
from benchmarks.gateways.contenders import DIRECT, OURS, PEER_GATEWAYS, PLAIN, PROGRAMS, Contender
from benchmarks.gateways.install import NPM, PYPI
from benchmarks.gateways.keychain import start_keychain
from benchmarks.gateways.process import TRUNKLINE, run
from benchmarks.gateways.release import PROGRAM, RELEASED
from benchmarks.gateways.running import start
from benchmarks.gateways.setup import Setup
from benchmarks.gateways.stage import Stage
from benchmarks.load.rounds import run_calls
from benchmarks.load.transports import Failure
from benchmarks.load.workloads import Calls, expect
from tests.support.identity import BROWSER
from tests.support.oauth_server import OAuthServer
from trunkline import __version__

from .figures import FAILURES, Effort, Figures, Result

IMPORT_SDK = "import mcp"
# Prepares a fresh stage, launches once, checks the outcome, and returns the seconds that it took.
# One that also measures memory returns both as figures.
Launch = Callable[[Stage], Awaitable[float | Figures]]


@dataclass(frozen=True)
class Timed:
    name: str
    title: str
    launches: dict[str, Launch]
    setup: Setup = Setup()  # noqa: RUF009


def _time(stage: Stage, command: list[str], expected: str = "", text: str = "") -> float:
    started = perf_counter()
    output = run(command, stage.home, stage.variables, text)
    elapsed = perf_counter() - started
    if expected not in output:
        raise Failure(f"expected {expected} in {output[:200]}")
    return elapsed


def _serves(contender: Contender, tools: int | None = None) -> Launch:
    async def launch(stage: Stage) -> float:
        return (await start(contender, stage, tools)).start_up

    return launch


def _start_up(name: str, title: str, setup: Setup) -> Timed:
    contenders = OURS, RELEASED, PLAIN, *PEER_GATEWAYS
    return Timed(name, title, {each.name: _serves(each) for each in contenders if each.has(setup)}, setup)


async def _lazy(stage: Stage) -> float:
    # `list` leaves the snapshots behind.
    run([*TRUNKLINE, "list", "--config", trunkline_config(stage)], stage.home)
    running = await start(OURS, stage)
    if servers := running.servers():
        raise Failure(f"{servers} lazy servers were started")
    return running.start_up


def _without_a_config(program: list[str]) -> Launch:
    """Serve the bundled servers for the very first time, and count their memory too."""

    async def launch(stage: Stage) -> Figures:
        running = await start(replace(OURS, command=lambda _: [*program, "serve"]), stage, tools=1)
        listed = {name.partition("__")[0] for name in await running.clients[0].names("tools")}
        expect(listed, {"dns", "hello", "counter"})
        # Whatever it starts in the background has begun by then.
        await asyncio.sleep(0.5)
        return Figures(running.start_up, memory=running.megabytes("VmRSS"))

    return launch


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


def _edits(arguments: str, shows: str, hides: str = "", first: str = "") -> Launch:
    """Time an edit of the config, after the edit `first`. SERVER stands for the server's command."""

    async def launch(stage: Stage) -> float:
        command = [*TRUNKLINE, "--config", trunkline_config(stage)]
        if first:
            _time(stage, [*command, *first.split()])
        words = shlex.split(arguments.replace("SERVER", shlex.join(stage.server_command)))
        elapsed = _time(stage, [*command, *words])
        config = (stage.home / "config.json").read_text()
        if shows not in config or (hides and hides in config):
            raise Failure(f"the config became {config[:200]}")
        return elapsed

    return launch


def _beside_a_gateway(arguments: str, expected: str) -> Launch:
    async def launch(stage: Stage) -> float:
        await start(OURS, stage)
        return _time(stage, [*TRUNKLINE, *arguments.split()], expected)

    return launch


async def _logs(stage: Stage) -> float:
    running = await start(OURS, stage)
    await run_calls(await Calls()(running.clients[0], False), 1, 100)
    running.processes[0].popen.terminate()
    running.processes[0].popen.wait()
    return _time(stage, [*TRUNKLINE, "logs"], "echo")


async def _approve(stage: Stage) -> float:
    for tools in ("5", "6"):
        stage.server_command[-1] = tools
        command = [*TRUNKLINE, "--config", trunkline_config(stage)]
        _time(stage, [*command, "list"])
    return _time(stage, [*command, "approve", "--yes"], "Approved 1 change")


def _last_of(prepare: Callable[[Stage], list[str]], *steps: tuple[str, str]) -> Launch:
    """Run commands, each with what it must print, and time the last. `prepare` gives their options."""

    async def launch(stage: Stage) -> float:
        command = [*TRUNKLINE, *prepare(stage)]
        return [_time(stage, [*command, *words.split()], expected, "a value") for words, expected in steps][
            -1
        ]

    return launch


def _with_a_login(stage: Stage) -> list[str]:
    stage.variables["BROWSER"] = BROWSER
    server = stage.enter_context(OAuthServer())
    return ["--config", stage.write("config.json", {"mcpServers": {"s0": {"url": server.url}}})]


def _with_a_keychain(stage: Stage) -> list[str]:
    start_keychain(stage)
    return []


def _command(name: str, launch: Launch, setup: Setup = Setup()) -> Timed:  # noqa: B008
    return Timed(f"command-{name.replace(' ', '-')}", f"`{name}`", {OURS.name: launch}, setup)


_LOG_IN = "login s0", "Logged in"
_SET_SECRET = "secret set token", "Saved"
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
        "start-default",
        "Launch to a list, the default config",
        {OURS.name: _without_a_config(TRUNKLINE), RELEASED.name: _without_a_config(PROGRAM)},
        _STDIO,
    ),
    _start_up("start-sandbox", "Launch to a list, stdio, in the sandbox", replace(_STDIO, sandbox=True)),
    _start_up(
        "start-singleton", "Launch to a list, a `singleton`'s first window", replace(_STDIO, singleton=True)
    ),
    _start_up(
        "start-window", "Launch to a list, its second window", replace(_STDIO, singleton=True, clients=2)
    ),
    _start_up(
        "start-openapi",
        "Launch to a list, 500 OpenAPI operations",
        replace(_STDIO, back="json", tools=500, openapi=True),
    ),
    _start_up("start-python", "Launch to a list, Python API", Setup("python")),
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
    _command("check", _ours("check", "s0")),
    _command("install", _install),
    _command("uninstall", _uninstall),
    _command("add", _edits("add s1 -- SERVER", '"s1"')),
    _command("remove", _edits("remove s0", '"s1"', '"s0"'), Setup(servers=2)),
    _command("disable", _edits("disable s0", '"disabled": true')),
    _command("enable", _edits("enable s0", '"s0"', '"disabled": true', first="disable s0")),
    _command("secret set", _last_of(_with_a_keychain, _SET_SECRET)),
    _command("secret list", _last_of(_with_a_keychain, _SET_SECRET, ("secret list", "token"))),
    _command("secret remove", _last_of(_with_a_keychain, _SET_SECRET, ("secret remove token", "Removed"))),
    _command("status", _beside_a_gateway("status", "s0")),
    _command("logs", _logs),
    _command("ui", _beside_a_gateway("ui --no-browser", "http://127.0.0.1:"), _STDIO),
    _command("approve", _approve, Setup(guards=("pin",))),
    _command("login", _last_of(_with_a_login, _LOG_IN)),
    _command("logout", _last_of(_with_a_login, _LOG_IN, ("logout s0", "has revoked"))),
    _command("key add", _ours("key add bob --role dev", "tlk_"), _KEYS),
    _command("key list", _ours("key list", "ada"), _KEYS),
    _command("key revoke", _ours("key revoke ada"), _KEYS),
    _command("cache clear", _clear_cache, Setup(cache="memory")),
    Timed("command-backend", "`backend hello`, launch to a list", {OURS.name: _serves(_BACKEND, 4)}, _STDIO),
]


async def measure(row: Timed, effort: Effort) -> Result:
    result = Result(row.name, row.title)
    takes_part = {OURS.name: True, PLAIN.name: True, IMPORT_SDK: True, RELEASED.name: effort.release}
    launched: dict[str, list[Figures]] = {
        name: [] for name in row.launches if takes_part.get(name, effort.peers)
    }
    # The median leaves out a first launch that found the disk cache cold.
    for _ in range(effort.rounds):
        for name in list(launched):
            try:
                with Stage(row.setup.plain() if name == PLAIN.name else row.setup) as stage:
                    found = await row.launches[name](stage)
                launched[name].append(found if isinstance(found, Figures) else Figures(found))
            except FAILURES as error:
                result.fail(name, error)
                del launched[name]
    result.figures = {
        name: sorted(each, key=lambda found: found.median)[len(each) // 2] for name, each in launched.items()
    }
    return result
