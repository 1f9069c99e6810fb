"""The stdio front: one client, one message per line."""

import asyncio
from collections import deque
from collections.abc import Awaitable

from trunkline.config.models import Config
from trunkline.core.caller import Caller, local_caller
from trunkline.core.quotas import Claim, UserQuota
from trunkline.front.channel import ClientChannel
from trunkline.front.handler import SHUTTING_DOWN, RequestContext, RequestHandler, is_request
from trunkline.front.session import InFlightRequests, Session
from trunkline.front.standard_streams import StandardStreams
from trunkline.protocol import envelope, revisions
from trunkline.protocol.counting import FEW_BYTES, Bytes
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.errors import INTERNAL_ERROR, RpcError
from trunkline.protocol.framing import Lines, Oversize
from trunkline.protocol.wire import Fields, Frame
from trunkline.util.tasks import wait_for_all

_ID = "stdio"
_GONE = "The client has gone."
# So many lines are taken in one turn of the loop.
_BURST = 256


class StdioFront(ClientChannel):
    """Reads the one client's messages in order, and answers them as they finish."""

    def __init__(
        self,
        handler: RequestHandler,
        caller: Caller | None = None,
        stream: asyncio.BaseTransport | None = None,
    ) -> None:
        """A singleton's window comes on a `stream`, as a `caller` whose session tells it from the others."""
        caller = caller or local_caller(handler.gateway.catalog.endpoints.main)
        self._handler = handler
        self._loop = asyncio.get_running_loop()
        self._streams = StandardStreams(self._read, self._read_last, stream)
        self._quota: UserQuota = handler.gateway.quotas.of(caller.session or "")
        self.quota = self._quota
        self._lines = Lines(handler.gateway.config.limits.message_bytes, self._quota)
        # Lines that wait behind a large one or in a burst. No more are read meanwhile.
        self._waiting: deque[Bytes | Oversize] = deque()
        self._catching_up: asyncio.Task[None] | None = None
        self._quota.unread = self.unsent
        self._modern = RequestContext(caller, self._quota, self, InFlightRequests(), None, None)
        self._legacy = self._modern
        self._tasks: dict[Claim, asyncio.Task[None]] = {}
        self._initializing: asyncio.Task[None] | None = None
        self._accepting = True
        # Done when the input has ended or nobody reads the output.
        self.ended: asyncio.Future[None] = self._loop.create_future()

    async def start(self) -> None:
        self._streams.closed.add_done_callback(lambda _: self._end())
        await self._streams.open()

    def check(self, config: Config) -> None:
        """Any config suits this front."""

    def reconfigure(self, config: Config) -> None:
        self._lines.limit = self._handler.gateway.config.limits.message_bytes

    def write(self, frame: Frame) -> bool:
        self._streams.write(frame)
        return True

    async def ask(self, method: str, params: Fields) -> Fields:
        if self.ended.done():
            raise RpcError(INTERNAL_ERROR, "The client has closed its input.")
        return await super().ask(method, params)

    def unsent(self) -> int:
        return self._streams.unsent()

    def _read(self, data: bytes) -> None:
        self._take_lines(self._lines.feed(data))
        if self.unsent() > self._quota.most_buffered:
            self._streams.pause()

    def _read_last(self) -> None:
        self._take_lines([self._lines.flush()])
        if self._catching_up:
            self._catching_up.add_done_callback(lambda _: self._end())
        else:
            self._end()

    def _take_lines(self, lines: list[Bytes | Oversize]) -> None:
        is_burst = len(lines) > _BURST
        for line in lines:
            if self._catching_up or is_burst or type(line) is not bytes or len(line) > FEW_BYTES:
                self._waiting.append(line)
                if self._catching_up is None:
                    self._streams.hold_input()
                    self._catching_up = self._loop.create_task(self._catch_up())
            elif line and not line.isspace():
                try:
                    self._take(envelope.parse(line), len(line))
                except Unreadable as problem:
                    self._refuse(problem)

    async def _catch_up(self) -> None:
        try:
            while self._waiting:
                line = self._waiting.popleft()
                try:
                    if isinstance(line, Oversize):
                        raise envelope.oversize(line.edges, self._lines.limit, line.refusal)
                    if line and not line.isspace():
                        self._take(await self._handler.parse(line), len(line))
                except Unreadable as problem:
                    self._refuse(problem)
                if len(self._waiting) % _BURST == 0:
                    await asyncio.sleep(0)
        finally:
            self._catching_up = None
            self._streams.release_input()

    def _end(self) -> None:
        if not self.ended.done():
            self.ended.set_result(None)

    def _refuse(self, problem: Unreadable) -> None:
        self.write(envelope.refusal(None if problem.is_reply else problem.id, problem))

    def _take(self, message: Message | list[bytes], size: int) -> None:
        if isinstance(message, Message) and not is_request(message):
            # After the requests before it have begun, since it may cancel one of them.
            self._loop.call_soon(self._take_notice, message)
            return
        try:
            if not self._accepting:
                raise RpcError(INTERNAL_ERROR, SHUTTING_DOWN)
            self._quota.admit(claim := Claim(), size)
        except RpcError as error:
            self.write(envelope.refusal(message.id if isinstance(message, Message) else None, error))
        else:
            task = asyncio.Task(self._serve(message, claim), loop=self._loop, name="request")
            self._tasks[claim], claim.abort = task, task.cancel

    def _take_notice(self, message: Message) -> None:
        self._handler.take(message, self._legacy)

    async def _serve(self, message: Message | list[bytes], claim: Claim) -> None:
        try:
            frame, _ = await self._answer(message)
            if self._initializing is not None:
                # Lines that were piped in behind `initialize` are answered after it.
                if self._initializing is self._tasks[claim]:
                    self._initializing = None
                else:
                    await wait_for_all([self._initializing])
            if frame:
                self._streams.write(frame)
        finally:
            del self._tasks[claim]
            self._quota.release(claim)

    def _answer(self, message: Message | list[bytes]) -> Awaitable[tuple[Frame | None, int]]:
        if isinstance(message, list):
            return self._handler.answer_batch(message, self._legacy)
        meta = envelope.meta_of(message.params or {})
        if message.method == "initialize":
            try:
                caller = self._modern.caller
                self._begin(Session.initialize(caller.session or _ID, caller, message.params or {}))
            except RpcError as error:
                return _at_once(envelope.refusal(message.id, error), error.code)
        elif revisions.VERSION in meta:
            return self._handler.answer(message, meta, self._modern)
        elif self.session is None and message.method == "ping":
            return _at_once(envelope.reply(message.id, {}))
        return self._handler.answer(message, meta, self._legacy)

    def _begin(self, session: Session) -> None:
        if self.session:
            self._handler.close(self.session, "The client has initialized again.")
        session.attach(self)
        self._handler.open(session)
        self._legacy = RequestContext(
            self._modern.caller, self._quota, self, self._modern.in_flight, session, None
        )
        self._initializing = asyncio.current_task()
        self._handler.gateway.introduce(session.client)

    def abandon(self) -> None:
        """End all that the client had under way, while the gateway goes on serving others."""
        self._accepting = False
        self._modern.in_flight.abort(_GONE)
        if self.session:
            self._handler.close(self.session, _GONE)

    async def stop(self, drain: float) -> None:
        """Give the requests under way `drain` seconds, and see their replies out."""
        self._accepting = False
        self._handler.closing.set()
        if self.session and self.ended.done():
            self.session.detach(self)
        if not self._streams.closed.done():
            await wait_for_all(list(self._tasks.values()), drain)
        self._modern.in_flight.abort(SHUTTING_DOWN)
        await wait_for_all(list(self._tasks.values()), 1)
        self._streams.close()
        await wait_for_all([self._streams.closed], drain)


async def _at_once(frame: Frame, code: int = 0) -> tuple[Frame, int]:
    return frame, code
