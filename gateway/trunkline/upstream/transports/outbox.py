"""Notifications and answers on their way to a remote server, each in a request of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from trunkline.core.quotas import Account, Claim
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
    """Posts notifications and answers, a bounded number at a time."""

    def __init__(self, post: Callable[[bytes], Awaitable[None]], account: Account) -> None:
        super().__init__()
        self._account = account
        self._post = post
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._size = 0

    def send(self, frame: bytes) -> None:
        if self._size > _BACKLOG:
            raise NotDelivered("it is not taking its messages")
        self._size += len(frame) + _OVERHEAD
        task = self.start(self._deliver(frame))
        self._account.hold(claim := Claim(task.cancel), len(frame))
        task.add_done_callback(partial(self._forget, claim, len(frame) + _OVERHEAD))

    def _forget(self, claim: Claim, size: int, _: object) -> None:
        self._account.release(claim)
        self._size -= size

    async def _deliver(self, frame: bytes) -> None:
        with suppress(ServerFailure, TimeoutError):
            async with clock.timeout(_TIMEOUT), self._turns:
                await self._post(frame)
