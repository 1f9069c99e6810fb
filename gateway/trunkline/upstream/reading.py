"""Parses what a server sends, in its order, and without holding up others when there is much of it."""

import asyncio
from collections import deque
from collections.abc import Callable, Generator
from typing import Generic, TypeVar

from trunkline.core.quotas import Account, Claim
from trunkline.protocol import envelope
from trunkline.protocol.counting import FEW_BYTES, Bytes, TooManyValues
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.framing import FrameBuffer, Oversize
from trunkline.util.turns import Turns

Origin = TypeVar("Origin")

# A batch of more messages than this is taken in steps.
_FEW_MEMBERS = 64


class FrameReader(Generic[Origin]):
    """Reads a small frame at once. A large one is read in steps, and later frames wait behind it."""

    def __init__(
        self,
        account: Account,
        turns: Turns,
        limit: Callable[[], int],
        take: Callable[[Message, Origin | None], None],
        reject: Callable[[Unreadable, Bytes, Origin | None], None],
    ) -> None:
        # Runs for as long as frames wait.
        self.backlog: asyncio.Task[None] | None = None
        self._account = account
        self._turns = turns
        self._limit = limit
        self._take = take
        self._reject = reject
        self._waiting: deque[tuple[FrameBuffer | Oversize, Origin | None]] = deque()

    def receive(self, frame: Bytes | Oversize, origin: Origin | None = None) -> None:
        """`origin` is the request on whose stream the frame came."""
        if self.backlog is None and type(frame) is bytes and len(frame) <= FEW_BYTES:
            try:
                # A wrong byte inside a server's text should cost that character, not the call.
                message = envelope.parse(frame, mend=True)
            except Unreadable as problem:
                self._reject(problem, frame, origin)
                return
            if isinstance(message, Message):
                self._take(message, origin)
                return
            if len(message) <= _FEW_MEMBERS:
                for _ in self._read_members(message, origin):
                    pass
                return
        if isinstance(frame, Oversize):
            if self.backlog is None:
                self._reject(
                    envelope.oversize(frame.edges, self._limit(), frame.refusal), frame.edges, origin
                )
            else:
                self._waiting.append((frame, origin))
            return
        kept = FrameBuffer(self._account)
        kept.add(frame, len(frame))
        self._waiting.append((kept, origin))
        if self.backlog is None:
            self.backlog = asyncio.create_task(self._catch_up())

    async def _catch_up(self) -> None:
        try:
            while self._waiting:
                kept, origin = self._waiting.popleft()
                size = 0 if isinstance(kept, Oversize) else kept.size
                await self._turns.run(self._read(kept, origin), size)
        finally:
            self.backlog = None

    def _read(self, kept: FrameBuffer | Oversize, origin: Origin | None) -> Generator[None, None, None]:
        frame = kept if isinstance(kept, Oversize) else kept.take()
        if isinstance(frame, Oversize):
            self._reject(envelope.oversize(frame.edges, self._limit(), frame.refusal), frame.edges, origin)
            return
        # It cannot be given up half read, but it is let go in a moment anyway.
        claim = Claim()
        self._account.hold(claim, len(frame))
        try:
            message = yield from envelope.parse_in_steps(frame, mend=True)
            if isinstance(message, Message):
                self._take(message, origin)
            else:
                yield from self._read_members(message, origin)
        except Unreadable as problem:
            self._reject(problem, frame, origin)
        except TooManyValues as problem:
            self._reject(Unreadable(problem.code, str(problem)), frame, origin)
        finally:
            self._account.release(claim)

    def _read_members(self, members: list[bytes], origin: Origin | None) -> Generator[None, None, None]:
        for member in members:
            try:
                self._take(envelope.single((yield from envelope.parse_in_steps(member))), origin)
            except Unreadable as problem:
                self._reject(problem, member, origin)
            yield
