"""Answers a client's messages, in either era, for both fronts."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from time import monotonic

from msgspec import UNSET, Struct

from trunkline.core.call import Call, CallRecord, CancelReason
from trunkline.core.caller import Caller
from trunkline.core.quotas import SMALL_FRAME, Claim, UserQuota
from trunkline.front import legacy, modern
from trunkline.front.channel import ClientChannel
from trunkline.front.session import InFlightRequests, Session
from trunkline.gateway import Gateway
from trunkline.observe.log import logger
from trunkline.protocol import envelope, headers
from trunkline.protocol.counting import FEW_BYTES, Bytes, TooManyValues
from trunkline.protocol.envelope import Message, Unreadable
from trunkline.protocol.errors import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    LimitReached,
    RpcError,
    drop_tracebacks,
)
from trunkline.protocol.wire import Fields, Frame, Pieces, text_of, value_of

SHUTTING_DOWN = "The gateway is shutting down."

# Seconds for which the members of a batch are started before others get a turn.
_BATCH_TURN = 0.005
_PARAM = headers.PARAM.encode()


class RequestContext(Struct):
    """Where a message came from."""

    caller: Caller
    quota: UserQuota
    channel: ClientChannel
    in_flight: InFlightRequests
    # None for a modern request.
    session: Session | None
    # None on stdio.
    headers: Mapping[bytes, bytes] | None


class RequestHandler:
    """Turns a client's requests into calls, and their outcomes into replies."""

    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self._loop = asyncio.get_running_loop()
        self._is_traced = gateway.is_traced
        # Set at shutdown, which ends the listen requests in good order.
        self.closing = asyncio.Event()
        gateway.pipeline.serve(legacy.handlers(gateway) | modern.handlers(gateway, self.closing))

    async def parse(self, data: Bytes) -> Message | list[bytes]:
        """Read a message, in turns with other work unless it is small. Raises `Unreadable`."""
        return await self.gateway.runtime.turns.run(envelope.parse_in_steps(data), len(data))

    async def answer(
        self, message: Message, meta: Fields, context: RequestContext
    ) -> tuple[Frame | None, int]:
        """Return the reply to a request, and its error code or 0. A cancelled request has no reply."""
        # Finding the running loop costs a system call before Python 3.12.
        task = asyncio.current_task(self._loop)
        assert task is not None
        context.in_flight.tasks[task] = message.id
        try:
            result = await self.gateway.pipeline.handle(self._call_of(message, meta, context))
            frame = envelope.large_reply(message.id, result if context.session else modern.finish(result))
            if len(frame) > SMALL_FRAME:
                context.quota.make_room(len(frame))
            return frame, 0
        except RpcError as error:
            drop_tracebacks(error)
            failure = error if context.session else modern.finish_error(error)
        except asyncio.CancelledError as cancellation:
            task.uncancel()
            drop_tracebacks(cancellation)
            if not cancellation.args or isinstance(cancellation.args[0], CancelReason):
                return None, 0
            failure = RpcError(INTERNAL_ERROR, cancellation.args[0])
        except Exception:
            logger.exception("Internal error in %s; please report it", message.method)
            failure = RpcError(INTERNAL_ERROR, "Internal error in the gateway; its log has the details.")
        finally:
            del context.in_flight.tasks[task]
        frame = envelope.refusal(message.id, failure)
        try:
            if len(frame) > SMALL_FRAME:
                context.quota.make_room(len(frame))
        except LimitReached as limit:
            return envelope.refusal(message.id, limit), limit.code
        return frame, failure.code

    def _call_of(self, message: Message, meta: Fields, context: RequestContext) -> Call:
        method, params, caller = message.method or "", message.params or {}, context.caller
        params.pop("_meta", None)
        record = CallRecord(message.size)
        if self._is_traced:
            record.transport = "stdio" if context.headers is None else "http"
            if context.headers and "traceparent" not in meta:
                meta |= _trace_context(context.headers)
        if context.session:
            client = context.session.client
            return Call(method, params, meta, client, context.channel, caller, record, message.id)
        try:
            client = modern.client_of(method, params, meta, caller.user, context.headers)
        except RpcError as error:
            self.gateway.observer.malformed(caller, method, params, error)
            raise
        if caller.session and context.headers is None:
            client.identity = caller.session
        self.gateway.introduce(client)
        call = Call(method, params, meta, client, context.channel, caller, record, message.id)
        if context.headers is not None and method == "tools/call":
            call.mirrored, call.client_mirrors = _mirrored(context.headers), True
        return call

    def take(self, message: Message, context: RequestContext) -> None:
        """Take a notification, or an answer to a question."""
        if message.method == "notifications/cancelled":
            params = message.params or {}
            context.in_flight.cancel(value_of(params.get("requestId")), text_of(params.get("reason")))
        elif context.session is None:
            pass
        elif message.method is None:
            context.session.take_answer(message)
        else:
            with suppress(TooManyValues):
                legacy.take_notice(
                    self.gateway, context.session, context.caller, message.method, message.params or {}
                )

    async def answer_batch(self, members: list[bytes], context: RequestContext) -> tuple[Frame | None, int]:
        most = self.gateway.config.limits.calls_per_user
        if context.session is None:
            problem = "Batches are for the legacy era, after initialize. Send them singly."
        elif not 0 < len(members) <= most:
            problem = f"A batch holds from 1 to {most} messages (limits.callsPerUser)."
        else:
            return await self._answer_members(members, context), 0
        return envelope.refusal(None, RpcError(INVALID_REQUEST, problem)), INVALID_REQUEST

    async def _answer_members(self, members: list[bytes], context: RequestContext) -> Frame | None:
        """Answer all at once, counting each reply from when it is ready until the last one is."""
        replies: list[Frame | None] = [None] * len(members)
        # The members are copies of the request's parts.
        task, size = asyncio.current_task(), sum(map(len, members))
        assert task is not None
        claim = Claim(task.cancel)
        context.quota.hold(claim, size)

        async def answer(place: int, message: Message) -> None:
            nonlocal size
            replies[place] = reply = await self._answer_member(message, context)
            size += len(reply or b"")
            context.quota.hold(claim, size)

        try:
            async with asyncio.TaskGroup() as answering:
                until = monotonic() + _BATCH_TURN
                for place, member in enumerate(members):
                    try:
                        parsed = (
                            await self.parse(member) if len(member) > FEW_BYTES else envelope.parse(member)
                        )
                        answering.create_task(answer(place, envelope.single(parsed)))
                    except Unreadable as problem:
                        replies[place] = envelope.refusal(problem.id, problem)
                    if place % 32 == 31 or monotonic() > until:
                        await asyncio.sleep(0)
                        until = monotonic() + _BATCH_TURN
        finally:
            context.quota.release(claim)
        parts = [part for reply in replies if reply for part in (b",", reply)]
        return Pieces(b"[", *parts[1:], b"]") if parts else None

    async def _answer_member(self, message: Message, context: RequestContext) -> Frame | None:
        if message.method == "initialize":
            return envelope.refusal(
                message.id, RpcError(INVALID_REQUEST, "initialize cannot be part of a batch.")
            )
        if is_request(message):
            return (await self.answer(message, envelope.meta_of(message.params or {}), context))[0]
        self.take(message, context)
        return None

    def open(self, session: Session) -> None:
        self.gateway.subscriptions.join(session.listener)

    def close(self, session: Session, reason: str) -> None:
        session.end(reason)
        self.gateway.subscriptions.leave(session.listener)
        self.gateway.catalog.end_session(session.id)


def is_request(message: Message) -> bool:
    return message.method is not None and message.id is not UNSET


def _trace_context(received: Mapping[bytes, bytes]) -> dict[str, str]:
    names = (b"traceparent", b"tracestate")
    return {name.decode(): received[name].decode("latin-1") for name in names if name in received}


def _mirrored(received: Mapping[bytes, bytes]) -> dict[str, str]:
    if b" ".join(received).find(_PARAM) < 0:
        return {}
    return {
        name.decode(): value.decode("latin-1") for name, value in received.items() if name.startswith(_PARAM)
    }
