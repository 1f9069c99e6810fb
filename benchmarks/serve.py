"""`python benchmarks/serve.py ERA TOOLS [json|stream PORT [PEM]]`: the test server, on stdio or on HTTP.

It runs by its path, since gateways give their servers different working folders and variables.
"""

import os
import sys

from server.replies import Replies


def serve_stdio(replies: Replies) -> None:
    partial = bytearray()
    while data := os.read(0, 1 << 16):
        partial += data
        if b"\n" in data:
            *lines, partial = partial.split(b"\n")
            messages = [message for line in lines for message in replies.to(line)]
            sys.stdout.buffer.write(b"\n".join([*messages, b""]))
            sys.stdout.buffer.flush()


def main(era: str, tools: str, style: str = "stdio", port: str = "", pem: str = "") -> None:
    replies = Replies(era, int(tools))
    if style == "stdio":
        serve_stdio(replies)
        return
    # Not imported on stdio, where hundreds of these start at once.
    import uvloop
    from server.http import serve

    uvloop.run(serve(replies, int(port), style == "stream", pem))


main(*sys.argv[1:])
