"""The test server on Streamable HTTP, and as a REST service."""

import asyncio
import ssl

import httptools

from .replies import Replies

_JSON = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
_STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_EMPTY = b"HTTP/1.1 %b\r\ncontent-length: 0\r\n\r\n"


class Connection(asyncio.Protocol):
    def __init__(self, replies: Replies, streams: bool) -> None:
        self._replies = replies
        self._streams = streams
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._write = transport.write

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._url = url

    def on_message_complete(self) -> None:
        body = b"".join(self._body)
        self._body.clear()
        if self._url.startswith(b"/echo/"):
            reply = b'{"token":"%b"}' % self._url.removeprefix(b"/echo/")
            self._write(_JSON % (len(reply), reply))
        elif self._parser.get_method() != b"POST":
            self._write(_EMPTY % b"405 Method Not Allowed")
        elif not (messages := self._replies.to(body)):
            self._write(_EMPTY % b"202 Accepted")
        elif self._streams:
            events = b"".join(b"event: message\ndata: %b\n\n" % message for message in messages)
            self._write(b"%b%x\r\n%b\r\n0\r\n\r\n" % (_STREAM, len(events), events))
        else:
            self._write(_JSON % (len(messages[-1]), messages[-1]))


async def serve(replies: Replies, port: int, streams: bool, pem: str = "") -> None:
    """Serve HTTPS if `pem` names a file with a certificate and its key."""
    tls = None
    if pem:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pem)
    server = await asyncio.get_running_loop().create_server(
        lambda: Connection(replies, streams), "127.0.0.1", port, backlog=2048, ssl=tls
    )
    await server.serve_forever()
