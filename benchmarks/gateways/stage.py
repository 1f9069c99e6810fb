"""Everything that one gateway needs around it: a scratch home, servers, Redis, an identity provider."""

import json
import shutil
import socket
import tempfile
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from benchmarks.load.transports import Failure
from benchmarks.server import payloads
from tests.support.certificates import self_signed

from .accounts import AccountStage
from .collector import Collector
from .process import SERVER, Process, free_port
from .setup import Setup


class Stage(ExitStack):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup
        self.home = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="benchmark-")))
        self.port = free_port()
        # What the client sends as its bearer token.
        self.credential: str | None = None
        self.accounts: AccountStage | None = None
        self.server_command = [*SERVER, setup.server_era, str(setup.tools)]
        self.collector = Collector(self) if setup.spans else None
        # What the gateway's environment has besides the usual.
        self.variables = dict(self.collector.variables) if self.collector else {}

    def write(self, name: str, value: Any) -> str:
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value))
        return str(path)

    def server_url(self) -> str:
        port = free_port()
        command = [*self.server_command, self.setup.back, str(port)]
        if self.setup.tls:
            pem = self.home / "server.pem"
            pem.write_text("".join(self_signed("127.0.0.1")))
            self.variables |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(pem))
            command.append(str(pem))
        self._start(command, port)
        return f"{'https' if self.setup.tls else 'http'}://127.0.0.1:{port}/mcp"

    def server_entry(self) -> dict[str, Any]:
        """Return a server as a client's config names it."""
        if self.setup.back == "stdio":
            return {"command": self.server_command[0], "args": self.server_command[1:]}
        if self.setup.openapi:
            description = payloads.description(self.setup.tools, self.server_url().removesuffix("/mcp"))
            return {"openapi": self.write("openapi.json", description)}
        return {"url": self.server_url()}

    def redis_url(self) -> str:
        if not shutil.which("redis-server"):
            raise Failure("redis-server is not installed")
        port = free_port()
        self._start(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port)
        return f"redis://127.0.0.1:{port}/0"

    def identity_provider(self) -> dict[str, str]:
        """Publish a signing key, sign the client's token with it, and return the settings to trust it."""
        key = rsa.generate_private_key(65537, 2048)
        public = jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
        keys = json.dumps({"keys": [{**public, "kid": "1", "alg": "RS256", "use": "sig"}]}).encode()

        class Keys(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                self.wfile.write(b"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n" + keys)

        server = self.enter_context(HTTPServer(("127.0.0.1", 0), Keys))
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.shutdown)
        issuer = f"http://127.0.0.1:{server.server_port}"
        claims = {
            "iss": issuer,
            "aud": "bench",
            "sub": "ada",
            "roles": ["dev"],
            "exp": int(time.time()) + 3600,
        }
        self.credential = jwt.encode(claims, key, "RS256", {"kid": "1"})
        return {"issuer": issuer, "audience": "bench", "jwksUrl": f"{issuer}/keys"}

    def _start(self, command: list[str], port: int) -> None:
        wait_for_port(self.enter_context(Process(command, self.home)), port)


def wait_for_port(process: Process, port: int) -> None:
    while process.popen.poll() is None and time.perf_counter() < process.started + 60:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.002)
    raise Failure(f"it did not start: {process.log.read_text().strip()[-300:]}")
