"""Measures rows of calls: all contenders are started, warmed up, and then take turns."""

import asyncio
import itertools
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack
from dataclasses import replace
from statistics import median
from time import perf_counter

from msgspec import json

from benchmarks.gateways.contenders import PLAIN, Contender
from benchmarks.gateways.process import ROOT
from benchmarks.gateways.running import Running, connect, start
from benchmarks.gateways.stage import Stage
from benchmarks.load.rounds import Step, run_round
from benchmarks.load.transports import Failure, StreamableHttp

from .figures import FAILURES, Effort, Figures, Result
from .paths import Row


class Runner:
    """One contender on one row."""

    def __init__(self, row: Row, running: Running, steps: list[Step]) -> None:
        self._row = row
        self._running = running
        turns = itertools.cycle(steps)
        self._step = steps[0] if len(steps) == 1 else lambda: next(turns)()
        self._calls = 0
        self._latencies: list[float] = []
        self._rates: list[float] = []
        self._costs: list[float] = []

    async def run(self, seconds: float, counts: bool = True) -> None:
        running = self._running
        for client in running.clients:
            await client.transport.prepare(-(-self._row.callers // len(running.clients)))
        before = running.cpu()
        started = perf_counter()
        latencies = await self._round(seconds)
        elapsed = perf_counter() - started
        self._calls += len(latencies)
        if running.stage.collector:
            # The export of the last spans is part of what the calls cost.
            running.stage.collector.expect(self._calls)
        used = sum(now - before.get(pid, 0) for pid, now in running.cpu().items())
        running.processes[0].check_loopback()
        if counts:
            self._latencies += latencies
            self._rates.append(len(latencies) / elapsed)
            self._costs.append(used / len(latencies))

    async def _round(self, seconds: float) -> list[float]:
        row = self._row
        if self._running.stage.setup.front == "python":
            asked = self._running.clients[0].request("round", {"callers": row.callers, "seconds": seconds})
            return json.decode(await asyncio.wait_for(asked, 60))
        return await run_round(self._step, row.callers, seconds, row.lockstep)

    def figures(self) -> Figures:
        latencies = sorted(self._latencies)
        return Figures(
            median=median(latencies),
            rate=median(self._rates),
            p99=latencies[len(latencies) * 99 // 100],
            slowest=latencies[-1],
            cpu=median(self._costs),
            memory=self._running.megabytes("VmRSS"),
            peak=self._running.megabytes("VmHWM"),
            start_up=self._running.start_up,
        )


async def measure(rows: list[Row], contenders: list[Contender], effort: Effort) -> AsyncIterator[Result]:
    """Measure rows that have the same set-up, on the same processes."""
    setup = rows[0].setup
    with ExitStack() as stages:
        started: dict[Contender, Running] = {}
        unstarted = Result("", "")
        for contender in contenders:
            if contender.has(setup):
                try:
                    stage = stages.enter_context(Stage(contender.adapt(setup)))
                    started[contender] = await start(contender, stage)
                except FAILURES as error:
                    unstarted.fail(contender.name, error)
        for row in rows:
            result = Result(row.name, row.title, row.callers, failures=dict(unstarted.failures))
            # Processes that have run a row need only get used to the next.
            await _take_turns(row, started, effort if row is rows[0] else _already_warm(effort), result)
            yield result


def _already_warm(effort: Effort) -> Effort:
    return replace(effort, warmth=effort.warmth / 3)


async def _take_turns(row: Row, started: dict[Contender, Running], effort: Effort, result: Result) -> None:
    runners: dict[str, Runner] = {}
    neighbours = []
    for contender, running in started.items():
        if contender is PLAIN and not row.can_be_off:
            continue
        try:
            async with asyncio.timeout(60):
                await _open_sessions(running, row.sessions)
                if row.neighbour:
                    neighbours.append(_start_neighbour(running, row.neighbour))
                steps = []
                for client in running.clients:
                    await client.transport.prepare(1)
                    steps.append(await row.workload(client, bool(running.stage.setup.cache)))
            runner = Runner(row, running, steps)
            await runner.run(contender.warm_up * effort.warmth, counts=False)
            runners[contender.name] = runner
        except FAILURES as error:
            result.fail(contender.name, error)
    for _ in range(effort.rounds):
        for name, runner in list(runners.items()):
            try:
                await runner.run(effort.seconds * row.length)
                if any(neighbour.poll() is not None for neighbour in neighbours):
                    raise Failure("the large calls failed")
            except FAILURES as error:
                result.fail(name, error)
                del runners[name]
    result.figures = {name: runner.figures() for name, runner in runners.items()}


async def _open_sessions(running: Running, count: int) -> None:
    for _ in range(count):
        transport = StreamableHttp(running.url)
        await connect(running.stage, transport)
        await transport.listen(lambda _: None)


def _start_neighbour(running: Running, size: int) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "benchmarks.load.neighbour", running.url, str(size)]
    neighbour = running.stage.enter_context(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE))
    running.stage.callback(neighbour.kill)
    neighbour.stdout.readline()
    return neighbour
