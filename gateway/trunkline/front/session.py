"""A legacy client's session: its `initialize`, its requests in flight and its open questions."""

import asyncio
import secrets
from typing import Any, Protocol

from trunkline.catalog.subscriptions import Listener
from trunkline.core.call import CancelReason, Client
from trunkline.core.caller import Caller
from trunkline.protocol import envelope
from trunkline.protocol.envelope import Message
from trunkline.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from trunkline.protocol.revisions import LEGACY, NEWEST_LEGACY
from trunkline.protocol.wire import Fields, encode, text_of, value_of
from trunkline.upstream.subscriptions import FAMILIES
from trunkline.util import clock

# A session is kept for long, so what it keeps is small.
_LARGEST_INTRODUCTION = 32 * 1024
# What a decoded value takes besides its text.
_VALUE = 64
_HELD, _LARGEST_HELD = 16, 1024


class SessionChannel(Protocol):
    """What a session needs of a channel to its client."""

    session: "Session | None"

    def write(self, frame: bytes) -> bool: ...

    def notify(self, method: str, params: Fields) -> None: ...


class InFlightRequests:
    """The requests of one client that are being worked on. A client may use one id for several."""

    def __init__(self) -> None:
        self.tasks: dict[asyncio.Task[Any], Any] = {}

    def cancel(self, id: Any, reason: str | None) -> None:
        """Cancel the latest request with this id. It gets no reply."""
        for task in reversed(self.tasks):
            if self.tasks[task] == id:
                task.cancel(CancelReason(reason) if reason else None)
                return

    def abort(self, reason: str) -> None:
        """End every request, with an error that gives the reason."""
        for task in self.tasks:
            task.cancel(reason)


class Session:
    """A legacy client's state between `initialize` and its end, on any transport."""

    def __init__(
        self, id: str, caller: Caller, revision: str, capabilities: dict[str, Any], info: Any
    ) -> None:
        self.id = id
        self.user = caller.user
        self.endpoint = caller.endpoint
        self.client = Client(caller.user, id or object(), revision, False, capabilities, info, sink=self)
        self.listener = Listener(caller, self.notify, FAMILIES)
        # The URIs that the client has subscribed to, which another replica would have to restore.
        self.subscriptions: set[str] = set()
        self.in_flight = InFlightRequests()
        # The channel for what belongs to no request.
        self.stream: SessionChannel | None = None
        # True for HTTP+SSE, whose session cannot move to another stream or replica.
        self.ends_with_stream = False
        self.last_used = clock.now()
        self._held: list[bytes] = []
        self._questions: dict[Any, tuple[asyncio.Future[Fields], SessionChannel]] = {}

    @classmethod
    def initialize(cls, id: str, caller: Caller, params: Fields) -> "Session":
        session = cls(id, caller, NEWEST_LEGACY, {}, None)
        session.introduce(params)
        return session

    def introduce(self, params: Fields) -> None:
        """Take in what the client says of itself at `initialize`. Raises `RpcError`."""
        wanted, capabilities = text_of(params.get("protocolVersion")), params.get("capabilities")
        if wanted is None:
            raise RpcError(INVALID_PARAMS, f'initialize needs "protocolVersion", such as "{NEWEST_LEGACY}".')
        if len(encode([capabilities, params.get("clientInfo")])) > _LARGEST_INTRODUCTION:
            raise RpcError(INVALID_PARAMS, "capabilities and clientInfo may take 32 KiB together.")
        capabilities = value_of(capabilities)
        self.client.revision = wanted if wanted in LEGACY else NEWEST_LEGACY
        self.client.capabilities = capabilities if isinstance(capabilities, dict) else {}
        self.client.info = value_of(params.get("clientInfo"))

    @property
    def size(self) -> int:
        """About how many bytes the client's description of itself takes, as Python objects."""
        text = encode([self.client.capabilities, self.client.info])
        return len(text) + _VALUE * sum(map(text.count, b",[{"))

    def attach(self, stream: SessionChannel) -> None:
        self.stream, stream.session = stream, self
        for frame in self._held:
            stream.write(frame)
        self._held.clear()

    def detach(self, channel: SessionChannel) -> None:
        """A channel has broken, so the questions sent on it will get no answer."""
        if self.stream is channel:
            self.stream = None
        for answer, used in self._questions.values():
            if used is channel and not answer.done():
                answer.set_exception(RpcError(INTERNAL_ERROR, "The client has gone."))

    def notify(self, method: str, params: Fields) -> None:
        if self.stream:
            self.stream.notify(method, params)
        elif method.endswith(("/list_changed", "/updated")) and len(self._held) < _HELD:
            # The client may be about to open its stream.
            frame = envelope.notification(method, params)
            if len(frame) <= _LARGEST_HELD and frame not in self._held:
                self._held.append(frame)

    async def ask(self, method: str, params: Fields, by: SessionChannel | None = None) -> Fields:
        # Random, so that an answer that strays to another replica of the session fits nothing there.
        id = secrets.randbits(31)
        frame = envelope.request(id, method, params)
        used = next((each for each in (by, self.stream) if each and each.write(frame)), None)
        if used is None:
            raise RpcError(INTERNAL_ERROR, "The client has no stream open on which it could be asked.")
        answer: asyncio.Future[Fields] = asyncio.get_running_loop().create_future()
        self._questions[id] = answer, used
        try:
            return await answer
        except asyncio.CancelledError:
            used.notify("notifications/cancelled", {"requestId": id, "reason": "No longer needed."})
            raise
        finally:
            # An error's traceback leads back to `answer`, which would keep the call until a collection.
            del self._questions[id], answer

    def take_answer(self, message: Message) -> None:
        answer, _ = self._questions.get(message.id, (None, None))
        if answer is None or answer.done():
            return
        if message.error is not None:
            answer.set_exception(envelope.error_of(message.error))
        else:
            answer.set_result(message.result or {})

    def end(self, reason: str) -> None:
        self.in_flight.abort(reason)
        for _, used in list(self._questions.values()):
            self.detach(used)
        # Both point back here, and would keep the session in memory until a full collection.
        self.client.sink, self.listener.notify = None, lambda method, params: None
