"""A way to a client, as the sink of a call."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from trunkline.protocol import envelope
from trunkline.protocol.errors import INTERNAL_ERROR, RpcError
from trunkline.protocol.wire import Fields

if TYPE_CHECKING:
    from trunkline.front.session import Session

# A client that has this many bytes of notifications unread loses the next ones. Replies always go.
_UNREAD_NOTICES = 8 * 2**20


class ClientChannel(ABC):
    session: "Session | None" = None
    _noticed = 0

    @abstractmethod
    def write(self, frame: bytes) -> bool:
        """Send a frame without blocking. Return False if this way is closed."""

    @abstractmethod
    def unsent(self) -> int: ...

    def notify(self, method: str, params: Fields) -> None:
        self._noticed = min(self._noticed, self.unsent())
        if self._noticed < _UNREAD_NOTICES:
            frame = envelope.notification(method, params)
            self._noticed += len(frame)
            if not self.write(frame) and self.session and self.session.stream is not self:
                self.session.notify(method, params)

    async def ask(self, method: str, params: Fields) -> Fields:
        if self.session is None:
            raise RpcError(INTERNAL_ERROR, "The client cannot be asked at this point.")
        return await self.session.ask(method, params, self)
