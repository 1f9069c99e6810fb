"""Remote servers that depart from the spec, or fail, in the ways that real ones do.

Each class is one server with one tool, `work`. Its attributes say what a client should get from three calls.
"""

import gzip
import json
import queue
import threading
import zlib
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from tests.support.handler import QuietHandler

JSON, STREAM = "application/json", "text/event-stream"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
WORDS = "Your workspace has used up its quota"
APPS = "io.modelcontextprotocol/ui"
SERVERS = {}


def event(message):
    return b"event: message\ndata: %b\n\n" % json.dumps(message).encode()


def error(message, code=-32000, id=None, **more):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, **more}}


class Plain:
    """A legacy server on Streamable HTTP with nothing odd about it."""

    # Which calls succeed, and what is said of those that fail.
    succeeds, words = (True, True, True), None
    path, headers, transport, revision = "/mcp", None, "http", None
    has_stream = False

    def __init_subclass__(cls, **options):
        if not cls.__name__.startswith("_"):
            SERVERS[cls.__name__] = cls

    def __init__(self):
        self.sessions, self.opened, self.runs = set(), 0, 0
        self.outbox = queue.Queue()
        self.capabilities = {}

    def post(self, to, message):
        method = message.get("method")
        if method == "server/discover":
            self.discover(to, message)
        elif method == "initialize":
            self.initialize(to, message)
        elif to.headers["Mcp-Session-Id"] not in self.sessions:
            self.unknown_session(to, message)
        elif method is None or "id" not in message:
            self.acknowledge(to)
        elif method == "tools/call":
            self.call(to, message)
        else:
            self.send(to, self.reply(message))

    def discover(self, to, message):
        to.answer(400, error("Bad Request: No valid session ID provided"))

    def initialize(self, to, message, **headers):
        self.opened += 1
        self.sessions.add(session := f"session-{self.opened}")
        self.send(to, self.reply(message), Mcp_Session_Id=session, **headers)

    def unknown_session(self, to, message):
        to.answer(404)

    def acknowledge(self, to):
        to.answer(202)

    def call(self, to, message):
        self.send(to, self.reply(message))

    def send(self, to, reply, **headers):
        to.answer(200, reply, **headers)

    def tool(self):
        return {"name": "work", "inputSchema": {"type": "object"}}

    def reply(self, message):
        method, result = message["method"], {}
        if method == "initialize":
            self.capabilities = message["params"]["capabilities"]
            revision = self.revision or message["params"]["protocolVersion"]
            info = {"name": "odd", "version": "1"}
            result = {"protocolVersion": revision, "capabilities": {"tools": {}}, "serverInfo": info}
        elif method == "tools/list":
            result = {"tools": [self.tool()]}
        elif method == "tools/call":
            self.runs += 1
            result = {"content": [{"type": "text", "text": "done"}]}
        elif method != "ping":
            return error("Method not found", -32601, message["id"])
        return {"jsonrpc": "2.0", "id": message["id"], "result": result}

    def get(self, to):
        if self.has_stream:
            self.stream(to, STREAM_HEAD)
        else:
            to.answer(405)

    def stream(self, to, opening):
        outbox = self.outbox
        to.hang_up(opening)
        while (message := outbox.get()) is not None:
            to.wfile.write(event(message))
        outbox.put(None)


SERVERS["Plain"] = Plain


def variant(name, base=Plain, **attributes):
    type(name, (base,), attributes)


# What a client sends


class StickyCookie(Plain):
    def initialize(self, to, message):
        super().initialize(to, message, Set_Cookie="LB=node/7==; Path=/; HttpOnly; Max-Age=600")

    def post(self, to, message):
        if "Mcp-Session-Id" in to.headers and to.headers["Cookie"] != "LB=node/7==":
            return to.answer(200, error("Unknown tool", -32602, message.get("id")))
        return super().post(to, message)


class _ExactAddress(Plain):
    def post(self, to, message):
        return super().post(to, message) if to.path.endswith(self.path) else to.answer(403, b"Bad signature")


variant("EscapedAddress", _ExactAddress, path="/arn%3Aa%2Fb/mcp?sig=a%2Fb%3D")
variant("LowerCaseEscapes", _ExactAddress, path="/%7euser/a%2fb;v=1//mcp?a=%7e+b&c&d[]=%41")


class ChecksForApps(Plain):
    def tool(self):
        types = self.capabilities.get("extensions", {}).get(APPS, {}).get("mimeTypes", [])
        has_apps = "text/html;profile=mcp-app" in types
        return super().tool() | ({"_meta": {"ui": {"resourceUri": "ui://view"}}} if has_apps else {})


class TrailingSlash(Plain):
    def post(self, to, message):
        return super().post(to, message) if to.path.endswith("/") else to.answer(307, Location="mcp/")


# Handshakes

for status in (401, 403, 404, 405, 422, 500, 502):
    variant(
        f"DiscoverGets{status}",
        headers={"X-Api-Key": "key-of-ada"},
        discover=lambda self, to, message, status=status: to.answer(status, b"No such operation"),
    )
variant("DiscoverIsDropped", discover=lambda self, to, message: to.hang_up())
variant("DiscoverIsAccepted", discover=lambda self, to, message: to.answer(202))
variant("DraftRevision", revision="2024-10-07")
variant("NotificationsGet204", acknowledge=lambda self, to: to.hang_up(b"HTTP/1.1 204 No Content\r\n\r\n"))
variant(
    "NotificationsGetABody", acknowledge=lambda self, to: to.answer(200, {"jsonrpc": "2.0", "result": {}})
)


class _OneRevision(Plain):
    def initialize(self, to, message):
        if message["params"]["protocolVersion"] == "2025-03-26":
            return super().initialize(to, message)
        return self.refuse(to, message["id"])


class NamesItsRevisionInData(_OneRevision):
    def refuse(self, to, id):
        to.answer(200, error("Unsupported protocol version", -32602, id, data={"supported": ["2025-03-26"]}))


class NamesItsRevisionInWords(_OneRevision):
    def refuse(self, to, id):
        to.answer(400, error("Unsupported protocol version (supported versions: 2025-03-26)"))


class _OldSse(Plain):
    transport, path, opening = "sse", "/sse", STREAM_HEAD + b"event: endpoint\ndata: messages?id=a%2Fb\n\n"

    def get(self, to):
        self.stream(to, self.opening)

    def post(self, to, message):
        if not to.path.endswith("/messages?id=a%2Fb"):
            return self.misplaced(to)
        if "id" in message and "method" in message:
            self.outbox.put(self.reply(message))
        return to.answer(202, b"Accepted")


class SseAnswersPostWithEndpoint(_OldSse):
    def misplaced(self, to):
        to.hang_up(STREAM_HEAD + b"event: endpoint\ndata: messages?id=other\n\n")
        to.rfile.read()


for status in (200, 403, 405, 415, 501):
    variant(
        f"SsePostGets{status}", _OldSse, misplaced=lambda self, to, s=status: to.answer(s, b"<p>Hello</p>")
    )


# Replies


class ReplyOnGetStream(Plain):
    has_stream = True

    def call(self, to, message):
        self.accept(to)
        self.outbox.put(self.reply(message))

    def accept(self, to):
        to.answer(202)


variant("EmptyStreamThenReplyOnGet", ReplyOnGetStream, accept=lambda self, to: to.hang_up(STREAM_HEAD))
variant(
    "UntypedGetStream", ReplyOnGetStream, get=lambda self, to: self.stream(to, b"HTTP/1.1 200 OK\r\n\r\n")
)
variant("ReplyInArray", call=lambda self, to, message: to.answer(200, [self.reply(message)]))
for name, id in {"Zero": 0, "Text": "reply"}.items():
    variant(
        f"ReplyIdIs{name}",
        call=lambda self, to, message, id=id: to.hang_up(
            STREAM_HEAD + event(self.reply(message) | {"id": id})
        ),
    )


class ResumesAfterAnOutage(Plain):
    def call(self, to, message):
        self.waiting, self.is_down = self.reply(message), True
        to.hang_up(STREAM_HEAD + b"id: 1\nretry: 20\ndata:\n\n")

    def get(self, to):
        if "Last-Event-ID" not in to.headers:
            return to.answer(405)
        was_down, self.is_down = self.is_down, False
        return to.answer(503) if was_down else to.hang_up(STREAM_HEAD + event(self.waiting))


def packed(name, coding, pack):
    def send(self, to, reply, **headers):
        to.answer(
            200, pack(json.dumps(reply).encode()), Content_Type=JSON, Content_Encoding=coding, **headers
        )

    variant(name, send=send)


packed("Gzip", "gzip", gzip.compress)
packed("GzipInTwoMembers", "gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:]))
packed("GzipWithPadding", "gzip", lambda data: gzip.compress(data) + bytes(8))
packed("Deflate", "deflate", zlib.compress)
packed("BareDeflate", "deflate", lambda data: zlib.compress(data, wbits=-15))
packed("CharsetAsEncoding", "UTF-8", bytes)
packed("ByteOrderMark", "identity", lambda data: b"\xef\xbb\xbf" + data)


def framed(name, form):
    """`form` is a whole response, in which BODY, SIZE and HEX stand for a call's reply and its length."""

    def call(self, to, message):
        body = json.dumps(self.reply(message)).encode()
        response = form.replace(b"SIZE", b"%d" % len(body)).replace(b"HEX", b"%x" % len(body))
        to.hang_up(response.replace(b"BODY", body))

    variant(name, call=call)


OK = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n"
CHUNKED = b"Transfer-Encoding: chunked\r\n\r\n"
framed("NoLength", b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\nBODY")
framed("NoReason", OK.replace(b" OK", b"") + b"Content-Length: SIZE\r\n\r\nBODY")
framed("EarlyHints", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK + b"\r\nBODY")
framed("BareLineFeeds", OK.replace(b"\r", b"") + b"Content-Length: SIZE\n\nBODY")
framed("FoldedHeader", OK + b"X-Policy: one\r\n two\r\nContent-Length: SIZE\r\n\r\nBODY")
framed("LengthTwice", OK + b"Content-Length: SIZE\r\nContent-Length: SIZE\r\n\r\nBODY")
framed("LengthAndChunks", OK + b"Content-Length: SIZE\r\n" + CHUNKED + b"HEX\r\nBODY\r\n0\r\n\r\n")
framed("ChunkExtensionAndTrailer", OK + CHUNKED + b"HEX;a=b\r\nBODY\r\n0\r\nX-Took: 1\r\n\r\n")
framed("BytesAfterTheBody", OK + b"Content-Length: SIZE\r\n\r\nBODY\r\nmore")
framed("StreamWithReturns", STREAM_HEAD + b": hello\r\rdata:BODY\r\r: bye\r")
framed(
    "OtherEventsFirst", STREAM_HEAD + b"event: ping\ndata: 1\n\nevent: error\ndata: slow\n\ndata: BODY\n\n"
)


class ClosesWithoutSayingSo(Plain):
    def send(self, to, reply, **headers):
        super().send(to, reply, **headers)
        to.hang_up()

    def acknowledge(self, to):
        super().acknowledge(to)
        to.hang_up()


class RenewsItsSessionId(Plain):
    def call(self, to, message):
        self.sessions = {session := f"after-{self.runs}"}
        self.send(to, self.reply(message), Mcp_Session_Id=session)

    def unknown_session(self, to, message):
        to.answer(403)


# Forgotten sessions


class _Forgets(Plain):
    """It restarts after the first call."""

    def call(self, to, message):
        if self.runs == 0:
            self.sessions.clear()
        super().call(to, message)


def forgets(name, status, body, *, is_resent):
    variant(
        name,
        _Forgets,
        succeeds=(True, is_resent, True),
        unknown_session=lambda self, to, message: to.answer(status, body),
    )


forgets("ForgottenIs404", 404, b"", is_resent=True)
forgets("ForgottenIs401", 401, b"Unknown session", is_resent=True)
forgets("ForgottenIsBare401", 401, b"", is_resent=True)
forgets("ForgottenAsInTheExamples", 400, error("Bad Request: No valid session ID provided"), is_resent=False)
for status in (400, 403, 409, 410, 422, 500, 503):
    forgets(f"ForgottenIs{status}", status, b"Who are you?", is_resent=False)
forgets("ForgottenIs200", 200, error("Session not found"), is_resent=False)


class _SseForgets(_OldSse):
    """After the first call it knows only a new stream, though the old one stays open."""

    is_known = False

    def get(self, to):
        self.is_known, self.outbox, old = True, queue.Queue(), self.outbox
        old.put(None)
        super().get(to)

    def misplaced(self, to):
        to.answer(405)

    def post(self, to, message):
        if "/messages" in to.path and not self.is_known:
            return to.answer(self.status, b"Who are you?")
        self.is_known &= not (message.get("method") == "tools/call" and self.runs == 0)
        return super().post(to, message)


for status in (401, 404, 400, 500):
    variant(
        f"SseForgottenIs{status}", _SseForgets, status=status, succeeds=(True, status in (401, 404), True)
    )


class FailsAfterRunning(Plain):
    """The session is sound, so it is kept, and the call is not sent again."""

    succeeds, words = (False, True, True), "The session store is full"

    def call(self, to, message):
        reply = self.reply(message)
        if self.runs == 1:
            return to.answer(400, error(self.words))
        return self.send(to, reply) if self.opened == 1 else to.answer(500)


# A server's own words

FAILURES = {
    "ErrorWithoutId": (403, error(WORDS), {}),
    "ErrorInData": (500, error("Internal error", data={"why": WORDS}), {}),
    "ErrorUnder200": (200, error(WORDS), {}),
    "ErrorAsText": (200, {"jsonrpc": "2.0", "id": None, "error": WORDS}, {}),
    "OtherJsonUnder200": (200, {"ok": False, "reason": WORDS}, {}),
    "Sentence": (400, WORDS.encode(), {}),
    "Latin1": (402, f"Désolé. {WORDS}".encode("latin-1"), {"Content_Type": "text/plain; charset=iso-8859-1"}),
    "ProblemDetails": (429, {"title": "Slow down", "detail": WORDS}, {"Retry_After": 0}),
    "OAuthError": (401, {"error": "invalid_token", "error_description": WORDS}, {}),
    "Challenge": (
        401,
        b"",
        {"WWW_Authenticate": f'Bearer error="invalid_token", error_description="{WORDS}"'},
    ),
    "WebPage": (503, f"<html><style>{'p{}' * 999}</style><h1>{WORDS}</h1>".encode(), {}),
    "Compressed": (403, gzip.compress(WORDS.encode()), {"Content_Encoding": "gzip"}),
    "EventUnder400": (400, event(error(WORDS)), {"Content_Type": STREAM}),
    "ErrorEvent": (200, f"event: error\ndata: {WORDS}\n\n".encode(), {"Content_Type": STREAM}),
}
for name, (status, body, headers) in FAILURES.items():

    def fail(self, to, message, status=status, body=body, headers=headers):
        to.answer(status, body, **headers)

    failing = {"succeeds": (False, False, False), "words": WORDS}
    variant(f"CallGets{name}", call=fail, **failing)
    variant(f"InitializeGets{name}", initialize=fail, **failing)


class InitializeIsRefusedAndSoIsGet(Plain):
    succeeds, words = (False, False, False), WORDS

    def initialize(self, to, message):
        to.answer(400, WORDS.encode())

    def get(self, to):
        to.answer(401)


class Handler(QuietHandler):
    def handle(self):
        with suppress(OSError):
            super().handle()

    def answer(self, status, body=b"", **headers):
        if not isinstance(body, bytes):
            body, headers = json.dumps(body).encode(), {"Content_Type": JSON, **headers}
        lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
        head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Length: {len(body)}\r\n"
        self.wfile.write(f"{head}{''.join(lines)}\r\n".encode() + body)

    def hang_up(self, data=b""):
        self.wfile.write(data)
        self.close_connection = True

    def odd(self):
        return self.server.copies[tuple(self.path.split("/")[1:3])]

    def do_POST(self):
        self.odd().post(self, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def do_GET(self):
        self.odd().get(self)

    def do_DELETE(self):
        self.answer(200)


class Host(ThreadingHTTPServer):
    """Serves a fresh copy of each server to each client."""

    request_queue_size = 1024

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.copies = {}

    def entry(self, client, name):
        odd = self.copies[client, name] = SERVERS[name]()
        return {
            "url": f"http://127.0.0.1:{self.server_port}/{client}/{name}{odd.path}",
            "headers": odd.headers or {},
        }


@contextmanager
def hosting():
    with Host() as host:
        threading.Thread(target=host.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield host
        finally:
            host.shutdown()
            for odd in host.copies.values():
                odd.outbox.put(None)
