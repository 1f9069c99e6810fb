"""Measures how long the event loop of the test's own process is held at a time."""

import asyncio
import gc
import time
from contextlib import asynccontextmanager


@asynccontextmanager
async def loop_turns(cpu_time=time.thread_time):
    """Yield a list that gains the CPU seconds between each two turns that a bystander gets.

    The garbage collector is off meanwhile: a collection would walk all that earlier tests have left here.
    """
    turns, began = [], cpu_time()

    def note():
        nonlocal began
        before, began = began, cpu_time()
        turns.append(began - before)

    async def stand_by():
        while True:
            await asyncio.sleep(0.001)
            note()

    bystander = asyncio.create_task(stand_by())
    gc.disable()
    try:
        yield turns
        note()
    finally:
        gc.enable()
        bystander.cancel()
