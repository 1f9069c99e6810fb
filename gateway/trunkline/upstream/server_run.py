"""One run of a server: its process or HTTP session, from start to handshake to close."""

import asyncio
import socket
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from trunkline.config.launch.prepare import Launch, prepare
from trunkline.config.models import ServerConfig
from trunkline.core.caller import Caller
from trunkline.core.listing import ServerInfo
from trunkline.core.loops import VIA_VARIABLE
from trunkline.core.redaction import Redaction
from trunkline.protocol.errors import ServerFailure
from trunkline.upstream.connection import Connection, MessageHandler
from trunkline.upstream.handshake import shake_hands
from trunkline.upstream.oauth.source import TokenSource
from trunkline.upstream.process.child import Child
from trunkline.upstream.runtime import Runtime
from trunkline.upstream.transports.stdio import StdioTransport
from trunkline.util.tasks import wait_for_all

if TYPE_CHECKING:
    from trunkline.upstream.sandbox.confinement import Confinement
    from trunkline.upstream.singleton import SingletonTransport
    from trunkline.upstream.transports.http.client import HttpClient


class ServerRun:
    """Owns the process, the transport and the connection of one start of an instance."""

    def __init__(
        self,
        config: ServerConfig,
        owner: Caller,
        runtime: Runtime,
        listener: MessageHandler,
        credentials: TokenSource | None,
    ) -> None:
        """Raises `ConfigError` if the settings cannot be filled in."""
        self._config = config
        self._runtime = runtime
        self._credentials = credentials
        port = _free_port() if config.command and config.url else None
        self._launch: Launch = prepare(config, owner.user or None, owner.headers, port)
        if self._launch.command:
            self._launch.env[VIA_VARIABLE] = runtime.loops.variable_for(config.name)
        self.sandbox: Confinement | None = None
        if config.sandbox:
            from trunkline.upstream.sandbox import confinement

            self.sandbox = confinement.Confinement(config, owner, self._launch, runtime.protected_things)
            self._launch = replace(self._launch, env=self.sandbox.env, sandbox=self.sandbox)
        self._closers = AsyncExitStack()
        self.connection = Connection(
            config.name,
            listener,
            runtime.config.limits.message_bytes,
            self._launch.secrets,
            runtime.quotas,
            runtime.turns,
        )
        self.connection.redaction = Redaction(self._launch.credentials, config.patterns)
        self.child: Child | None = None
        self._singleton: SingletonTransport | None = None
        self.probed = False
        self.warnings: list[str] = []
        self.closed = asyncio.Event()

    @property
    def pid(self) -> int | None:
        return self.child.pid if self.child else None

    @property
    def holder(self) -> int | None:
        """The process that holds the server, if it is a singleton."""
        return self._singleton.holder if self._singleton else None

    def last_lines(self) -> list[str]:
        if self.child is None:
            return self._singleton.output if self._singleton else []
        # A program that is no MCP server may have said so on its standard output.
        junk = self.connection.last_junk
        return self.child.last_lines() or ([junk] if junk else [])

    def follow_limits(self) -> None:
        self.connection.limit = self._runtime.config.limits.message_bytes
        if isinstance(self.child, StdioTransport):
            self.child.follow_limit()

    async def start(self) -> None:
        """Start the process, if there is one. It gets ready while the first client is awaited."""
        if self._launch.command is None:
            return
        if self._config.singleton and self._runtime.client_profile.single:
            from trunkline.upstream.singleton import SingletonTransport

            self._singleton = self.connection.transport = SingletonTransport(
                self.connection, self._config, self._runtime.config
            )
            self._closers.push_async_callback(self._singleton.close)
            await self._singleton.start()
            return
        if self._launch.url is None:
            self.child = self.connection.transport = StdioTransport(
                self.connection, self._launch, self._runtime.reaper
            )
        else:
            self.child = Child(self._config.name, self._launch, self._runtime.reaper, self.connection.end)
        self._closers.push_async_callback(self.child.close)
        await self.child.start()

    async def greet(self, eras: tuple[str, ...], offer: dict[str, Any], info: Any) -> ServerInfo:
        if self._singleton:
            # The holder speaks both eras, and the server's own is the holder's concern.
            return await shake_hands(self.connection, eras[:1], offer, info)
        if open_adapter := self._runtime.adapter_for(self._config):
            adapter = await open_adapter(self.connection, self._config, self._launch, self._open_http)
            self.connection.transport, self.warnings = adapter, adapter.warnings
            self._closers.push_async_callback(adapter.close)
            return await shake_hands(self.connection, ("legacy",), offer, info)
        if self._launch.url is None:
            self.probed = eras == ("modern", "legacy")
            return await shake_hands(self.connection, eras, offer, info)
        from trunkline.upstream.remote import open_remote

        if self.child:
            await self._await_port(self._launch.url)
        http = self._open_http(self._launch.url, True)
        self._closers.push_async_callback(http.close)
        handshake = partial(shake_hands, self.connection, offer=offer, info=info)
        return await open_remote(
            self.connection, http, self._closers, handshake, eras, sse_first=self._config.transport == "sse"
        )

    def _open_http(self, url: str, with_credentials: bool) -> "HttpClient":
        from trunkline.upstream.transports.http.client import HttpClient

        launch = replace(self._launch, url=url, headers=self._launch.headers if with_credentials else {})
        credentials = self._credentials if with_credentials else None
        http = HttpClient(self._config.name, launch, credentials, self._runtime.loops)
        http.report_tokens_to(self.connection.redaction.add_token)
        return http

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
