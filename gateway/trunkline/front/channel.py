"""The connection or response on which messages reach a client."""

import asyncio
from abc import ABC, abstractmethod

from msgspec import Raw

from trunkline.core.quotas import SMALL_FRAME, Claim, UserQuota
from trunkline.front.session import Session
from trunkline.protocol import envelope
from trunkline.protocol.errors import INTERNAL_ERROR, LimitReached, RpcError
from trunkline.protocol.wire import Fields, Frame

# A client that has this many bytes of notifications unread loses the next ones. Replies always go.
_UNREAD_NOTICES = 8 * 2**20


class ClientChannel(ABC):
    """Sends progress, logs and input requests to the client that made a call."""

    session: Session | None = None
    quota: UserQuota | None = None
    _noticed = 0

    @abstractmethod
    def write(self, frame: Frame) -> bool:
        """Send a frame without blocking. Return False if the channel is closed."""

    @abstractmethod
    def unsent(self) -> int:
        """Return how many bytes the client has yet to read."""

    def notify(self, method: str, params: Fields) -> None:
        self._noticed = min(self._noticed, self.unsent())
        if self._noticed < _UNREAD_NOTICES:
            frame = envelope.notification(method, params)
            if self.quota and len(frame) + self._noticed > SMALL_FRAME and not self.quota.fits(len(frame)):
                return
            self._noticed += len(frame)
            if not self.write(frame) and self.session and self.session.stream is not self:
                self.session.notify(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        if self.session is None:
            raise RpcError(INTERNAL_ERROR, "The client cannot be asked at this point.")
        size = sum(len(value) for value in params.values() if type(value) is Raw)
        if self.quota is None or size <= SMALL_FRAME:
            return await self.session.ask(method, params, self)
        # A question stays in memory until it is answered.
        claim = Claim(lambda reason: patience.reschedule(0))
        try:
            async with asyncio.timeout(None) as patience:
                self.quota.reserve(claim, size)
                return await self.session.ask(method, params, self)
        except TimeoutError:
            raise LimitReached("The question gave way to other users (limits.totalMegabytes).") from None
        finally:
            self.quota.release(claim)
