"""What each user has under way, measured against the limits.

Whatever keeps bytes in memory is a `Holder`, and is entered in one `Account`: its user's, or, while nobody
knows whose the bytes are, that of the server or of the connections that send them. All accounts add up to one
total. When that is reached, an account gets room only at the cost of one that holds more than it would, whose
largest holders are aborted. So the heaviest user is refused first. The last part of the total is kept for
accounts that hold next to nothing, so that a quiet user is served without anyone's work being aborted.
"""

from collections.abc import Callable
from functools import cache
from operator import attrgetter
from time import monotonic

from msgspec import Struct

from trunkline.config.models import Limits
from trunkline.protocol.errors import LimitReached
from trunkline.protocol.framing import Holder

# An upload or a reply that has not moved for this long gives way when its user needs the room.
_STALLED = 2.0
# What a request, session or connection takes besides its payload. It counts towards the total only.
_OVERHEAD = 8 * 2**10
# The share of the total that is kept for accounts that hold no more than `_LIGHT` bytes.
_KEPT, _LIGHT = 1 / 16, 2**20
# A frame this small goes out whatever else is buffered: refusing it would take as much room.
SMALL_FRAME = 4096


class Slots:
    """Counts requests of one kind against a limit."""

    __slots__ = ("_refusal", "_taken", "limit")

    def __init__(self, refusal: str) -> None:
        self.limit = self._taken = 0
        self._refusal = refusal

    def take(self) -> None:
        if self._taken >= self.limit:
            raise LimitReached(f"{self._taken} {self._refusal}")
        self._taken += 1

    def give_back(self) -> None:
        self._taken -= 1


class Total:
    """The bytes that all accounts hold together."""

    def __init__(self, limits: Limits) -> None:
        self.size = self._peak = 0
        # The accounts that hold anything.
        self.accounts: set[Account] = set()
        # What waits outside any account: audit lines.
        self.elsewhere: Callable[[], int] = int
        self.adopt(limits)

    def adopt(self, limits: Limits) -> None:
        self._megabytes = limits.total_megabytes
        self._most = int(limits.total_megabytes * 2**20)
        self.half = self._most // 2
        self._open_to_all = int(self._most * (1 - _KEPT))

    def take_peak(self) -> int:
        """Return the most that was asked for since the last time."""
        peak, self._peak = self._peak, self.size
        return peak

    def room_for(self, weight: int) -> int:
        """Return how many more bytes an account may take that would then weigh this much."""
        return (self._most if weight <= _LIGHT else self._open_to_all) - self.elsewhere() - self.size

    def make_room(self, account: "Account", size: int) -> None:
        """Raise `LimitReached` unless `size` more bytes fit, if need be at the cost of heavier accounts."""
        if (after := self.size + size) > self._peak:
            self._peak = after
        if after + self.elsewhere() <= self._open_to_all:
            return
        wanted = account.weight + size
        reason = (
            f"The gateway buffers {self._megabytes:g} MiB for all users together (limits.totalMegabytes),"
            " and those who hold most give way. Send less at once, and read the replies."
        )
        while size > self.room_for(wanted):
            heaviest = max(self.accounts, key=attrgetter("weight"), default=account)
            if heaviest.weight <= wanted:
                raise LimitReached(reason)
            heaviest.shed(reason)


class Account:
    """The bytes that are buffered for one party, by what holds them."""

    def __init__(self, total: Total) -> None:
        self.buffered = 0
        self._total = total
        self._held: dict[Holder, int] = {}

    @property
    def weight(self) -> int:
        return self.buffered + len(self._held) * _OVERHEAD

    def make_room(self, size: int) -> None:
        """Raise `LimitReached` unless `size` more bytes fit."""
        self._total.make_room(self, size)

    def reserve(self, holder: Holder, size: int) -> None:
        """Let `holder` keep `size` bytes in all, or raise `LimitReached`."""
        self.make_room(size - self._held.get(holder, 0))
        self.hold(holder, size)

    def hold(self, holder: Holder, size: int) -> None:
        """Count the `size` bytes that `holder` has, whether they fit or not."""
        held, total = self._held, self._total
        if holder in held:
            growth = size - held[holder]
            total.size += growth
            self.buffered += growth
        else:
            if not held:
                total.accounts.add(self)
            total.size += size + _OVERHEAD
            self.buffered += size
        held[holder] = size

    def release(self, holder: Holder) -> None:
        if (size := self._held.pop(holder, None)) is not None:
            self.buffered -= size
            self._total.size -= size + _OVERHEAD
            if not self._held:
                self._total.accounts.discard(self)

    def shed(self, reason: str) -> None:
        """Abort the largest holder; or enough small ones that the search for them is seldom repeated."""
        goal = self.weight - min(_LIGHT, self.weight // 16)
        for holder in sorted(self._held, key=self._held.__getitem__, reverse=True):
            # Aborting one may have ended another.
            if holder in self._held:
                self.release(holder)
                holder.abort(reason)
            if self.weight <= goal:
                return


class UserQuota(Account):
    """One user's calls, listens and buffered bytes, counted against the limits."""

    def __init__(self, total: Total, limits: Limits) -> None:
        super().__init__(total)
        self.calls = Slots("calls are in flight already (limits.callsPerUser). Wait for some to end.")
        self.listens = Slots("listen requests are open already (limits.sessions). End some.")
        # Uploads and unread replies, with the time at which each last moved.
        self._transfers: dict[Holder, float] = {}
        # What a stdio client has yet to read.
        self.unread: Callable[[], int] = int
        self.adopt(limits)

    def adopt(self, limits: Limits) -> None:
        self._limits = limits
        self.calls.limit, self.listens.limit = limits.calls_per_user, limits.sessions
        self.message_limit = limits.message_bytes
        self.most_buffered = int(limits.buffer_megabytes * 2**20)

    def make_room(self, size: int) -> None:
        size += self.unread()
        if self.buffered + size > self.most_buffered:
            reason = (
                f"More than {self._limits.buffer_megabytes:g} MiB would be buffered (limits.bufferMegabytes)."
                " Send less at once, and read the replies."
            )
            for holder in [each for each, moved in self._transfers.items() if monotonic() - moved > _STALLED]:
                self.end_transfer(holder)
                holder.abort(reason)
            if self.buffered + size > self.most_buffered:
                raise LimitReached(reason)
        self._total.make_room(self, size)

    def fits(self, size: int) -> bool:
        """Tell whether `size` more bytes fit without anything having to give way."""
        size += self.unread()
        return self.buffered + size <= self.most_buffered and size <= self._total.room_for(self.weight + size)

    def admit(self, holder: Holder, size: int) -> None:
        """Reserve room for a new request. A small one needs no closer look while the limits are far."""
        if (
            size > SMALL_FRAME
            or self.buffered + size > self.most_buffered
            or self._total.size > self._total.half
        ):
            self.make_room(size)
        self.hold(holder, size)

    def transfer(self, holder: Holder, size: int, *, has_moved: bool) -> None:
        """Count what an upload or an unread reply has buffered now. One that stalls may be aborted."""
        self.hold(holder, size)
        if has_moved or holder not in self._transfers:
            self._transfers[holder] = monotonic()

    def end_transfer(self, holder: Holder) -> None:
        self._transfers.pop(holder, None)
        self.release(holder)


class UserQuotas:
    """The quota of each user, made at their first request, and the total of them all."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._quotas: list[UserQuota] = []
        self.of: Callable[[str], UserQuota] = cache(self._create)
        self.total = Total(limits)
        # HTTP connections, with what they have sent that no signed-in request has claimed yet.
        self.connections = Account(self.total)

    def _create(self, user: str) -> UserQuota:
        self._quotas.append(quota := UserQuota(self.total, self._limits))
        return quota

    def reconfigure(self, limits: Limits) -> None:
        self._limits = limits
        self.total.adopt(limits)
        for quota in self._quotas:
            quota.adopt(limits)


def _keep(reason: str) -> None:
    """Stands for an abort that is not possible."""


class Claim(Struct, eq=False):
    """A holder that is no object of its own: just what to call, with the reason, to abort it."""

    abort: Callable[[str], object] = _keep
