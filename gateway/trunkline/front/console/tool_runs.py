"""Runs a tool for the screen "Try a tool".

The call takes the same way as a client's, so roles, rates, guards and the audit trail all hold. Its response
is a stream of progress, questions and at last the result. An answer comes in a request of its own.
"""

import asyncio
import secrets
from typing import Any

import msgspec
from msgspec import Raw

from trunkline.core.call import Call, CallRecord, Client
from trunkline.core.http import HTTPError
from trunkline.front.console.request import ConsoleRequest
from trunkline.front.http.server.exchange import Exchange
from trunkline.gateway import Gateway
from trunkline.protocol import wire
from trunkline.protocol.errors import METHOD_NOT_FOUND, RpcError
from trunkline.protocol.revisions import NEWEST_LEGACY
from trunkline.protocol.wire import Fields
from trunkline.util.tasks import first_of
from trunkline.version import __version__

_INFO = {"name": "trunkline-console", "version": __version__}
_CAPABILITIES: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}}
_RECHECK_SECONDS = 1
# Progress is dropped while the page has so many bytes unread.
_UNREAD_BYTES = 2**18

# By user and id.
_OpenQuestions = dict[tuple[str, str], asyncio.Future[Fields]]


class _RunBody(msgspec.Struct):
    """A tool to call from the console. The arguments go on as they were typed."""

    name: str
    arguments: Raw


class _AnswerBody(msgspec.Struct):
    """A person's answer to a question."""

    id: str
    answer: dict[str, Raw]


class _PageSink:
    """Sends a call's progress and questions to the page that made it."""

    def __init__(self, exchange: Exchange, user: str, questions: _OpenQuestions) -> None:
        self._exchange = exchange
        self._user = user
        self._questions = questions

    def notify(self, method: str, params: Fields) -> None:
        if method == "notifications/progress" and self._exchange.unsent() < _UNREAD_BYTES:
            self._exchange.write(wire.encode({"progress": params}))

    async def ask(self, method: str, params: Fields) -> Fields:
        id = secrets.token_hex(16)
        question = wire.encode({"question": params, "id": id})
        if method != "elicitation/create" or not self._exchange.write(question):
            raise RpcError(METHOD_NOT_FOUND, f"The console cannot answer {method}.")
        answer: asyncio.Future[Fields] = asyncio.get_running_loop().create_future()
        self._questions[self._user, id] = answer
        try:
            return await answer
        finally:
            del self._questions[self._user, id]


class ToolRuns:
    """Makes calls as the person who is signed in, and takes their answers."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._questions: _OpenQuestions = {}

    async def run(self, request: ConsoleRequest) -> Fields:
        """Closing the page's request cancels the call, and so does the end of the person's sign-in."""
        body, caller, exchange = request.read(_RunBody), request.caller, request.exchange
        exchange.ends_with_connection = True
        sink = _PageSink(exchange, caller.user, self._questions)
        client = Client(caller.user, object(), NEWEST_LEGACY, False, _CAPABILITIES, _INFO, sink=sink)
        params, record = {"name": body.name, "arguments": body.arguments}, CallRecord()
        record.size = len(request.body)
        call = Call("tools/call", params, {"progressToken": wire.freeze(1)}, client, sink, caller, record)
        outcome: Fields = {}

        async def make_call() -> None:
            try:
                outcome["result"] = await self._gateway.pipeline.handle(call)
            except RpcError as error:
                outcome["failure"] = error.fields

        async def watch_sign_in() -> None:
            while True:
                await asyncio.sleep(_RECHECK_SECONDS)
                caller.principal = (await request.identify()).principal
                exchange.keep_open()

        await first_of(make_call(), watch_sign_in())
        return outcome | {"cacheHit": record.cache_hit}

    async def answer(self, request: ConsoleRequest) -> Fields:
        body = request.read(_AnswerBody)
        waiting = self._questions.get((request.visitor.principal.name, body.id))
        if waiting is None or waiting.done():
            raise HTTPError(404, "This question is no longer open.")
        waiting.set_result(body.answer)
        return {}
