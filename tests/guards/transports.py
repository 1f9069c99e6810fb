"""Transports for the test client that reach the ways in which it does not know itself."""

import asyncio
import json
from urllib.parse import urljoin

from tests.support.clients_transports import Failure, Http, _events
from trunkline.protocol.errors import RpcError


def _result_of(reply):
    if "error" in reply:
        raise Failure(reply["error"])
    return reply["result"]


class Batches(Http):
    """Sends each call in a batch of its own."""

    async def request(self, message, body):
        if message["method"] == "tools/call":
            body = b"[%b]" % (body or json.dumps(message).encode())
        return await super().request(message, body)

    async def _reply(self, response):
        reply = await super()._reply(response)
        return reply[0] if isinstance(reply, list) else reply


class Sse(Http):
    """HTTP+SSE, where every answer comes on one stream."""

    def start(self, receive):
        self._replies, self._receive_other, self._receive = {}, receive, self._sort

    def _sort(self, message):
        if "method" in message:
            self._receive_other(message)
        else:
            self._replies.pop(message["id"]).set_result(message)

    async def initialized(self, revision):
        await self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    async def request(self, message, body):
        if self._stream is None:
            response = await self._http.get(self.url, headers=self.headers)
            self.url = urljoin(self.url, (await response.content.readuntil(b"\n\n")).split()[-1].decode())
            self._stream = asyncio.create_task(self._follow(response))
        reply = self._replies[message["id"]] = asyncio.get_running_loop().create_future()
        async with self.post(body or json.dumps(message).encode()) as response:
            assert response.status == 202
        return _result_of(await reply)


class Console(Http):
    """Makes calls as the page "Try a tool" does, and asks for all else at /mcp."""

    async def initialized(self, revision):
        await super().initialized(revision)
        self._cookies = {}
        async with self._ask("GET", "session") as response:
            self._keep_cookies(response)
            self.headers["X-CSRF-Token"] = (await response.json())["csrf"]
        async with self._ask(
            "POST", "signin", json={"secret": self.headers["Authorization"][7:]}
        ) as response:
            self._keep_cookies(response)

    def _keep_cookies(self, response):
        self._cookies |= {name: each.value for name, each in response.cookies.items()}

    def _ask(self, method, path, **options):
        headers = {name: value for name, value in self.headers.items() if name in ("Accept", "X-CSRF-Token")}
        headers["Content-Type"] = "application/json"
        url = urljoin(self.url, f"/console/{path}")
        return self._http.request(method, url, headers=headers, cookies=self._cookies, **options)

    async def send(self, message):
        if "result" not in message:
            return await super().send(message)
        async with self._ask("POST", "answer", json={"id": message["id"], "answer": message["result"]}):
            return None

    async def request(self, message, body):
        if message["method"] != "tools/call":
            return await super().request(message, body)
        params = (body or json.dumps(message).encode()).partition(b'"params": ')[2][:-1]
        async with self._ask("POST", "run", data=params) as response:
            if response.content_type == "application/json":
                outcome = await response.json()
            else:
                async for outcome in _events(response):
                    if question := outcome.get("question"):
                        self._receive(
                            {"id": outcome["id"], "method": "elicitation/create", "params": question}
                        )
        return _result_of({"error": outcome["failure"]} if "failure" in outcome else outcome)


class InProcess:
    """A session of the Python API."""

    def __init__(self, gateway, **identity):
        self._gateway, self._identity, self._answers = gateway, identity, asyncio.Queue()

    def start(self, receive):
        async def answer(method, params):
            receive({"id": 0, "method": method, "params": params})
            return (await self._answers.get())["result"]

        def hear(method, params):
            receive({"method": method, "params": params})

        self._connection = self._gateway.connect(answer=answer, on_notification=hear, **self._identity)

    async def initialized(self, revision):
        self._session = await self._connection.__aenter__()

    async def send(self, message):
        self._answers.put_nowait(message)

    async def request(self, message, body):
        if message["method"] in ("initialize", "logging/setLevel"):
            return message["params"]
        try:
            return await self._session.request(message["method"], message["params"])
        except RpcError as error:
            raise Failure(error.fields) from None

    async def close(self):
        await self._connection.__aexit__(None, None, None)
