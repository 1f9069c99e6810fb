"""Carries messages to a gateway on bare asyncio protocols, so that the generator stays light."""

import asyncio
import subprocess
from collections.abc import Callable
from urllib.parse import urlsplit

import httptools

Receiver = Callable[[bytes], None]


class Failure(Exception):
    """A reply was wrong, or none came."""


class Lines(asyncio.Protocol):
    """Hands over each line, at a cost that is linear in its length."""

    def __init__(self, receive: Receiver, ended: Callable[[], None] = lambda: None) -> None:
        self._receive = receive
        self._ended = ended
        self._pieces: list[bytes] = []

    def data_received(self, data: bytes) -> None:
        start = 0
        while (end := data.find(b"\n", start)) >= 0:
            line = b"".join([*self._pieces, data[start:end]])
            self._pieces.clear()
            self._receive(line)
            start = end + 1
        self._pieces.append(data[start:])

    def connection_lost(self, _: Exception | None) -> None:
        self._ended()


def events(receive: Receiver) -> Receiver:
    """Return a reader of server-sent events that hands over their data."""

    def on_line(line: bytes) -> None:
        if line.startswith(b"data:") and (data := line[5:].strip()):
            receive(data)

    return Lines(on_line).data_received


class Connection(asyncio.Protocol):
    """One keep-alive HTTP connection."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._finished: asyncio.Future[None] | None = None

    def request(self, data: bytes, receive: Receiver, endless: bool = False) -> asyncio.Future[None]:
        """Send a request. The future ends with its reply, or with the headers of an endless one."""
        self.headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self._receive = receive
        self._endless = endless
        self._finished = asyncio.get_running_loop().create_future()
        self.transport.write(data)
        return self._finished

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, _: Exception | None) -> None:
        self._finish("the connection was closed")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        streams = self.headers.get(b"content-type", b"").startswith(b"text/event-stream")
        self._read = events(self._receive) if streams else self._body.append
        if streams and self._endless:
            self._finish()

    def on_body(self, data: bytes) -> None:
        self._read(data)

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        if status == 200 and self._body:
            self._receive(b"".join(self._body))
        self._finish(f"HTTP {status}" if status >= 300 else None)

    def _finish(self, problem: str | None = None) -> None:
        if self._finished is None or self._finished.done():
            return
        if problem:
            self._finished.set_exception(Failure(problem))
        else:
            self._finished.set_result(None)


class Transport:
    async def open(self, receive: Receiver, ended: Callable[[], None]) -> None:
        raise NotImplementedError

    async def send(self, message: bytes, headers: str) -> None:
        raise NotImplementedError

    async def prepare(self, callers: int) -> None:
        """Do before a round what should not be timed in it."""

    def close(self) -> None:
        raise NotImplementedError


class Stdio(Transport):
    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    async def open(self, receive: Receiver, ended: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()
        self._output, _ = await loop.connect_read_pipe(lambda: Lines(receive, ended), self._process.stdout)
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, self._process.stdin)

    async def send(self, message: bytes, headers: str) -> None:
        self._input.write(message + b"\n")

    def close(self) -> None:
        self._input.close()
        self._output.close()


class StreamableHttp(Transport):
    """One session, with a connection for each caller."""

    def __init__(self, url: str, credential: str | None = None) -> None:
        self._address = urlsplit(url)
        self.origin = f"http://{self._address.netloc}"
        self._path = self._address.path
        self._headers = f"host: {self._address.netloc}\r\naccept: application/json, text/event-stream\r\n"
        if credential:
            self._headers += f"authorization: Bearer {credential}\r\n"
        self._session = ""
        self._idle: list[Connection] = []
        self._opened: list[Connection] = []

    async def open(self, receive: Receiver, ended: Callable[[], None]) -> None:
        self._receive = receive

    async def send(self, message: bytes, headers: str) -> None:
        connection = self._idle.pop() if self._idle else await self._connect()
        head = (
            f"POST {self._path} HTTP/1.1\r\n{self._headers}{self._session}{headers}"
            f"content-type: application/json\r\ncontent-length: {len(message)}\r\n\r\n"
        )
        await connection.request(head.encode() + message, self._receive)
        if not self._session and (session := connection.headers.get(b"mcp-session-id")):
            self._session = f"mcp-session-id: {session.decode()}\r\n"
        self._idle.append(connection)

    async def listen(self, receive: Receiver) -> None:
        """Open the GET stream."""
        head = f"GET {self._path} HTTP/1.1\r\n{self._headers}{self._session}\r\n"
        connection = self._idle.pop() if self._idle else await self._connect()
        await connection.request(head.encode(), receive, endless=True)

    async def prepare(self, callers: int) -> None:
        # Gateways drop connections that sat idle during the others' rounds.
        for connection in self._idle:
            connection.transport.close()
        self._idle = [await self._connect() for _ in range(callers)]

    def close(self) -> None:
        for connection in self._opened:
            connection.transport.close()

    async def _connect(self) -> Connection:
        loop = asyncio.get_running_loop()
        _, connection = await loop.create_connection(Connection, self._address.hostname, self._address.port)
        self._opened.append(connection)
        return connection


class Sse(StreamableHttp):
    """The older transport: a stream names the address to post to, and carries the replies."""

    async def open(self, receive: Receiver, ended: Callable[[], None]) -> None:
        await super().open(receive, ended)
        endpoint: asyncio.Future[bytes] = asyncio.get_running_loop().create_future()
        while True:
            try:
                await self.listen(
                    lambda data: receive(data) if endpoint.done() else endpoint.set_result(data)
                )
                break
            except Failure:
                # mcp-hub listens before it is ready, and answers 500 meanwhile.
                await asyncio.sleep(0.005)
        self._path = (await endpoint).decode()
