"""A client that writes HTTP by hand."""

import json
import socket
from http.client import parse_headers
from urllib.parse import urlsplit

HELLO = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}


def call(tool, id=1, **arguments):
    params = {"name": tool, "arguments": arguments}
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}).encode()


class Wire:
    """One connection, in a session of its own."""

    def __init__(self, gateway, headers=None):
        address = urlsplit(gateway.url)
        self.socket = socket.create_connection((address.hostname, address.port), timeout=30)
        self.send = self.socket.sendall
        self.file = self.socket.makefile("rb")
        self.headers = {"Host": address.netloc, "Content-Type": "application/json", **(headers or {})}
        self.post(json.dumps(HELLO).encode())
        self.headers["Mcp-Session-Id"] = self.received["Mcp-Session-Id"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def head(self, start="POST /mcp HTTP/1.1", **extra):
        headers = self.headers | {name.replace("_", "-"): value for name, value in extra.items()}
        return "".join(
            [start, *(f"\r\n{name}: {value}" for name, value in headers.items()), "\r\n\r\n"]
        ).encode()

    def request(self, body, **extra):
        return self.head(Content_Length=len(body), **extra) + body

    def response(self):
        """Return the next response's status and JSON."""
        status, body = self.raw_response()
        return status, json.loads(body) if body else None

    def raw_response(self):
        status = int(self.file.readline().split()[1])
        self.received = parse_headers(self.file)
        body = self.file.read(int(self.received["Content-Length"] or 0))
        return status, body

    def result(self):
        status, reply = self.response()
        assert status == 200 and "result" in reply, reply
        return reply["result"].get("structuredContent", reply["result"])

    def post(self, body, **extra):
        self.send(self.request(body, **extra))
        return self.response()

    def is_well(self):
        self.send(self.request(call("a__echo", well=True)))
        return self.result() == {"well": True}
