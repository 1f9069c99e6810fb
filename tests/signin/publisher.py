"""A host on loopback at which clients publish their documents."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.certificates import self_signed
from tests.support.signing_in import REDIRECT


class Publisher(ThreadingHTTPServer):
    """Serves documents over HTTPS on loopback, each with the fault that its path names."""

    def __init__(self, folder, host):
        super().__init__(("127.0.0.1", 0), Document)
        self.certificate, self.requests, self.closing = folder / "publisher.pem", [], threading.Event()
        self.certificate.write_text("".join(self_signed(host)))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"https://{host}:{self.server_port}"
        self.connections = 0
        # By path, what a document has besides the usual. None makes it a 503.
        self.extras = {}

    def get_request(self):
        self.connections += 1
        return super().get_request()


class Document(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.headers["Host"], self.path))
        path = self.path.removesuffix("?arrived")
        document = {
            "client_id": self.server.url + path,
            "client_name": "Published",
            "redirect_uris": [REDIRECT],
        }
        document |= {
            "/other-id": {"client_id": f"{self.server.url}/good"},
            "/nameless": {"client_name": None},
            "/large": {"logo_uri": "x" * 5200},
            "/script": {"redirect_uris": ["javascript:alert(1)"]},
        }.get(path, {})
        extras = self.server.extras.get(path, {})
        document |= extras or {}
        self.send_response(302 if self.path == "/moved" else 503 if extras is None else 200)
        self.send_header("Location", f"{self.server.url}/moved?arrived")
        self.end_headers()
        if path.startswith("/slow"):
            self.server.closing.wait(60)
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
