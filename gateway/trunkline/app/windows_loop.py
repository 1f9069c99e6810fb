"""asyncio's event loop for Windows, with listeners that survive their clients.

When a client resets its connection while it is being accepted, the stock loop takes the error for the
listener's own and closes the listener for good (cpython#93821). Here the next client is accepted instead.
"""

import asyncio
import socket
import sys
from typing import Any

assert sys.platform == "win32"

# After an error that may be the system's, such as a lack of memory, which an instant retry would meet again.
_PAUSE = 0.05
# ERROR_UNEXP_NET_ERR, ERROR_NETNAME_DELETED, ERROR_CONNECTION_ABORTED,
# WSAEINVAL, WSAECONNABORTED, WSAECONNRESET and WSAENOTCONN.
_CLIENT_HAS_GONE = frozenset({59, 64, 1236, 10022, 10053, 10054, 10057})


def new_event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.ProactorEventLoop(_Proactor())
    loop.set_exception_handler(_report)
    return loop


def _has_gone(error: object) -> bool:
    return isinstance(error, OSError) and error.winerror in _CLIENT_HAS_GONE


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The stock loop logs a stack trace for each such client, from code of its own."""
    source = repr(context.get("future") or context.get("handle"))
    is_stock = "accept_coro" in source or "_call_connection_lost" in source
    if not (is_stock and _has_gone(context.get("exception"))):
        loop.default_exception_handler(context)


class _Proactor(asyncio.IocpProactor):
    """Accepts until a connection is made or the listener is closed."""

    def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
        return asyncio.ensure_future(self._accept(listener))

    async def _accept(self, listener: socket.socket) -> Any:
        while True:
            try:
                return await super().accept(listener)
            except OSError as error:
                if listener.fileno() == -1:
                    raise
                await asyncio.sleep(0 if _has_gone(error) else _PAUSE)
