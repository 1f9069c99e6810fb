"""What each user has under way, measured against the limits."""

from collections.abc import Callable
from typing import Protocol

from trunkline.config.models import Limits
from trunkline.protocol.errors import LimitReached
from trunkline.util import clock

# An upload or a reply that has not moved for this long gives way when its user needs the room.
_STALLED = 2.0


class Holder(Protocol):
    """A connection or upload for which bytes are buffered."""

    def abort(self) -> None:
        """Drop the connection, and with it what is buffered for it."""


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


class UserQuota:
    """One user's calls, listens and buffered bytes, counted against the limits."""

    def __init__(self, limits: Limits) -> None:
        self.calls = Slots("calls are in flight already (limits.callsPerUser). Wait for some to end.")
        self.listens = Slots("listen requests are open already (limits.sessions). End some.")
        self.buffered = 0
        # Bytes on their way from or to a client: how many, and since when they have not moved.
        self._held: dict[Holder, tuple[int, float]] = {}
        # What a stdio client has yet to read.
        self.unread: Callable[[], int] = int
        self.adopt(limits)

    def adopt(self, limits: Limits) -> None:
        self._limits = limits
        self.calls.limit, self.listens.limit = limits.calls_per_user, limits.sessions
        self.message_limit = limits.message_bytes
        self.most_buffered = int(limits.buffer_megabytes * 2**20)

    def make_room(self, size: int) -> None:
        """Raise `LimitReached` unless `size` more bytes fit."""
        size += self.unread()
        if self.buffered + size <= self.most_buffered:
            return
        for holder, (_, since) in list(self._held.items()):
            if clock.now() - since > _STALLED:
                self.hold(holder, 0)
                holder.abort()
        if self.buffered + size > self.most_buffered:
            raise LimitReached(
                f"More than {self._limits.buffer_megabytes:g} MiB would be buffered (limits.bufferMegabytes)."
                " Send less at once, and read the replies."
            )

    def reserve(self, size: int) -> None:
        self.make_room(size)
        self.buffered += size

    def hold(self, holder: Holder, size: int, *, incoming: bool = False) -> None:
        """Count what a transfer has buffered now. An upload moves by growing, and a reply by shrinking."""
        before, since = self._held.pop(holder, (0, clock.now()))
        self.buffered += size - before
        if size:
            self._held[holder] = size, clock.now() if incoming or size < before else since


class UserQuotas:
    """The quota of each user, made at their first request."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._quotas: dict[str, UserQuota] = {}

    def of(self, user: str) -> UserQuota:
        quota = self._quotas.get(user)
        if quota is None:
            quota = self._quotas[user] = UserQuota(self._limits)
        return quota

    def reconfigure(self, limits: Limits) -> None:
        self._limits = limits
        for quota in self._quotas.values():
            quota.adopt(limits)
