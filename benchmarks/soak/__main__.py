"""`python -m benchmarks.soak`: checked calls under random faults, then abandoned sessions. Linux only."""

import argparse
import asyncio
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import uvloop

from benchmarks.load.client import Client
from benchmarks.load.transports import Failure, Stdio, StreamableHttp
from tests.support.clients import Failure as Refusal

from . import conversations, shortages
from .callers import COUNTED, Load, abandon_session, call, connect
from .faults import Faults
from .meters import Meter
from .people import People
from .stage import HEALTHY, VICTIMS, Stage, until

_CALLERS = 32
# Memory is still warming up in a shorter run, so its level is shown but not judged.
_JUDGED_CALLS, _JUDGED_SESSIONS = 200_000, 25_000


async def _watch(meters: list[Meter], progress: Callable[[], float]) -> None:
    while True:
        for meter in meters:
            meter.sample(progress())
        await asyncio.sleep(0.02)


def _report(meters: list[Meter], judged: bool) -> None:
    for meter in meters:
        print(meter, flush=True)
        if judged and not meter.is_level:
            raise Failure("memory or open files are still growing")


async def make_calls(stage: Stage, calls: int, chance: random.Random) -> None:
    clients = [("stdio", await connect(Stdio(stage.gateways["stdio"].popen), "legacy"))]
    clients += [("http", await connect(StreamableHttp(stage.url), era)) for era in ("legacy", "modern") * 2]
    people = People(stage)
    await people.join()
    for credential, era in ((stage.key, "legacy"), (await people.join(), "modern")):
        clients.append(("team", await connect(StreamableHttp(stage.team_url, credential), era)))
    one_of_each = dict(clients)
    for _, client in clients:
        await client.names("tools")
    await conversations.teach_that_it_asks(stage)
    load, faults, began = Load(calls, chance), Faults(stage, chance), time.monotonic()
    meters = [Meter(f"{front} gateway", gateway.popen.pid) for front, gateway in stage.gateways.items()]
    await call(one_of_each["stdio"], "single")
    meters.append(Meter("singleton's holder", stage.holder()))
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(_watch(meters, lambda: load.done / calls))
        tasks.create_task(faults.run(people, one_of_each))
        await asyncio.wait([tasks.create_task(load.work(*each)) for each in clients for _ in range(_CALLERS)])
        faults.over.set()
        watching.cancel()
    print(f"{load.done:,} checked calls in {time.monotonic() - began:.0f} s")
    print("faults:", ", ".join(f"{count:,} {name}" for name, count in faults.counts.items()))
    for server in HEALTHY + VICTIMS:
        print(f"  {server}: {load.answered[server]:,} answered, {load.failed[server]:,} failed")
    for front, client in one_of_each.items():
        await load.check_counts(front, client)
    # Each front's count took one more call.
    made = Counter({server: load.made["stdio", server] + load.made["http", server] + 2 for server in COUNTED})
    await asyncio.to_thread(shortages.check_audit, stage, made)
    print("the audit file has a whole line for each counted call")
    await shortages.run_out_of_descriptors(stage)
    print("the gateway ran out of descriptors and recovered")
    await asyncio.gather(*(_await_recovery(client) for client in one_of_each.values()))
    _report(meters, calls >= _JUDGED_CALLS)


async def _await_recovery(client: Client) -> None:
    deadline = time.monotonic() + 90
    while None in [await call(client, server) for server in VICTIMS]:
        if time.monotonic() > deadline:
            raise Failure("a server did not recover")
        await asyncio.sleep(0.1)


async def abandon_sessions(stage: Stage, count: int) -> None:
    async def set_idle(seconds: int) -> None:
        applied = stage.log().count("Applied the new config")
        stage.limits["sessionIdle"] = seconds
        stage.save()
        await asyncio.to_thread(
            until, lambda: stage.log().count("Applied the new config") >= applied + 3, "the config applies"
        )

    async def work() -> None:
        for number in numbers:
            await abandon_session(stage.url, "legacy" if number % 200 else "private")
            meter.sample(number / count)

    # With the default of an hour, the table fills and its oldest sessions have to give way.
    await set_idle(3600)
    meter, numbers = Meter("http gateway", stage.gateways["http"].popen.pid), iter(range(count))
    await asyncio.gather(*(work() for _ in range(_CALLERS)))
    print(f"{count:,} abandoned sessions; {len(stage.children('http', 'private'))} instances still run")
    _report([meter], count >= _JUDGED_SESSIONS)
    await set_idle(1)
    # Modern clients have no session, and share one instance.
    await asyncio.to_thread(until, lambda: len(stage.children("http", "private")) <= 1, "instances expire")
    print("their instances ended when they expired")


async def soak(stage: Stage, args: argparse.Namespace) -> None:
    await make_calls(stage, args.calls, random.Random(args.seed))
    await abandon_sessions(stage, args.sessions)
    if (place := (log := stage.log()).find("Traceback")) >= 0:
        print(log[max(0, place - 1000) : place + 5000], file=sys.stderr)
        raise Failure("a gateway logged an internal error")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--sessions", type=int, default=30_000)
    parser.add_argument("--seed", type=int, default=1)
    args, problems = parser.parse_args(), []
    if args.calls < 5000 or args.sessions < 5:
        parser.error("the meters need at least 5,000 calls and 5 sessions")
    with tempfile.TemporaryDirectory() as home:
        stage = Stage(Path(home))
        try:
            stage.start()
            uvloop.run(soak(stage, args))
        except* (Failure, Refusal, TimeoutError) as group:
            problems += group.exceptions
            print(stage.log()[-6000:], file=sys.stderr)
        finally:
            left = stage.stop()
    print(f"{left} processes left")
    print(
        *(f"FAILED: {problem!r}" for problem in problems),
        "FAILED" if problems or left else "passed",
        sep="\n",
    )
    return int(bool(problems or left))


sys.exit(main())
