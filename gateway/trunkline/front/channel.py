"""The connection or response on which messages reach a client."""

from abc import ABC, abstractmethod

from trunkline.core.quotas import SMALL_FRAME, UserQuota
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
            if self.quota and len(frame) + self._noticed > SMALL_FRAME:
                try:
                    self.quota.make_room(len(frame))
                except LimitReached:
                    return
            self._noticed += len(frame)
            if not self.write(frame) and self.session and self.session.stream is not self:
                self.session.notify(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        if self.session is None:
            raise RpcError(INTERNAL_ERROR, "The client cannot be asked at this point.")
        return await self.session.ask(method, params, self)
