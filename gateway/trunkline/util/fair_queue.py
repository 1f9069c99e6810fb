"""A limit on what runs at once, at which users take turns."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable


class FairQueue:
    """A semaphore whose free places go to the waiting users in rotation, and to each user's oldest waiter."""

    def __init__(self, limit: int, *, one_each: bool = False) -> None:
        """With `one_each`, a user who holds no place gets one at once, even past the limit."""
        self.limit = limit
        self.taken = 0
        self._one_each = one_each
        self._held: dict[Hashable, int] = {}
        self._waiting: OrderedDict[Hashable, OrderedDict[asyncio.Future[None], None]] = OrderedDict()

    @property
    def has_waiters(self) -> bool:
        return bool(self._waiting)

    def try_enter(self, user: Hashable) -> bool:
        """Take a place if that needs no wait."""
        if self.taken < self.limit or (self._one_each and user not in self._held):
            self._take(user)
            return True
        return False

    async def enter(self, user: Hashable) -> None:
        """Take a place. A waiter that is cancelled holds none."""
        if self.try_enter(user):
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(user, OrderedDict())[turn] = None
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave(user)
            elif (own := self._waiting.get(user)) is not None:
                own.pop(turn, None)
                if not own:
                    del self._waiting[user]
            raise

    def leave(self, user: Hashable) -> None:
        self.taken -= 1
        if (left := self._held.pop(user) - 1) > 0:
            self._held[user] = left
        if self._waiting:
            while self._one_each and user not in self._held and user in self._waiting:
                self._admit(user)
            self._fill()

    def resize(self, limit: int) -> None:
        self.limit = limit
        self._fill()

    def _take(self, user: Hashable) -> None:
        self.taken += 1
        self._held[user] = self._held.get(user, 0) + 1

    def _fill(self) -> None:
        while self._waiting and self.taken < self.limit:
            self._admit(next(iter(self._waiting)))

    def _admit(self, user: Hashable) -> None:
        own = self._waiting.pop(user)
        turn, _ = own.popitem(last=False)
        if own:
            self._waiting[user] = own
        if not turn.cancelled():
            self._take(user)
            turn.set_result(None)
