"""One live conversation with a server: the gateway's ids, the requests that wait, their deadlines."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from msgspec import UNSET, Raw, Struct

from trunkline.core.call import Call, Client
from trunkline.core.listing import Failure
from trunkline.core.quotas import Account, Claim, UserQuotas
from trunkline.core.redaction import Redaction
from trunkline.observe.log import Allowance, logger, redact
from trunkline.protocol import envelope
from trunkline.protocol.counting import Bytes, TooManyValues
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.errors import (
    INTERNAL_ERROR,
    LIMIT_REACHED,
    NotDelivered,
    RpcError,
    ServerFailure,
    Unsuited,
    unreadable_reply,
)
from trunkline.protocol.revisions import MODERN
from trunkline.protocol.wire import Fields, Frame, encode, fields_of, value_of
from trunkline.upstream.failure_text import words_of_body
from trunkline.upstream.reading import FrameReader
from trunkline.util import clock
from trunkline.util.bounded import BoundedDict
from trunkline.util.turns import Turns

# One timer looks at all deadlines, since a timer for each call would cost more than relaying it.
_SWEEP = 0.1
# A server need not say when a cancelled call has stopped, so it is taken to run on for this many seconds.
_LINGERS = 30.0
# One that was waiting for an answer gets an error for its question too, which all but surely ends it.
_LINGERS_AFTER_QUESTION = 5.0
_MOST_LINGERING = 10_000
# Smaller copies of a request are within what is allowed for each call besides its payload.
_LARGE_COPY = 4096


class Pending(Struct, eq=False):
    """A request that waits for its reply."""

    id: int
    method: str
    params: Fields
    modern: bool
    # None for the gateway's own requests.
    call: Call | None
    timeout: float | None
    # When it was sent, made progress or last waited for a person.
    since: float
    reply: asyncio.Future[Fields]


class Transport(Protocol):
    """Carries a connection's frames to its server: a pipe, or HTTP."""

    # Whether a question or log line arrives together with the request that caused it.
    links_to_calls: bool

    def send(self, frame: Frame, request: Pending | None) -> None:
        """Take a frame without blocking, or raise `NotDelivered`."""

    def abandon(self, request: Pending) -> bool:
        """Give up on a request, and tell whether the server still needs a cancellation notice."""

    async def flush(self) -> None:
        """Wait until nothing sent later can overtake the notifications sent so far."""

    async def close(self) -> None: ...


class MessageHandler(Protocol):
    """Takes what a server sends that is not a reply."""

    def hear(self, connection: "Connection", message: Message, origin: Pending | None) -> None:
        """Take a server's request or notification."""

    def check_for_missed_changes(self) -> None:
        """The gateway had closed the stream for the server's notices, and has opened it again."""


class Connection:
    """Matches a server's replies to the requests that were sent, over any transport."""

    transport: Transport

    def __init__(
        self,
        name: str,
        listener: MessageHandler,
        limit: int,
        secrets: tuple[str, ...],
        quotas: UserQuotas,
        turns: Turns,
    ) -> None:
        self.name = name
        self.limit = limit
        self.secrets = secrets
        # What callers must not get. The run puts the server's own here.
        self.redaction = Redaction()
        # Empty until the handshake has settled it.
        self.revision = ""
        self.modern = False
        self.pending: dict[Any, Pending] = {}
        # The requests and clients whose clock stands still, because a person is being asked.
        self.paused: Counter[Hashable] = Counter()
        self.replies_heard = 0
        # By id, the calls that were abandoned: whose each is, and until when it may be running.
        self._abandoned: BoundedDict[Any, tuple[Client, float]] = BoundedDict(_MOST_LINGERING)
        # Why the latest call or list got no answer, until the server shows that it works again.
        self.failure: Failure | None = None
        self._failed_method = ""
        # An HTTP transport marks a call as sent itself, once it has a connection to write it to.
        self.is_remote = False
        # Until when the server's notices may have gone unheard, because no stream was open for them.
        self._unheard_until = 0.0
        # Set when a call went unanswered, which is a reason to check on the server.
        self.check_wanted = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        # Holds the reason, once no more can be sent.
        self.ended: asyncio.Future[str] = self._loop.create_future()
        # Counts what the server sends, while it is not known whose it is.
        self.account = Account(quotas.total)
        self._quotas = quotas
        self.reader: FrameReader[Pending] = FrameReader(
            self.account, turns, lambda: self.limit, self._take, self._reject
        )
        # Takes what the transport has read.
        self.receive = self.reader.receive
        self.listener = listener
        self._last_id = self._last_handshake_id = 0
        self._sweeping = False
        self._junk = Allowance(5)
        self.last_junk = ""

    def settle(self, revision: str) -> None:
        self.revision, self.modern = revision, revision == MODERN
        self._last_handshake_id = self._last_id

    def send(
        self, method: str, params: Fields, meta: Fields, timeout: float | None, call: Call | None = None
    ) -> Pending:
        """Send a request. Every one is handed to `wait` or `forget` afterwards."""
        if self.ended.done():
            raise NotDelivered(self.ended.result())
        self._last_id = id = self._last_id + 1
        if meta:
            params = {**params, "_meta": {**meta, "progressToken": id} if "progressToken" in meta else meta}
        modern = self.modern or method == "server/discover"
        since = clock.roughly_now if timeout is None else clock.now()
        request = Pending(id, method, params, modern, call, timeout, since, self._loop.create_future())
        frame = envelope.large_request(id, method, params)
        if len(frame) > _LARGE_COPY and call is not None and isinstance(frame, bytes):
            self._count_copy(request, len(frame))
        try:
            self.transport.send(frame, request)
        except NotDelivered:
            request.reply.cancel()
            raise
        self.pending[id] = request
        if call is not None:
            call.record.redaction, call.record.request_id = self.redaction, id
            if not self.is_remote:
                call.sending()
        if timeout is not None and not self._sweeping:
            self._sweeping = True
            self._loop.call_later(_SWEEP, self._sweep)
        return request

    def account_for(self, request: Pending) -> Account:
        return self._quotas.of(request.call.caller.user) if request.call else self.account

    def _count_copy(self, request: Pending, size: int) -> None:
        """A request that could not be sent from where it lay takes its size again, until it has ended."""
        account, claim = self.account_for(request), Claim(partial(self._give_way, request))
        account.reserve(claim, size)
        request.reply.add_done_callback(lambda _: account.release(claim))

    def _give_way(self, request: Pending, reason: str) -> None:
        self.forget(request, reason)
        self.fail(request, Unsuited(reason))

    async def wait(self, request: Pending) -> Fields:
        try:
            return await request.reply
        except asyncio.CancelledError as cancellation:
            self.forget(request, str(cancellation) or "The client cancelled the request.")
            raise

    def forget(self, request: Pending, reason: str) -> None:
        """Stop waiting for a request, and cancel it at the server."""
        if self.pending.pop(request.id, None) is None:
            return
        if request.call is not None:
            self.check_wanted.set()
            self._linger(request.id, request.call.client.to_remember())
        if self.transport.abandon(request) and self.revision:
            self.post(
                envelope.notification("notifications/cancelled", {"requestId": request.id, "reason": reason})
            )

    def _linger(self, id: int, client: Client) -> None:
        was_asking = client.identity in self.paused and not any(
            other.call and other.call.client.identity == client.identity for other in self.pending.values()
        )
        self._abandoned[id] = client, clock.now() + (_LINGERS_AFTER_QUESTION if was_asking else _LINGERS)

    def lingering(self) -> dict[Hashable, Client]:
        """Return the clients whose abandoned calls may still be running, by identity."""
        now = clock.now()
        for id in [id for id, (_, until) in self._abandoned.items() if until <= now]:
            del self._abandoned[id]
        return {client.identity: client for client, _ in self._abandoned.values()}

    def notices_stopped(self) -> None:
        self._unheard_until = math.inf

    def notices_resumed(self) -> None:
        if self._unheard_until == math.inf:
            self._unheard_until = clock.now()

    def has_listened_since(self, moment: float) -> bool:
        return moment >= self._unheard_until

    def post(self, frame: bytes) -> None:
        """Send a notification or an answer, if the server still takes any."""
        if not self.ended.done():
            with suppress(NotDelivered):
                self.transport.send(frame, None)

    async def catch_up(self) -> None:
        """Wait until all that was received has been read, which takes a while only for a large frame."""
        if self.reader.backlog is not None:
            await asyncio.wait([self.reader.backlog])

    def _reject(self, problem: Unreadable, frame: Bytes, origin: Pending | None) -> None:
        if problem.is_reply and (request := self.pending.get(problem.id, origin)):
            said = self._words_of_error(frame)
            self.fail(request, ServerFailure(said) if said else unreadable_reply(problem))
        elif (request := self.pending.get(problem.id)) and _is_bare(frame):
            self.fail(request, ServerFailure('its reply has neither "result" nor "error"'))
        elif not (problem.is_reply and problem.code == LIMIT_REACHED):
            self._skip(frame)

    def _words_of_error(self, frame: Bytes) -> str:
        """Return what a reply says whose `error` is text, or has another shape than JSON-RPC's."""
        with suppress(UnicodeDecodeError, TooManyValues):
            if isinstance(frame, bytes) and (error := fields_of(Raw(frame)).get("error")) is not None:
                return words_of_body(bytes(error), self.secrets)
        return ""

    def _take(self, message: Message, origin: Pending | None) -> None:
        if message.method is not None:
            is_relayed = message.method == "notifications/progress" and self._progress(message.params or {})
            if not is_relayed and self._blank(message):
                self.listener.hear(self, message, origin)
            return
        self.replies_heard += 1
        if self.failure and self._shows_recovery(self.pending.get(message.id)):
            self.failure = None
        if (request := self.pending.pop(message.id, None) or self._stray(message, origin)) is None:
            self._abandoned.pop(message.id, None)
            self._note_unclaimed(message)
        elif request.reply.done():
            pass
        elif message.error is not None:
            error = envelope.error_of(message.error)
            # The caller gets its fields. Its text goes to the log, the audit trail and the console.
            error.args = (redact(str(error), self.secrets),)
            request.reply.set_exception(error)
        else:
            request.reply.set_result(message.result or {})

    def _shows_recovery(self, answered: Pending | None) -> bool:
        """A server that fails every call may well answer its pings and lists."""
        return answered is not None and (answered.call is not None or answered.method == self._failed_method)

    def _blank(self, message: Message) -> bool:
        """Blank a question or notice, which may reach a client outside any call. Tell whether it goes on."""
        # A subscription is found by its URI, which a pattern must not change.
        is_update = message.method == "notifications/resources/updated"
        blanker = self.redaction.credentials_only if is_update else self.redaction.blanker
        if blanker is None or not message.params:
            return True
        message.params = blanker.blank_at_once(message.params)
        if message.params is None:
            if self._junk.take():
                logger.warning("%s: dropped a notice or question that is too large to redact", self.name)
            if message.id is not UNSET:
                self.post(envelope.refusal(message.id, RpcError(INTERNAL_ERROR, "Too large to redact.")))
        return message.params is not None

    def _stray(self, message: Message, origin: Pending | None) -> Pending | None:
        """Match a reply whose id came back as text, or one on a request's own stream with no real id."""
        if isinstance(message.id, str) and message.id.isdecimal() and len(message.id) < 20:
            return self.pending.pop(int(message.id), None)
        # A result with the id of an earlier request is that one's, and may be another user's.
        is_late = (
            isinstance(message.id, int | float) and self._last_handshake_id < message.id <= self._last_id
        )
        if origin is not None and (message.error is not None or not is_late):
            return self.pending.pop(origin.id, None)
        return None

    def _progress(self, params: Fields) -> bool:
        """Relay the progress of a request that is waiting, and tell whether there was one."""
        token = value_of(params.get("progressToken"))
        request = self.pending.get(token) if isinstance(token, int | float) else None
        if request is not None and (call := request.call) is not None and "progressToken" in call.meta:
            request.since = clock.now()
            call.sink.notify(
                "notifications/progress", {**params, "progressToken": call.meta["progressToken"]}
            )
        elif isinstance(token, int) and (abandoned := self._abandoned.get(token)):
            self._abandoned[token] = abandoned[0], clock.now() + _LINGERS
        return request is not None

    def _note_unclaimed(self, message: Message) -> None:
        """An error without an id may be about a notification, so it fails no request. Its words are shown."""
        if message.error is not None and not message.id and self._junk.take():
            self.last_junk = words_of_body(encode(message.error), self.secrets)
            logger.warning("%s: reported an error for no particular request: %s", self.name, self.last_junk)
        else:
            logger.debug("%s: dropped a reply that no call waits for", self.name)

    def _skip(self, data: Bytes) -> None:
        if data and not data.isspace() and self._junk.take():
            text = redact(data[:4000].decode(errors="replace"), self.secrets)[:200]
            self.last_junk = text
            logger.warning("%s: skipped output that is not a JSON-RPC message: %s", self.name, text)

    def _sweep(self) -> None:
        now = clock.now()
        timed = [request for request in self.pending.values() if request.timeout is not None]
        for request in timed:
            assert request.timeout is not None
            if request in self.paused or (request.call and request.call.client.identity in self.paused):
                request.since = now
            elif now - request.since >= request.timeout:
                self.forget(request, "The request timed out.")
                self.fail(request, ServerFailure(f"it timed out after {request.timeout:g} s (`timeout`)"))
        self._sweeping = bool(timed)
        if timed:
            self._loop.call_later(_SWEEP, self._sweep)

    def fail(self, request: Pending, failure: ServerFailure | RpcError, *, is_outage: bool = False) -> None:
        """`is_outage` marks an error that says more about the server than about the request."""
        self.pending.pop(request.id, None)
        if not request.reply.done():
            is_servers_fault = isinstance(failure, ServerFailure) and not isinstance(failure, Unsuited)
            if (is_servers_fault or is_outage) and (request.call or request.method.endswith("/list")):
                self.failure = Failure(redact(str(failure), self.secrets), time.time())
                self._failed_method = request.method
            request.reply.set_exception(failure)
            # Whoever sent it may have stopped caring; asyncio need not warn about that.
            request.reply.exception()

    def retire(self, reason: str) -> None:
        """Send no more, but let the requests under way end by themselves."""
        if not self.ended.done():
            self.ended.set_result(reason)

    def end(self, reason: str) -> None:
        self.retire(reason)
        if self.reader.backlog is not None:
            # A server's last reply may still be being read.
            self.reader.backlog.add_done_callback(lambda _: self.end(reason))
            return
        for request in list(self.pending.values()):
            self.fail(request, ServerFailure(reason))


def _is_bare(frame: Bytes) -> bool:
    """Recognise the reply that JavaScript writes when a result is `undefined`."""
    with suppress(UnicodeDecodeError, TooManyValues):
        return isinstance(frame, bytes) and fields_of(Raw(frame)).keys() == {"jsonrpc", "id"}
    return False
