"""One run of a server: its process or HTTP session, from start to handshake to close."""

import asyncio
import importlib
import socket
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from trunkline.config.launch import Launch, prepare
from trunkline.config.models import ServerConfig
from trunkline.protocol.errors import ServerFailure
from trunkline.upstream.background import wait_for_all
from trunkline.upstream.caller import Caller
from trunkline.upstream.child import Child
from trunkline.upstream.connection import Connection, Listener
from trunkline.upstream.handshake import Greeting, shake_hands
from trunkline.upstream.oauth import Login
from trunkline.upstream.pipes import Pipes
from trunkline.upstream.site import Site

if TYPE_CHECKING:
    from trunkline.upstream.web import Web


class Link:
    def __init__(
        self, config: ServerConfig, owner: Caller, site: Site, listener: Listener, login: Login | None
    ) -> None:
        """Raises `ConfigError` if the settings cannot be filled in."""
        self._config = config
        self._site = site
        self._login = login
        port = _free_port() if config.command and config.url else None
        self._launch: Launch = prepare(config, owner.user or None, owner.headers, port)
        self._closers = AsyncExitStack()
        self.connection = Connection(
            config.name, listener, site.config.limits.message_bytes, self._launch.secrets
        )
        self.child: Child | None = None
        self.probed = False
        self.closed = asyncio.Event()

    def follow_limits(self) -> None:
        self.connection.limit = self._site.config.limits.message_bytes
        if isinstance(self.child, Pipes):
            self.child.follow_limit()

    async def start(self) -> None:
        """Start the process, if there is one. It gets ready while the first client is awaited."""
        if self._launch.command is None:
            return
        if self._launch.url is None:
            self.child = self.connection.transport = Pipes(self.connection, self._launch, self._site.reaper)
        else:
            self.child = Child(self._config.name, self._launch, self._site.reaper, self.connection.end)
        self._closers.push_async_callback(self.child.close)
        await self.child.start()

    async def greet(self, eras: tuple[str, ...], offer: dict[str, Any], info: Any) -> Greeting:
        if self._launch.url is None:
            self.probed = eras == ("modern", "legacy")
            return await shake_hands(self.connection, eras, offer, info)
        # aiohttp takes a sixth of a second to import, in which other servers' calls should go on.
        await asyncio.to_thread(importlib.import_module, "trunkline.upstream.sse")
        from trunkline.upstream.web import Web

        if self.child:
            await self._await_port(self._launch.url)
        web = Web(self._config.name, self._launch, self._login)
        self._closers.push_async_callback(web.close)
        return await self._greet_over_http(web, eras, offer, info)

    async def _greet_over_http(
        self, web: "Web", eras: tuple[str, ...], offer: dict[str, Any], info: Any
    ) -> Greeting:
        from trunkline.upstream.sse import Sse
        from trunkline.upstream.streamable import Streamable
        from trunkline.upstream.web import Rejected

        rejection = None
        if self._config.transport != "sse":
            self.connection.transport = streamable = Streamable(self.connection, web)
            self._closers.push_async_callback(streamable.close)
            try:
                greeting = await shake_hands(self.connection, eras, offer, info)
            except Rejected as error:
                if error.status not in (400, 404, 405):
                    raise
                rejection = error
            else:
                if not self.connection.modern:
                    await streamable.listen()
                return greeting
        self.connection.transport = sse = Sse(self.connection, web)
        self._closers.push_async_callback(sse.close)
        try:
            await sse.start()
        except ServerFailure as failure:
            raise ServerFailure(f"{rejection}; check its `url`") if rejection else failure from None
        return await shake_hands(self.connection, ("legacy",), offer, info)

    async def _await_port(self, url: str) -> None:
        address = urlsplit(url)
        while not self.connection.ended.done():
            with suppress(OSError):
                _, writer = await asyncio.open_connection(address.hostname, address.port or address.scheme)
                writer.close()
                return
            await wait_for_all([self.connection.ended], 0.05)
        raise ServerFailure(self.connection.ended.result())

    async def close(self, reason: str) -> None:
        self.connection.end(reason)
        try:
            await self._closers.aclose()
        finally:
            self.closed.set()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
