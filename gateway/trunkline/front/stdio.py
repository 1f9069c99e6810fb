"""The stdio front: one client, one message per line."""

import asyncio

from trunkline.config.models import Config
from trunkline.front.desk import SHUTTING_DOWN, Desk, Visit, is_request
from trunkline.front.outlet import Outlet
from trunkline.front.session import Jobs, Session
from trunkline.front.standard_streams import StandardStreams
from trunkline.protocol import envelope, revisions
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.errors import INTERNAL_ERROR, RpcError
from trunkline.protocol.framing import Lines, Oversize
from trunkline.protocol.wire import Fields
from trunkline.routing.viewer import local_viewer
from trunkline.upstream.background import wait_for_all

_ID = "stdio"


class StdioFront(Outlet):
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
        self._loop = asyncio.get_running_loop()
        self._streams = StandardStreams(self._read, self._read_last)
        self._lines = Lines(desk.router.config.limits.message_bytes)
        self._account = desk.accounts.of("")
        self._account.unread = self.unsent
        self._modern = Visit(local_viewer(), self._account, self, Jobs(), None, None)
        self._legacy = self._modern
        self._tasks: set[asyncio.Task[None]] = set()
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
        self._lines.limit = self._desk.router.config.limits.message_bytes

    def write(self, frame: bytes) -> bool:
        self._streams.write(frame)
        return True

    async def ask(self, method: str, params: Fields) -> Fields:
        if self.ended.done():
            raise RpcError(INTERNAL_ERROR, "The client has closed its input.")
        return await super().ask(method, params)

    def unsent(self) -> int:
        return self._streams.unsent()

    def _read(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            self._take(line)
        if self.unsent() > self._account.most_buffered:
            self._streams.pause()

    def _read_last(self) -> None:
        self._take(self._lines.flush())
        self._end()

    def _end(self) -> None:
        if not self.ended.done():
            self.ended.set_result(None)

    def _take(self, line: bytes | Oversize) -> None:
        message = None
        try:
            if isinstance(line, Oversize):
                raise envelope.oversize(line.edges, self._lines.limit)
            if not line or line.isspace():
                return
            message = envelope.parse(line)
            if isinstance(message, Message) and not is_request(message):
                notice = message
                # After the requests before it have begun, since it may cancel one of them.
                self._loop.call_soon(lambda: self._desk.take(notice, self._legacy))
                return
            if not self._accepting:
                raise RpcError(INTERNAL_ERROR, SHUTTING_DOWN)
            self._account.reserve(len(line))
        except Unreadable as problem:
            self.write(envelope.refusal(None if problem.is_reply else problem.id, problem))
        except RpcError as error:
            self.write(envelope.refusal(message.id if isinstance(message, Message) else None, error))
        else:
            self._tasks.add(asyncio.Task(self._serve(message, len(line)), loop=self._loop, name="request"))

    async def _serve(self, message: Message | list[bytes], size: int) -> None:
        task = asyncio.current_task()
        try:
            if isinstance(message, list):
                frame = (await self._desk.answer_batch(message, self._legacy))[0]
            else:
                frame = await self._answer(message)
            # Lines that were piped in behind `initialize` are answered after it.
            if self._initializing is task:
                self._initializing = None
            elif self._initializing is not None:
                await wait_for_all([self._initializing])
            if frame:
                self.write(frame)
        finally:
            self._account.buffered -= size
            self._tasks.discard(task)

    async def _answer(self, message: Message) -> bytes | None:
        meta = envelope.meta_of(message.params or {})
        if revisions.VERSION in meta and message.method != "initialize":
            return (await self._desk.answer(message, meta, self._modern))[0]
        if message.method == "initialize":
            try:
                self._begin(Session.initialize(_ID, self._modern.viewer, message.params or {}))
            except RpcError as error:
                return envelope.refusal(message.id, error)
        elif self.session is None and message.method == "ping":
            return envelope.reply(message.id, {})
        return (await self._desk.answer(message, meta, self._legacy))[0]

    def _begin(self, session: Session) -> None:
        if self.session:
            self._desk.close(self.session, "The client has initialized again.")
        session.attach(self)
        self._desk.open(session)
        self._legacy = Visit(self._modern.viewer, self._account, self, self._modern.jobs, session, None)
        self._initializing = asyncio.current_task()
        assert self._desk.router.site.sole is not None
        self._desk.router.site.sole.introduce(session.client)

    async def stop(self, drain: float) -> None:
        """Give the requests under way `drain` seconds, and see their replies out."""
        self._accepting = False
        self._desk.closing.set()
        if self.session and self.ended.done():
            self.session.detach(self)
        if not self._streams.closed.done():
            await wait_for_all(self._tasks, drain)
        self._modern.jobs.abort(SHUTTING_DOWN)
        await wait_for_all(self._tasks, 1)
        self._streams.close()
        await wait_for_all([self._streams.closed], drain)
