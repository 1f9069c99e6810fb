"""A remote server, or a proxy, whose next answers a test decides."""

import json
import select
import socket
import ssl
from collections import deque
from contextlib import contextmanager, suppress

from tests.support.handler import LoopbackServer, QuietHandler

RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "done"}]},
    "ping": {},
}


class Handler(QuietHandler):
    def setup(self):
        self.disable_nagle_algorithm = self.request.family == socket.AF_INET
        super().setup()

    def handle(self):
        with suppress(OSError):
            super().handle()

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def fail(self, message, status=200):
        reply = {"jsonrpc": "2.0", "id": self.message["id"], "error": {"code": -32603, "message": message}}
        self.answer(status, json.dumps(reply).encode(), Content_Type="application/json")

    def hang_up(self, data=b""):
        self.wfile.write(data)
        self.close_connection = True

    def flood(self, piece):
        """Repeat a piece of an event stream until the gateway hangs up."""
        self.hang_up(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        self.wfile.write(b'data: {"jsonrpc":"2.0","id":"first","method":"ping"}\n\n')
        while True:
            self.wfile.write(piece * (2**18 // len(piece)))

    def reply(self):
        outcome = {"error": {"code": -32601, "message": "Method not found"}}
        if self.message["method"] in RESULTS:
            outcome = {"result": RESULTS[self.message["method"]]}
        return json.dumps({"jsonrpc": "2.0", "id": self.message["id"], **outcome}).encode()

    def do_GET(self):
        if self.server.stream:
            self.server.stream(self)
        elif self.headers["Last-Event-ID"] and self.server.resumed:
            self.answer(200, self.server.resumed, Content_Type="text/event-stream")
        else:
            self.answer(405)

    def do_DELETE(self):
        self.answer(200)

    def do_POST(self):
        self.message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.peers.add(self.connection)
        self.server.seen.append((self.message.get("method"), self.path, self.headers))
        if self.server.outage:
            self.answer(self.server.outage)
        elif self.path == "/register":
            self.answer(201, json.dumps({**self.message, "client_id": "one"}).encode())
        elif self.path in self.server.moved:
            self.answer(307, Location=self.server.moved[self.path])
        elif self.message.get("method") == "tools/call" and self.server.faults:
            self.server.faults.popleft()(self)
        elif "id" in self.message and "method" in self.message:
            self.answer(200, self.reply(), Content_Type="application/json", Mcp_Session_Id="one")
        else:
            self.answer(202)

    def do_CONNECT(self):
        self.server.seen.append(("CONNECT", self.path, self.headers))
        if self.server.tunnel is None:
            return self.answer(407)
        with socket.create_connection(("127.0.0.1", self.server.tunnel)) as far:
            self.hang_up(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while data := (end := select.select(list(other), [], [])[0][0]).recv(2**16):
                other[end].sendall(data)
        return None


@contextmanager
def remote(certificate=None):
    """Each of `faults` answers one call. As a proxy, it answers for any host, or tunnels to a local port."""
    server = LoopbackServer(Handler)
    server.faults, server.seen, server.moved, server.tunnel, server.resumed = deque(), [], {}, None, None
    server.stream, server.outage, server.peers = None, None, set()
    server.url = f"{server.origin}/mcp"
    server.calls = lambda: [headers for method, _, headers in server.seen if method == "tools/call"]
    if certificate:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        yield server
