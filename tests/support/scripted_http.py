"""The scripted server's HTTP transports. They are strict, so that a gateway's missing header shows."""

import json
import os
import queue
import select
from contextlib import suppress
from http.server import ThreadingHTTPServer

from tests.support.handler import QuietHandler
from tests.support.scripted_headers import mirrored
from tests.support.scripted_request import META, MODERN, Peer
from tests.support.scripted_server import encode

STATUS = {-32020: 400, -32021: 400, -32022: 400, -32601: 404}


class Session(Peer):
    def __init__(self):
        self.id = os.urandom(8).hex()
        self.outbox = queue.SimpleQueue()
        super().__init__(self.outbox.put)


class Handler(QuietHandler):
    def handle(self):
        self.mcp, self.sessions = self.server.mcp, self.server.sessions
        self.old = self.mcp.options.transport == "sse"
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        if self.old:
            session = self._open_session()
            self._stream(session.outbox, b"event: endpoint\r\ndata: /post?%b\r\n\r\n" % session.id.encode())
        elif self.mcp.revisions == [MODERN]:
            self._respond(405)
        elif session := self._session():
            try:
                self._stream(session.outbox, b": open\n\n")
            finally:
                self.mcp.note("stopped listening")

    def do_DELETE(self):
        if session := self._session():
            del self.sessions[session.id]
            self.mcp.sessions.remove(session)
            self.mcp.note("session ended")
            self._respond(200)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        if self.old:
            session = self.sessions.get(self.path.removeprefix("/post?"))
            if session:
                self.mcp.receive(message, session, session.send, headers)
            return self._respond(202 if session else 405)
        if not all(kind in headers.get("accept", "") for kind in ("application/json", "text/event-stream")):
            return self._respond(406)
        meta = (message.get("params") or {}).get("_meta") or {}
        if META + "protocolVersion" in meta and MODERN in self.mcp.revisions:
            return self._modern(message, headers)
        opening = message.get("method") == "initialize"
        if session := self._open_session() if opening else self._session():
            self._legacy(message, session, headers, {"Mcp-Session-Id": session.id} if opening else {})
        return None

    def _modern(self, message, headers):
        for name, value in mirrored(message, self.mcp.lists["tools"]).items():
            if headers.get(name.lower()) != value:
                error = {"code": -32020, "message": f"{name} is {headers.get(name.lower())!r}, not {value!r}"}
                return self._respond(400, {"id": message.get("id"), "error": error})
        outbox = queue.SimpleQueue()
        request = self.mcp.receive(message, Peer(lambda _: None), outbox.put, headers)
        if not request:
            return self._respond(202)
        try:
            first = self._next(outbox)
            if "error" in first or ("result" in first and self.mcp.options.transport == "json"):
                return self._respond(STATUS.get(first.get("error", {}).get("code"), 200), first)
            return self._stream(outbox, b"", first, until_reply=True)
        except ConnectionError:
            request.cancel()
            raise

    def _legacy(self, message, session, headers, extra):
        outbox = queue.SimpleQueue()
        plain = self.mcp.options.transport == "json"

        def send(outgoing):
            (session.outbox if plain and "method" in outgoing else outbox).put(outgoing)

        if not self.mcp.receive(message, session, send, headers):
            self._respond(202)
        elif plain:
            self._respond(200, self._next(outbox), extra)
        else:
            self._stream(outbox, b"id: 0\ndata:\n\n", extra=extra, until_reply=True)

    def _open_session(self):
        session = Session()
        self.sessions[session.id] = session
        return session

    def _session(self):
        session = self.sessions.get(self.headers["Mcp-Session-Id"])
        if session is None:
            return self._respond(404 if "Mcp-Session-Id" in self.headers else 400)
        # A session whose `initialize` was refused has no revision.
        revision = session.revision or ""
        if revision >= "2025-06-18" and self.headers["MCP-Protocol-Version"] != revision:
            return self._respond(400)
        return session

    def _next(self, outbox):
        while True:
            with suppress(queue.Empty):
                return outbox.get(timeout=0.05)
            # A client sends nothing while it waits, so a readable socket is a closed one.
            if select.select([self.connection], [], [], 0)[0]:
                raise ConnectionError

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _respond(self, status, message=None, extra=None):
        body = encode(message) if message else b""
        kind = {"Content-Type": "application/json"} if body else {}
        self._begin(status, {"Content-Length": len(body), **kind, **(extra or {})})
        if body:
            self.mcp.write(self.wfile, body)

    def _stream(self, outbox, opening, message=None, extra=None, until_reply=False):
        self._begin(
            200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked", **(extra or {})}
        )
        if opening:
            self._chunk(opening)
        events = b""
        while True:
            message = message or self._next(outbox)
            lines = b"".join(b"data: %b\n" % line for line in encode(message).splitlines())
            events += b"event: message\n%b\n" % lines
            is_last = until_reply and "method" not in message
            # Questions that were asked at once leave in one write, however busy the machine is.
            if is_last or "id" not in message or "method" not in message or outbox.empty():
                self._chunk(events)
                events = b""
            if is_last:
                return self._chunk(b"")
            message = None

    def _chunk(self, data):
        self.mcp.write(self.wfile, b"%x\r\n%b\r\n" % (len(data), data))


class Listener(ThreadingHTTPServer):
    request_queue_size = 512


def serve(mcp):
    listener = Listener(("127.0.0.1", int(mcp.options.port)), Handler)
    listener.mcp, listener.sessions = mcp, {}
    print(f"http://127.0.0.1:{listener.server_port}/mcp", flush=True)
    listener.serve_forever()
