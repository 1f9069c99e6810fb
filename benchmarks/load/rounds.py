"""Runs a step from many callers. Each function returns the latency of every call."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from time import perf_counter

Step = Callable[[], Awaitable[None]]
# Seconds that a round may take before it counts as a failure.
PATIENCE = 30


async def run_calls(step: Step, callers: int, calls: int) -> list[float]:
    numbers = itertools.count(callers)
    return await _run(step, callers, lambda: next(numbers) < calls)


async def run_round(step: Step, callers: int, seconds: float, lockstep: bool = False) -> list[float]:
    """In `lockstep`, no caller goes on until all have their reply."""
    end = perf_counter() + seconds
    latencies = await _run(step, callers, lambda: not lockstep and perf_counter() < end)
    while perf_counter() < end:
        latencies += await run_calls(step, callers, callers)
    return latencies


async def _run(step: Step, callers: int, again: Callable[[], bool]) -> list[float]:
    latencies: list[float] = []

    async def caller() -> None:
        while True:
            start = perf_counter()
            await step()
            latencies.append(perf_counter() - start)
            if not again():
                return

    tasks = [asyncio.create_task(caller()) for _ in range(callers)]
    try:
        await asyncio.wait_for(asyncio.gather(*tasks), PATIENCE)
    finally:
        for task in tasks:
            task.cancel()
    return latencies
