"""Tells a hung server from a busy one."""

from contextlib import suppress

from trunkline.protocol.errors import RpcError, ServerFailure
from trunkline.upstream.connection import Connection, Pending
from trunkline.upstream.handshake import own_meta
from trunkline.upstream.runtime import Runtime
from trunkline.util import clock
from trunkline.util.tasks import wait_for_all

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
                await connection.doubt.wait()
        if connection.doubt.is_set() or connection.replies_heard == heard:
            connection.doubt.clear()
            hung_after = runtime.config.limits.hung_after
            if await _is_hung(connection, hung_after):
                connection.end(f"it left a ping unanswered for {hung_after:g} s")
            await clock.sleep(min(hung_after, 1))


def send_ping(connection: Connection) -> Pending:
    return connection.send("server/discover" if connection.modern else "ping", {}, own_meta(connection), None)


async def _is_hung(connection: Connection, hung_after: float) -> bool:
    heard = connection.replies_heard
    try:
        ping = send_ping(connection)
    except ServerFailure:
        ping = None
    try:
        if await _is_answered(ping, hung_after * _OVERTAKING):
            return False
        # A server that does one thing at a time may be busy with any of these. Later calls are no
        # excuse, or steady traffic would keep a frozen server in place for ever.
        excuses = [request.reply for request in connection.pending.values() if request.call]
        if await _is_answered(ping, hung_after * (1 - _OVERTAKING)):
            return False
        while connection.replies_heard == heard and not all(reply.done() for reply in excuses):
            await wait_for_all(excuses, 1)
        return connection.replies_heard == heard
    finally:
        if ping is not None:
            connection.forget(ping, "No longer needed.")


async def _is_answered(ping: Pending | None, seconds: float) -> bool:
    if ping is None:
        await clock.sleep(seconds)
        return False
    await wait_for_all([ping.reply], seconds)
    if ping.reply.done():
        with suppress(RpcError, ServerFailure):
            ping.reply.result()
    return ping.reply.done()
