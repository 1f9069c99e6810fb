"""`python -m benchmarks.server.asgi PORT`: the test server's replies from uvicorn, with no framework."""

import sys

import uvicorn

from .replies import Replies

_replies = Replies("legacy", tools=5)


async def app(scope, receive, send):
    body = b"".join(_replies.to((await receive())["body"]))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200 if body else 202, "headers": headers})
    await send({"type": "http.response.body", "body": body})


extras = dict.fromkeys(("access_log", "proxy_headers", "server_header", "date_header"), False)
uvicorn.run(app, port=int(sys.argv[1]), loop="uvloop", http="httptools", lifespan="off", **extras)
