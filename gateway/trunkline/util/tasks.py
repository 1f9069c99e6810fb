"""Tasks that belong to an object and end with it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import anyio

from trunkline.util import clock

logger = logging.getLogger("trunkline")

T = TypeVar("T")


class BackgroundTasks:
    """The tasks of one owner.

    Unlike a task group, one task's failure is logged and leaves the others running.
    """

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            logger.error("Internal error; please report it", exc_info=task.exception())

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def join(self, timeout: float | None = None) -> None:
        await wait_for_all(self._tasks, timeout)

    async def close(self) -> None:
        self.cancel()
        await self.join()


async def first_of(*waits: Awaitable[Any]) -> None:
    """Wait for whichever ends first, cancel the others, and raise its error if it has one."""
    futures = [asyncio.ensure_future(each) for each in waits]
    try:
        done, _ = await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for future in futures:
            future.cancel()
    await wait_for_all(futures)
    for future in done:
        future.result()


@asynccontextmanager
async def alongside(work: Callable[..., Awaitable[object]], *arguments: object) -> AsyncIterator[None]:
    """Run work in a task group for as long as the block lasts. Its error ends the block."""
    # A task that ends cancelled leaves a cycle in anyio, which would hold all that its frames held.
    scope = anyio.CancelScope(shield=True)

    async def run() -> None:
        with scope:
            await work(*arguments)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        try:
            yield
        finally:
            scope.cancel()


async def cancel_once(work: Coroutine[Any, Any, T]) -> T:
    """Run work whose cleanup awaits. An anyio scope would cancel each of those awaits again."""
    task = asyncio.ensure_future(work)
    try:
        await wait_for_all([task])
        return task.result()
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await wait_for_all([task])
            if not task.cancelled():
                task.exception()
        # An error's traceback holds this frame, and the task holds the error.
        del task


async def wait_for_all(futures: Iterable[asyncio.Future[Any]], timeout: float | None = None) -> None:
    """Wait without touching the futures: they are neither cancelled nor asked for their results."""
    if unfinished := [future for future in futures if not future.done()]:
        with suppress(TimeoutError):
            async with clock.timeout(timeout):
                await asyncio.wait(unfinished)


async def wait_for_any(futures: Iterable[asyncio.Future[Any]], timeout: float | None) -> None:
    """The same, until one of them is done."""
    with suppress(TimeoutError):
        async with clock.timeout(timeout):
            await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
