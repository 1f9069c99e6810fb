"""Answers requests of one protocol era, whatever the transport."""

import zlib
from typing import Any

from msgspec import Struct, field, json

from . import payloads
from .payloads import LEGACY, MODERN

CAPABILITIES: dict[str, Any] = {"tools": {}, "prompts": {}, "resources": {}}


class Arguments(Struct):
    token: str = ""
    records: int = 0
    prose: int = 0
    padding: str = ""
    gather: int = 0


class Meta(Struct, rename="camel"):
    progress_token: int | str | None = None


class Params(Struct, rename="camel"):
    arguments: Arguments = field(default_factory=Arguments)
    meta: Meta = field(default_factory=Meta, name="_meta")
    protocol_version: str = LEGACY


class Request(Struct):
    method: str = ""
    id: int | str | None = None
    params: Params = field(default_factory=Params)


_requests = json.Decoder(Request)


class Replies:
    def __init__(self, era: str, tools: int) -> None:
        self._modern = era == "modern"
        self._calls = 0
        self._held: list[bytes] = []
        self._fixed: dict[str, dict[str, Any]] = {
            "tools/list": {"tools": payloads.tools(tools)},
            "prompts/list": {"prompts": [{"name": "brief", "arguments": [{"name": "token"}]}]},
            "resources/list": {"resources": [{"name": "note", "uri": "bench://notes/note"}]},
            "resources/templates/list": {"resourceTemplates": []},
            "resources/read": {"contents": [{"uri": "bench://notes/note", "text": payloads.NOTE}]},
        }
        if self._modern:
            self._fixed["server/discover"] = {"supportedVersions": [MODERN], "capabilities": CAPABILITIES}
            for result in self._fixed.values():
                result.update(ttlMs=0, cacheScope="private")
        else:
            self._fixed["ping"] = {}

    def to(self, data: bytes) -> list[bytes]:
        """Return the messages that are due after this one."""
        request = _requests.decode(data)
        if request.id is None:
            return []
        messages = [json.encode({"jsonrpc": "2.0", "id": request.id, **self._outcome(request)})]
        if (token := request.params.meta.progress_token) is not None:
            note = {"method": "notifications/progress", "params": {"progressToken": token, "progress": 1}}
            messages.insert(0, json.encode({"jsonrpc": "2.0", **note}))
        if request.params.arguments.gather:
            self._held += messages
            if len(self._held) < request.params.arguments.gather:
                return []
            messages, self._held = self._held, []
        return messages

    def _outcome(self, request: Request) -> dict[str, Any]:
        params = request.params
        match request.method:
            case "tools/call":
                result = self._call(params.arguments)
            case "prompts/get":
                content = {"type": "text", "text": params.arguments.token}
                result = {"messages": [{"role": "user", "content": content}]}
            case "initialize" if self._modern:
                data = {"supported": [MODERN], "requested": params.protocol_version}
                return {"error": {"code": -32022, "message": "Unsupported version", "data": data}}
            case "initialize":
                result = {
                    "protocolVersion": min(params.protocol_version, LEGACY),
                    "capabilities": CAPABILITIES,
                    "serverInfo": {"name": "bench", "version": "1"},
                }
            case method if method in self._fixed:
                result = self._fixed[method]
            case _:
                return {"error": {"code": -32601, "message": "Method not found"}}
        return {"result": {**result, "resultType": "complete"} if self._modern else result}

    def _call(self, arguments: Arguments) -> dict[str, Any]:
        # The serial number tells a cached reply from a fresh one.
        self._calls += 1
        text = f"{arguments.token} {zlib.crc32(arguments.padding.encode())} #{self._calls}"
        result: dict[str, Any] = {"content": [{"type": "text", "text": text}]}
        if arguments.prose:
            result["content"].append({"type": "text", "text": payloads.prose(arguments.prose)})
        if arguments.records:
            result["structuredContent"] = payloads.records(arguments.records)
        return result
