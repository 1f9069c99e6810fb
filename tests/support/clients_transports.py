"""How the test client's messages travel."""

import asyncio
import json
import subprocess
import threading
from contextlib import suppress

import aiohttp

from tests.support.scripted_headers import mirrored
from tests.support.scripted_request import META


class Failure(Exception):
    """A JSON-RPC error, or an HTTP one: then `error` is empty unless the body held one."""

    def __init__(self, error, status=None, headers=None, body=""):
        super().__init__(error or body, status)
        self.error, self.status, self.headers = error, status, headers
        self.code, self.message, self.data = error.get("code"), error.get("message", body), error.get("data")


def _cancellation(message):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": message["id"]}}


_INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}


class Stdio:
    """Speaks to a `Gateway`'s standard input and output, or to those of a command that it starts."""

    def __init__(self, target):
        self._own = isinstance(target, list)
        if self._own:
            self.process = subprocess.Popen(target, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            self._read = lambda: json.loads(self.process.stdout.readline())
        else:
            self.process = target.process
            self._read = lambda: target.receive(timeout=None)
        self._pending = {}

    def start(self, receive):
        self._receive = receive
        threading.Thread(target=self._pump, args=[asyncio.get_running_loop()], daemon=True).start()

    def _pump(self, loop):
        # The loop may close before the process ends.
        with suppress(RuntimeError):
            try:
                while True:
                    loop.call_soon_threadsafe(self._take, self._read())
            except (AssertionError, ValueError) as error:
                loop.call_soon_threadsafe(self._end, error)

    def _take(self, message):
        if "method" in message:
            self._receive(message)
        elif (reply := self._pending.pop(message.get("id"), None)) and not reply.done():
            reply.set_result(message)

    def _end(self, error):
        for reply in self._pending.values():
            if not reply.done():
                reply.set_exception(ConnectionError(f"the output ended or was not JSON: {error}"))

    async def initialized(self, revision):
        await self.send(_INITIALIZED)

    async def send(self, message, body=None):
        self.process.stdin.write((body or json.dumps(message).encode()) + b"\n")
        self.process.stdin.flush()

    async def request(self, message, body):
        waiting = self._pending[message["id"]] = asyncio.get_running_loop().create_future()
        await self.send(message, body)
        try:
            reply = await waiting
        except asyncio.CancelledError:
            with suppress(OSError):
                await self.send(_cancellation(message))
            raise
        if "error" in reply:
            raise Failure(reply["error"])
        return reply["result"]

    async def close(self):
        if self._own:
            self.process.stdin.close()
            try:
                await asyncio.to_thread(self.process.wait, 5)
            except subprocess.TimeoutExpired:
                self.process.kill()


class Http:
    """Streamable HTTP. `headers` go with every request, and may be changed between them."""

    def __init__(self, url, headers, trust=True):
        self.url, self.headers = url, {"Accept": "application/json, text/event-stream", **headers}
        self.tools = []
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trust), timeout=aiohttp.ClientTimeout(total=None)
        )
        self._stream = None

    def start(self, receive):
        self._receive = receive

    async def initialized(self, revision):
        if revision >= "2025-06-18":
            self.headers["MCP-Protocol-Version"] = revision
        await self.send(_INITIALIZED)
        response = await self._http.get(self.url, headers=self.headers)
        self._stream = asyncio.create_task(self._follow(response))

    async def _follow(self, response):
        with suppress(aiohttp.ClientError):
            async with response:
                async for message in _events(response):
                    self._receive(message)

    def post(self, body, headers=None):
        return self._http.post(
            self.url,
            data=body,
            headers={"Content-Type": "application/json", **(headers or {}), **self.headers},
        )

    async def send(self, message):
        async with self.post(json.dumps(message).encode()) as response:
            if response.status != 202:
                raise Failure({}, response.status, response.headers, await response.text())

    async def request(self, message, body):
        modern = META + "protocolVersion" in message["params"].get("_meta", {})
        try:
            async with self.post(
                body or json.dumps(message).encode(), mirrored(message, self.tools) if modern else {}
            ) as response:
                if "Mcp-Session-Id" in response.headers:
                    self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
                reply = await self._reply(response)
        except asyncio.CancelledError:
            if not modern:
                with suppress(aiohttp.ClientError, Failure):
                    await self.send(_cancellation(message))
            raise
        if "result" not in reply:
            error = reply["error"] if isinstance(reply.get("error"), dict) else {}
            raise Failure(error, response.status, response.headers, json.dumps(reply))
        assert reply["id"] == message["id"], reply
        return reply["result"]

    async def _reply(self, response):
        if response.content_type == "application/json":
            return json.loads((await response.read()).decode())
        if response.content_type != "text/event-stream":
            raise Failure({}, response.status, response.headers, await response.text())
        async for message in _events(response):
            if "method" not in message:
                return message
            self._receive(message)
        raise ConnectionError("the stream ended without a reply")

    async def close(self):
        if self._stream:
            self._stream.cancel()
        if "Mcp-Session-Id" in self.headers:
            with suppress(aiohttp.ClientError):
                await self._http.delete(self.url, headers=self.headers)
        await self._http.close()


async def _events(response):
    partial, data = [], []
    async for chunk in response.content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, partial = b"".join([*partial, end]).removesuffix(b"\r"), []
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line:
                event, data = b"\n".join(data).strip(), []
                if event:
                    yield json.loads(event.decode())
        partial.append(rest)
