"""Tells a hung server from a busy one."""

from collections.abc import Callable
from contextlib import suppress

from trunkline.protocol.errors import ServerFailure
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.handshake import own_meta
from trunkline.upstream.runtime import Runtime
from trunkline.util import clock
from trunkline.util.tasks import wait_for_all, wait_for_any

# A blocking call that is made within this share of a ping's time may have got ahead of its answer.
_OVERTAKING = 0.1


async def end_when_hung(connection: Connection, runtime: Runtime, *, is_child: bool) -> None:
    """Ping after a call went unanswered, and a child after any long silence too.

    A remote server gets no routine pings, since its requests may be metered.
    """
    while not connection.ended.done():
        heard = connection.replies_heard
        with suppress(TimeoutError):
            async with clock.timeout(runtime.config.limits.hung_after if is_child else None):
                await connection.check_wanted.wait()
        if connection.check_wanted.is_set() or connection.replies_heard == heard:
            connection.check_wanted.clear()
            hung_after = runtime.config.limits.hung_after
            if await _is_hung(connection, hung_after):
                connection.end(f"it left a ping unanswered for {hung_after:g} s")
            await clock.sleep(min(hung_after, 1))


def send_ping(connection: Connection, timeout: float | None = None) -> Pending:
    method = "server/discover" if connection.modern else "ping"
    return connection.send(method, {}, own_meta(connection), timeout)


def _send_list(connection: Connection) -> Pending:
    return connection.send("tools/list", {}, own_meta(connection), None)


async def _is_hung(connection: Connection, hung_after: float) -> bool:
    heard = connection.replies_heard
    probes: list[Pending] = []

    async def is_answered(send: Callable[[Connection], Pending], seconds: float) -> bool:
        with suppress(ServerFailure):
            probes.append(send(connection))
        replies = [probe.reply for probe in probes]
        await (wait_for_any(replies, seconds) if replies else clock.sleep(seconds))
        return any(reply.done() for reply in replies)

    try:
        if await is_answered(send_ping, hung_after * _OVERTAKING):
            return False
        # A server that does one thing at a time may be busy with any of these. Later calls do not
        # count, or steady traffic would keep a frozen server in place for ever.
        earlier = [request.reply for request in connection.pending.values() if request.call]
        # Some hand-written servers ignore every method that they do not know, pings included.
        if await is_answered(_send_list, hung_after * (1 - _OVERTAKING)):
            return False
        while connection.replies_heard == heard and not all(reply.done() for reply in earlier):
            await wait_for_all(earlier, 1)
        return connection.replies_heard == heard
    finally:
        for probe in probes:
            connection.forget(probe, "No longer needed.")
            if probe.reply.done():
                # An error is a sign of life too. Taking it keeps asyncio from logging it.
                probe.reply.exception()
