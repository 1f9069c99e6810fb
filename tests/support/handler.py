"""What the tests' HTTP servers have in common."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class LoopbackServer(ThreadingHTTPServer):
    """Serves at `origin` for the length of a `with` block."""

    # With the usual five, the system drops some of a burst of connections, which come again seconds later.
    request_queue_size = 1024

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class QuietHandler(BaseHTTPRequestHandler):
    """Keeps connections alive, sends small writes at once, and logs nothing."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass


class JsonHandler(QuietHandler):
    """Leaves each request to its server's `answer(path, fields, headers)`.

    The fields are those of a JSON body, a form or the query. An answer is a status, a value,
    and maybe headers.
    """

    def do_POST(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        fields = json.loads(body) if body.startswith("{") else dict(parse_qsl(body or url.query))
        status, answer, *headers = self.server.answer(url.path, fields, self.headers)
        data = json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **dict(*headers),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_DELETE = do_POST
