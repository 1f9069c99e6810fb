"""Notifications and answers on their way to a remote server, each in a request of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from trunkline.protocol.errors import NotDelivered, ServerFailure
from trunkline.util import clock
from trunkline.util.tasks import BackgroundTasks

# A server decides how many answers it is owed, and each one under way takes a descriptor.
_AT_ONCE = 32
_BACKLOG = 32 * 2**20
# What a waiting task costs, besides its frame.
_OVERHEAD = 4096
_TIMEOUT = 30


class Outbox(BackgroundTasks):
    def __init__(self, post: Callable[[bytes], Awaitable[None]]) -> None:
        super().__init__()
        self._post = post
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._size = 0

    def send(self, frame: bytes) -> None:
        if self._size > _BACKLOG:
            raise NotDelivered("it is not taking its messages")
        self._size += len(frame) + _OVERHEAD
        self.start(self._deliver(frame))

    async def _deliver(self, frame: bytes) -> None:
        try:
            with suppress(ServerFailure, TimeoutError):
                async with clock.timeout(_TIMEOUT), self._turns:
                    await self._post(frame)
        finally:
            self._size -= len(frame) + _OVERHEAD
