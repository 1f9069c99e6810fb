"""An MCP client of either era that pairs each reply with its request."""

import asyncio
import itertools
from typing import Any

from msgspec import DecodeError, Raw, Struct, json

from benchmarks.server.payloads import LEGACY, MODERN

from .transports import Failure, Transport

_INFO = {"name": "bench", "version": "1"}
_MODERN_META = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _INFO,
}


class Message(Struct):
    id: int | str | None = None
    method: str | None = None
    params: dict[str, Any] = {}
    result: Raw = Raw()
    error: Any = None


_messages = json.Decoder(Message)


class Client:
    def __init__(self, transport: Transport, era: str) -> None:
        self.transport = transport
        self._modern = era == "modern"
        self._headers = ""
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Message]] = {}
        self._progressed: set[int] = set()
        self._problem: str | None = None
        self.confirms = False
        self.questions = 0
        self._answers: set[asyncio.Task[None]] = set()

    async def open(self, confirms: bool = False) -> None:
        """With `confirms`, a legacy client accepts whatever it is asked."""
        self.confirms = confirms
        await self.transport.open(self._receive, lambda: self._fail("the process ended"))
        if self._modern:
            return
        capabilities = {"elicitation": {}} if confirms else {}
        hello = {"protocolVersion": LEGACY, "capabilities": capabilities, "clientInfo": _INFO}
        version = json.decode(await self.request("initialize", hello))["protocolVersion"]
        self._headers = f"mcp-protocol-version: {version}\r\n"
        await self.transport.send(b'{"jsonrpc":"2.0","method":"notifications/initialized"}', self._headers)

    async def request(self, method: str, params: dict[str, Any], progress: bool = False) -> Raw:
        """Return the request's result. With `progress`, a note of progress must come before it."""
        if self._problem:
            raise Failure(self._problem)
        number = next(self._ids)
        headers = self._headers
        if self._modern:
            params["_meta"] = _MODERN_META
            headers = f"mcp-protocol-version: {MODERN}\r\nmcp-method: {method}\r\n"
            if name := params.get("name") or params.get("uri"):
                headers += f"mcp-name: {name}\r\n"
        if progress:
            params["_meta"] = {**params.get("_meta", {}), "progressToken": number}
        reply = self._pending[number] = asyncio.get_running_loop().create_future()
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        await self.transport.send(json.encode(request), headers)
        message = await reply
        if self._problem or not message.result:
            raise Failure(self._problem or f"error {message.error}")
        if progress:
            if number not in self._progressed:
                raise Failure("progress was not relayed")
            self._progressed.remove(number)
        return message.result

    async def names(self, kind: str, key: str = "name") -> list[str]:
        """Return what the gateway calls its tools, prompts or resources."""
        return [item[key] for item in json.decode(await self.request(f"{kind}/list", {}))[kind]]

    def _receive(self, data: bytes) -> None:
        try:
            message = _messages.decode(data)
        except DecodeError:
            self._fail(f"not a message: {data[:80]!r}")
            return
        if message.method == "notifications/progress":
            self._progressed.add(message.params["progressToken"])
        elif message.method == "elicitation/create" and self.confirms:
            self._accept(message)
        elif message.method is None:
            reply = self._pending.pop(message.id, None)
            if reply is None:
                self._fail(f"a reply to no request: {data[:80]!r}")
            elif not reply.done():
                reply.set_result(message)

    def _accept(self, question: Message) -> None:
        self.questions += 1
        answer = {"jsonrpc": "2.0", "id": question.id, "result": {"action": "accept", "content": {}}}
        sending = asyncio.create_task(self.transport.send(json.encode(answer), self._headers))
        self._answers.add(sending)
        sending.add_done_callback(self._answers.discard)

    def _fail(self, problem: str) -> None:
        self._problem = self._problem or problem
        while self._pending:
            _, reply = self._pending.popitem()
            if not reply.done():
                reply.set_result(Message())
