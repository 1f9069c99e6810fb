"""Counts the calls that reach one server against its `rate`, together with all other gateways.

The count is a `RateLedger` in the lasting store. A gateway holds calls there before it sends them, so no
crash can lead to more than the rate. It enters a call as sent once the server surely has it: at its reply,
or a moment after it went out. So calls that wait for a slow start cannot pile up and arrive together.

One task does all the writing, and one write serves every call that waits. Under a large rate it takes up to
a thousandth at once, which spares most calls the store. What stays unused is given back.
"""

import asyncio
import math
import secrets
from collections.abc import Callable
from contextlib import suppress

import msgspec

from trunkline.access.rate_ledger import RateLedger
from trunkline.core.call import Call
from trunkline.core.store.database import StoreUnavailable
from trunkline.core.store.store import Store
from trunkline.protocol.errors import LimitReached, NotDelivered
from trunkline.util import clock
from trunkline.util.tasks import BackgroundTasks

_LARGEST_BLOCK = 1000
# The pause after a write that failed.
_RETRY = 1.0
# How long a hold lasts. It is renewed at half of that.
_LIFE = 10.0
# How long at most a gateway keeps spare calls after its last one.
_LINGERS = 5.0
_SHORTEST_TICK, _LONGEST_TICK = 0.02, 1.0
_OUTAGE = "the gateway cannot count against its `rate` just now; try again"

_ledgers = msgspec.msgpack.Decoder(RateLedger)


class ServerQuota:
    """This gateway's part of one server's rate."""

    def __init__(self, store: Store, key: str, server: str, period: float) -> None:
        self._store, self._key, self._server, self._period = store, key, server, period
        self._id = secrets.token_hex(8)
        self._tick = min(max(period / 50, _SHORTEST_TICK), _LONGEST_TICK)
        self._limit = 0
        # Each call that this gateway holds is spare, out or sent. One that is out has the time at which it
        # was first seen to have left, or infinity.
        self._spare = self._sent = 0
        self._out: dict[Call, float] = {}
        self._last_sent = 0.0
        # What this gateway last wrote, and the size and end of its hold there.
        self._stored: bytes | None = None
        self._held, self._held_until = 0, 0.0
        # When a spent rate has room again, and until when that is believed without a look.
        self._free_at = self._spent_until = 0.0
        self._waiting: dict[Call, asyncio.Future[None]] = {}
        self._tasks = BackgroundTasks()
        self._writer: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()
        self._is_closed = False

    def set_limit(self, limit: int) -> None:
        if limit != self._limit:
            self._limit, self._spare, self._spent_until = limit, 0, 0.0

    def try_take(self, call: Call) -> bool:
        """Count a call from those in hand, if there is one."""
        if self._spare and clock.wall() < self._held_until:
            self._spare -= 1
            self._out[call] = math.inf
            return True
        return False

    async def take(self, call: Call) -> None:
        """Raises `LimitReached`, or `NotDelivered` if the count cannot be had."""
        self.refuse_if_spent()
        answer = self._waiting[call] = asyncio.get_running_loop().create_future()
        self._wake.set()
        if self._writer is None or self._writer.done():
            self._writer = self._tasks.start(self._keep_ledger())
        try:
            await answer
        finally:
            self._waiting.pop(call, None)
            # An error's traceback holds this frame, and the future holds the error.
            del answer

    def refuse_if_spent(self) -> None:
        if not self._spare and clock.elapsed() < self._spent_until:
            raise self._refusal()

    def end(self, call: Call, *, is_answered: bool) -> None:
        """A call is over, whether or not it was counted. One that was never sent costs nothing."""
        if self._out.pop(call, None) is None:
            return
        if is_answered or call.record.sent:
            self._sent, self._last_sent = self._sent + 1, clock.wall()
        else:
            self._spare += 1

    async def close(self) -> None:
        self._is_closed = True
        self._wake.set()
        await self._tasks.join()

    async def _keep_ledger(self) -> None:
        while self._waiting or self._held:
            is_last, pause = self._is_closed, self._tick
            self._wake.clear()
            try:
                await self._settle()
            except StoreUnavailable:
                self._turn_away(lambda: NotDelivered(_OUTAGE))
                pause = _RETRY
            if is_last:
                self._turn_away(lambda: NotDelivered(_OUTAGE))
                return
            if self._waiting:
                continue
            with suppress(TimeoutError):
                async with clock.timeout(pause):
                    await self._wake.wait()

    async def _settle(self) -> None:
        """Enter what has been sent, renew the hold, and take calls for those who wait."""
        self._notice_arrivals()
        wanted = len(self._waiting)
        is_idle = clock.wall() - self._last_sent > min(self._period / 10, _LINGERS)
        if wanted or is_idle or self._is_closed:
            self._spare = 0
        # Calls go on during the write, which moves them from spare to out to sent and leaves their sum.
        sent, last_sent, kept = self._sent, self._last_sent, self._spare + len(self._out)
        if not (wanted or sent) and kept == self._held and self._held_until - clock.wall() > _LIFE / 2:
            return
        block = wanted and max(wanted, min(self._limit // 1000, _LARGEST_BLOCK))
        while True:
            ledger, now = _ledgers.decode(self._stored) if self._stored else RateLedger(), clock.wall()
            ledger.hold(self._id, kept, now + _LIFE)
            ledger.add(sent, last_sent)
            ledger.age(now, self._period)
            granted = max(0, min(block, self._limit - ledger.count()))
            ledger.hold(self._id, kept + granted, now + _LIFE)
            new = msgspec.msgpack.encode(ledger)
            # A power cut may lose the last counts, which is better than a call waiting for the disk.
            life = self._period + _LIFE
            if await self._store.compare_and_set(self._key, self._stored, new, life, flush=False):
                break
            self._stored = await self._store.get(self._key)
        self._stored, self._held, self._held_until = new, kept + granted, now + _LIFE
        self._sent -= sent
        self._spare += granted
        self._serve_waiting()
        self._spent_until = 0.0
        if granted < wanted:
            # A call that is still held will be entered within two ticks of being sent.
            self._free_at = (ledger.last_in_the_way(self._limit) or now + 2 * self._tick) + self._period
            self._spent_until = clock.elapsed() + min(self._free_at - clock.wall(), self._tick)
            self._turn_away(self._refusal)

    def _notice_arrivals(self) -> None:
        now = clock.wall()
        for call, left_at in list(self._out.items()):
            if left_at + self._tick / 2 <= now or self._is_closed:
                self.end(call, is_answered=False)
            elif call.record.sent:
                self._out[call] = min(left_at, now)

    def _serve_waiting(self) -> None:
        for call, answer in list(self._waiting.items()):
            if not answer.done():
                if not self.try_take(call):
                    return
                answer.set_result(None)
            del self._waiting[call]

    def _turn_away(self, error: Callable[[], Exception]) -> None:
        waiting, self._waiting = self._waiting, {}
        for answer in waiting.values():
            if not answer.done():
                answer.set_exception(error())

    def _refusal(self) -> LimitReached:
        wait = max(self._free_at - clock.wall(), 0.001)
        return LimitReached(
            f'The server "{self._server}" has reached its rate limit of {self._limit} calls in '
            f"{self._period:g} seconds, for all users together. Retry in {math.ceil(wait)} s.",
            retry_after=math.ceil(wait * 1000) / 1000,
        )
