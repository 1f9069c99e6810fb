"""The paths that calls take, and the dimensions that grow."""

from dataclasses import dataclass

from benchmarks.gateways.accounts import sign_in
from benchmarks.gateways.config import EVERY_GUARD
from benchmarks.gateways.setup import Setup
from benchmarks.load import workloads
from benchmarks.load.client import Client
from benchmarks.load.rounds import Step
from benchmarks.load.workloads import Calls, Lists, Programs, Workload

MB = 1_000_000
SMALL = Calls()


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    setup: Setup
    workload: Workload = SMALL
    callers: int = 32
    lockstep: bool = False
    # Sessions that are open beside the caller's, each with its stream.
    sessions: int = 0
    # The size of the results that another client fetches meanwhile from a second server.
    neighbour: int = 0
    # How many times the usual length its rounds are.
    length: int = 1
    # False if the workload has no meaning without the feature.
    can_be_off: bool = True


async def _sign_ins(client: Client, _: bool) -> Step:
    async def step() -> None:
        await sign_in(client.transport.origin)

    return step


def _route(setup: Setup) -> Row:
    front = {"http": "HTTP", "stdio": "stdio"}[setup.front]
    back = {"stdio": "stdio", "json": "HTTP", "stream": "HTTP, streamed"}[setup.back]
    name = f"{setup.front}-{setup.client_era}-{setup.back}-{setup.server_era}"
    return Row(name, f"{setup.client_era} {front} → {setup.server_era} {back}", setup)


USUAL = Setup()
_GUARDED = Setup(guards=EVERY_GUARD)
_SIGNED_IN = Setup(auth="sign-in")
_EACH_GUARD = {
    "redact": "`redact`",
    "pin": "`pin`",
    "arguments": "`arguments`",
    "rate": "`rate`",
    "queue": "`maxConcurrent`, with half of the callers waiting",
}
# Each front and each kind of server in both eras, and a translation each way.
_ROUTES = [
    Setup("http", "legacy", "stdio", "modern"),
    Setup("http", "legacy", "json", "legacy"),
    Setup("http", "legacy", "stream", "legacy"),
    Setup("http", "modern", "stdio", "legacy"),
    Setup("http", "modern", "stdio", "modern"),
    Setup("http", "modern", "json", "modern"),
    Setup("http", "modern", "stream", "modern"),
    Setup("stdio", "legacy", "stdio", "legacy"),
    Setup("stdio", "legacy", "json", "legacy"),
    Setup("stdio", "modern", "stdio", "modern"),
]

# Neighbouring rows with the same set-up share their processes, so the large payloads come last.
PATHS = [
    Row("small", "Small call", USUAL, length=4),
    Row("latency", "Small call, one caller", USUAL, callers=1, length=2),
    Row("resource", "Resource read", USUAL, workloads.reads),
    Row("prompt", "Prompt", USUAL, workloads.prompts),
    Row("arguments-90k", "90 kB of arguments", USUAL, Calls(padding=90_000), 2),
    Row("text-1m", "1 MB result, text", USUAL, Calls(prose=MB), 2),
    Row("result-1m", "1 MB result, structured", USUAL, Calls(records=MB), 2),
    Row("arguments-1m", "1 MB of arguments", USUAL, Calls(padding=MB), 2),
    Row("list", "List of 500 tools", Setup(tools=500), Lists(500), 2),
    Row("search", "Search in 500 tools", Setup(tools=500, search=True), workloads.searches, 2),
    Row("program", "One call from a program, 1 caller", Setup(code=True), Programs(), 1),
    Row("progress", "Streamed reply with progress", Setup(progress=True), Calls(progress=True)),
    Row("memory-hit", "Cache hit, memory", Setup(cache="memory"), Calls(repeats=128)),
    Row("memory-hit-1m", "Cache hit, memory, 1 MB", Setup(cache="memory"), Calls(records=MB, repeats=4), 2),
    Row("redis-hit", "Cache hit, Redis", Setup(cache="redis"), Calls(repeats=128)),
    Row("redis-hit-1m", "Cache hit, Redis, 1 MB", Setup(cache="redis"), Calls(records=MB, repeats=4), 2),
    Row("keys", "Keys, roles, rates and audit", Setup(auth="keys")),
    Row("jwt", "JWTs, roles, rates and audit", Setup(auth="jwt")),
    Row("signed-in", "Signed in", _SIGNED_IN),
    Row("sign-in", "A whole sign-in, from registration to token", _SIGNED_IN, _sign_ins, 1, can_be_off=False),
    Row("account", "Signed in, with a connected account", Setup(back="json", auth="account")),
    *(Row(f"guard-{name}", title, Setup(guards=(name,))) for name, title in _EACH_GUARD.items()),
    Row("guard-confirm", "`confirm`, accepted at once", Setup(guards=("confirm",)), workloads.confirmations),
    Row("guards", "Small call, every guard on", _GUARDED, length=2),
    Row("guards-text-1m", "1 MB of text, every guard on", _GUARDED, Calls(prose=MB), 2),
    Row("guards-1m", "1 MB structured, every guard on", _GUARDED, Calls(records=MB), 2),
    Row("singleton", "`singleton`, stdio → stdio", Setup("stdio", singleton=True)),
    Row("openapi", "OpenAPI operation", Setup(back="json", openapi=True), workloads.operations),
    Row("spans", "Spans, all exported", Setup(spans=True)),
    Row("plugin", "A plug-in that reads the arguments", Setup(plugin=True)),
    Row("python-call", "Python API → stdio", Setup("python")),
    Row("python-function", "Python API → a function", Setup("python", function=True)),
    Row("ping", "Ping, which no server sees", Setup(front_only=True), workloads.pings),
    *map(_route, _ROUTES),
    Row("tls", "legacy stdio → legacy HTTPS", Setup("stdio", back="json", tls=True)),
]


def _dimensions(factor: int) -> list[Row]:
    servers, tools, sessions, calls, megabytes = (n * factor for n in (20, 1000, 500, 100, 5))
    operations, users, windows, rules, steps = (n * factor for n in (500, 10, 2, 20, 20))
    size = megabytes * MB
    return [
        Row(f"scale-servers-{factor}x", f"{servers} servers, called in turn", Setup(servers=servers)),
        Row(f"scale-tools-{factor}x", f"{tools:,} tools, small call", Setup(tools=tools)),
        Row(f"scale-list-{factor}x", f"{tools:,} tools, list", Setup(tools=tools), Lists(tools), 1),
        Row(f"scale-sessions-{factor}x", f"{sessions:,} open sessions", USUAL, sessions=sessions),
        Row(f"scale-flight-{factor}x", f"{calls:,} calls in flight", USUAL, Calls(gather=calls), calls, True),
        Row(f"scale-result-{factor}x", f"{megabytes} MB result", USUAL, Calls(records=size), 1, length=2),
        Row(
            f"scale-neighbour-{factor}x",
            f"Small call beside {megabytes} MB results",
            Setup(servers=2),
            Calls(server=0),
            callers=1,
            neighbour=size,
            length=3,
        ),
        Row(
            f"scale-operations-{factor}x",
            f"{operations:,} OpenAPI operations",
            Setup(back="json", tools=operations, openapi=True),
            workloads.operations,
        ),
        Row(
            f"scale-users-{factor}x",
            f"{users} users with connected accounts, in turn",
            Setup(back="json", auth="account", clients=users),
        ),
        Row(
            f"scale-windows-{factor}x",
            f"{windows} windows on one `singleton`, in turn",
            Setup("stdio", singleton=True, clients=windows),
        ),
        Row(
            f"scale-rules-{factor}x",
            f"{rules} each of denials, argument rules and patterns",
            Setup(auth="keys", rules=rules),
        ),
        Row(f"scale-program-{factor}x", f"Programs of {steps} calls", Setup(code=True), Programs(steps), 1),
    ]


SCALE = [row for pair in zip(_dimensions(1), _dimensions(10), strict=True) for row in pair]
