"""The connections to one server, which all of its instances share.

Credentials, cookies and sessions travel in each request and never belong to a connection, so thousands of
users need only as many connections as they have requests under way. Servers do not share connections with
each other, even on one host.
"""

import asyncio
from functools import partial
from time import monotonic
from typing import ClassVar

from trunkline.upstream.transports.http.connection import ClientConnection
from trunkline.upstream.transports.http.dialing import Dialer
from trunkline.upstream.transports.http.stream_budget import StreamBudget

# Servers commonly close an idle connection after 5 s. A request that races with that close may or may
# not have run, so connections are given up sooner.
_KEEP_ALIVE = 3.0


class ConnectionPool:
    """Keeps idle connections for a moment, and hands out the one that was used last."""

    _by_server: ClassVar[dict[tuple[asyncio.AbstractEventLoop, str], "ConnectionPool"]] = {}

    def __init__(self, loop: asyncio.AbstractEventLoop, server: str) -> None:
        self.streams = StreamBudget()
        # Thousands of sessions may end together, and each request under way takes a descriptor.
        self.session_endings = asyncio.Semaphore(64)
        self._loop = loop
        self._server = server
        self._clients = 0
        self._idle: dict[Dialer, list[tuple[ClientConnection, float]]] = {}
        self._sweep_timer: asyncio.TimerHandle | None = None
        # None until a second request on some connection has shown it.
        self._keeps_alive: bool | None = None

    @classmethod
    def join(cls, server: str) -> "ConnectionPool":
        """Return a server's pool. Each `join` is followed by a `leave`."""
        key = asyncio.get_running_loop(), server
        pool = cls._by_server.get(key) or cls._by_server.setdefault(key, cls(*key))
        pool._clients += 1
        return pool

    def leave(self) -> None:
        self._clients -= 1
        if not self._clients:
            del self._by_server[self._loop, self._server]
            self._sweep(0)

    def take_idle(self, dialer: Dialer) -> ClientConnection | None:
        idle = self._idle.get(dialer)
        while idle:
            connection, since = idle.pop()
            age = monotonic() - since
            if age < _KEEP_ALIVE and connection.is_open():
                return connection
            connection.close()
            if age < 0.5:
                self.note_early_close()
        return None

    async def dial(self, dialer: Dialer) -> ClientConnection:
        connection = ClientConnection(partial(self._put, dialer))
        await dialer.dial(connection)
        return connection

    def note_early_close(self) -> None:
        """Stop keeping connections if the server closes each after one response, without saying so."""
        self._keeps_alive = bool(self._keeps_alive)

    def _put(self, dialer: Dialer, connection: ClientConnection) -> None:
        if connection.responses > 1:
            self._keeps_alive = True
        if not self._clients or self._keeps_alive is False:
            connection.close()
            return
        self._idle.setdefault(dialer, []).append((connection, monotonic()))
        if self._sweep_timer is None:
            self._sweep_timer = self._loop.call_later(_KEEP_ALIVE, self._sweep, _KEEP_ALIVE)

    def _sweep(self, longest: float) -> None:
        if self._sweep_timer is not None:
            self._sweep_timer.cancel()
        oldest = monotonic() - longest
        for dialer, idle in list(self._idle.items()):
            for connection, since in idle:
                if since <= oldest:
                    connection.close()
            idle[:] = [entry for entry in idle if entry[1] > oldest]
            if not idle:
                del self._idle[dialer]
        self._sweep_timer = self._loop.call_later(1, self._sweep, longest) if self._idle else None
