"""Tells a hung server from a busy one."""

import asyncio
from contextlib import suppress

from trunkline.protocol.errors import RpcError, ServerFailure
from trunkline.upstream.background import wait_for_all
from trunkline.upstream.connection import Connection
from trunkline.upstream.handshake import own_meta


async def end_when_hung(connection: Connection, hung_after: float, *, is_child: bool) -> None:
    """Ping after a call went unanswered, and a child after any long silence too.

    A remote server gets no routine pings, since its requests may be metered.
    """
    while not connection.ended.done():
        heard = connection.frames_heard
        with suppress(TimeoutError):
            await asyncio.wait_for(connection.doubt.wait(), hung_after if is_child else None)
        if connection.doubt.is_set() or connection.frames_heard == heard:
            connection.doubt.clear()
            if await _is_hung(connection, hung_after):
                connection.end(f"it left a ping unanswered for {hung_after:g} s")
            await asyncio.sleep(min(hung_after, 1))


async def _is_hung(connection: Connection, hung_after: float) -> bool:
    heard = connection.frames_heard
    # A server that does one thing at a time may be busy with any of these. Calls made after the ping
    # are no excuse, or steady traffic would keep a frozen server in place for ever.
    earlier = [request.reply for request in connection.pending.values() if request.call]
    try:
        ping = connection.send(
            "server/discover" if connection.modern else "ping", {}, own_meta(connection), None
        )
    except ServerFailure:
        ping = None
    try:
        if ping is None:
            await asyncio.sleep(hung_after)
        else:
            await wait_for_all([ping.reply], hung_after)
            if ping.reply.done():
                with suppress(RpcError, ServerFailure):
                    ping.reply.result()
                return False
        while connection.frames_heard == heard and not all(reply.done() for reply in earlier):
            await wait_for_all(earlier, 1)
        return connection.frames_heard == heard
    finally:
        if ping is not None:
            connection.forget(ping, "No longer needed.")
