"""Measures code mode over published servers: `python -m benchmarks.search.code_mode`.

Each task is done with plain calls and with one program, and both must give the right answer. Bytes are those
of the results' text, which is what a model reads. Code mode also pays for its program and for one search.
"""

import asyncio
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.search.servers import PATH, SERVERS, install
from tests.support.clients import connect, text_of
from tests.support.gateway import Gateways

ROUNDS = 200


def make_project(folder):
    """Write 2,000 orders, 30 days of logs and 300 commits."""
    orders = [
        {"id": n, "customer": f"customer-{n % 97}", "total": n * 37 % 1000, "state": "sent"}
        for n in range(2000)
    ]
    (folder / "orders.json").write_text(json.dumps(orders))
    for day in range(30):
        lines = (f"{n:05} {'ERROR' if (n + day) % 50 == 0 else 'INFO'} request served\n" for n in range(200))
        (folder / f"day-{day}.log").write_text("".join(lines))
    commits = "".join(
        f"commit refs/heads/main\ncommitter Dev{n % 7} <dev@example.com> {1_700_000_000 + n} +0000\n"
        f"data <<END\nChange number {n}\nEND\n"
        for n in range(300)
    )
    subprocess.run(["git", "init", "-q", "-b", "main", folder], check=True)
    subprocess.run(["git", "-C", folder, "fast-import", "--quiet"], input=commits.encode(), check=True)


def tasks(folder):
    """Yield each task's title, its plain calls, its program, and the answer."""
    read, orders = "filesystem__read_text_file", {"path": str(folder / "orders.json")}
    yield (
        "One order's total, of 2,000 in a file",
        [(read, orders)],
        f"import json\nfile = await call_tool({read!r}, {orders!r})\n"
        "[o['total'] for o in json.loads(file['content']) if o['id'] == 1234][0]",
        "658",
    )
    log = {"repo_path": str(folder), "max_count": 300}
    yield (
        "One author's commits, of 300",
        [("git__git_log", log)],
        f"str(await call_tool('git__git_log', {log!r})).count('Dev3')",
        "43",
    )
    logs = str(folder / "day-{}.log")
    yield (
        "The errors in 30 log files",
        [(read, {"path": logs.format(day)}) for day in range(30)],
        f"import asyncio\ncalls = [call_tool({read!r}, {{'path': {logs!r}.format(d)}}) for d in range(30)]\n"
        "sum(file['content'].count('ERROR') for file in await asyncio.gather(*calls))",
        "120",
    )


async def read_bytes(client, name, arguments):
    result = await client.call(name, arguments)
    assert not result.get("isError"), result
    return text_of(result).encode()


async def measure(client, folder):
    print("| Task | Plain calls | Code mode | Share |\n|---|---|---|---|")
    for title, calls, code, answer in tasks(folder):
        plain = sum([len(await read_bytes(client, *call)) for call in calls])
        found = await read_bytes(client, "search_tools", {"query": calls[0][0]})
        output = await read_bytes(client, "run_code", {"code": code})
        assert output.decode() == answer, output
        coded = len(found) + len(code.encode()) + len(output)
        print(f"| {title} | {plain:,} | {coded:,} | {coded / plain:.1%} |")

    plain_call = "filesystem__list_allowed_directories", {}
    program = "run_code", {"code": f"await call_tool({plain_call[0]!r})"}
    times = {plain_call[0]: [], program[0]: []}
    for name, arguments in ROUNDS * [plain_call, program]:
        began = perf_counter()
        await read_bytes(client, name, arguments)
        times[name].append(1000 * (perf_counter() - began))
    alone, inside = map(median, times.values())
    print(
        f"\nA call takes {alone:.1f} ms, and {inside:.1f} ms in a warm program: {inside - alone:.1f} ms more."
    )


async def main(home):
    (folder := home / "project").mkdir()
    make_project(folder)
    servers = {"filesystem": SERVERS["filesystem"] | {"args": [str(folder)]}, "git": SERVERS["git"]}
    with Gateways(home) as gateways:
        env = {"PATH": PATH, "HOME": str(home), "TRUNKLINE_HOME": str(home)}
        async with connect(gateways.stdio({"discovery": "code", "mcpServers": servers}, env=env)) as client:
            await measure(client, folder)


install()
with tempfile.TemporaryDirectory() as scratch:
    asyncio.run(main(Path(scratch).resolve()))
