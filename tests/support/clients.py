"""A raw MCP client for tests: plain JSON, with one interface over every revision and both fronts.

    async with connect(gateway, MODERN, headers={"Authorization": "Bearer ..."}) as client:
        assert await client.report("a__echo", x=1) == {"x": 1}

Cancelling the asyncio task that awaits a request cancels the request, in the way of its era and front.
"""

import asyncio
import inspect
import itertools
from contextlib import asynccontextmanager

from tests.support.clients_transports import Failure, Http, Stdio
from tests.support.scripted_request import META, MODERN
from tests.support.scripted_server import LEGACY

__all__ = ["ANSWERS", "CAPABILITIES", "LEGACY", "META", "MODERN", "Client", "Failure", "connect", "text_of"]

DEADLINE = 30
CAPABILITIES = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}
ANSWERS = {
    "form": {"action": "accept", "content": {"name": "Ada"}},
    "url": {"action": "accept"},
    "sampling": {"role": "assistant", "content": {"type": "text", "text": "Hello"}, "model": "test"},
    "roots": {"roots": [{"uri": "file:///projects/one", "name": "one"}]},
}


def usual_answer(method, params):
    kind = method.split("/")[0]
    return ANSWERS[params.get("mode", "form") if kind == "elicitation" else kind]


def text_of(result):
    return "".join(block.get("text", "") for block in result["content"])


def connect(target, revision=LEGACY, *, headers=None, trust=True, **options):
    """Connect to a `Gateway` (by its URL if it has one), a URL, or a command. Options go to `Client`."""
    address = getattr(target, "url", None) or target
    transport = Http(address, headers or {}, trust) if isinstance(address, str) else Stdio(address)
    return connect_by(transport, revision, **options)


@asynccontextmanager
async def connect_by(transport, revision, **options):
    client = Client(transport, revision, **options)
    try:
        await client.open()
        yield client
    finally:
        await client.close()


class Client:
    """`answer(method, params)` answers a server's questions. It may be async, and may raise `Failure`."""

    def __init__(self, transport, revision, capabilities=CAPABILITIES, answer=usual_answer, name="test"):
        self.transport, self.revision, self.capabilities = transport, revision, capabilities
        self.modern = revision == MODERN
        self.answer = answer
        self.info = {"name": name, "version": "1"}
        # The result of `initialize` or `server/discover`.
        self.hello = None
        # Both hold {method, params}, in the order of arrival.
        self.questions, self.notifications = [], []
        self._ids = itertools.count(1)
        self._log_level = None
        self._listens = {}
        self._tasks = set()
        self._arrived = asyncio.Event()

    async def open(self):
        self.transport.start(self._receive)
        if self.modern:
            self.hello = await self.request("server/discover")
            return
        params = {
            "protocolVersion": self.revision,
            "capabilities": self.capabilities,
            "clientInfo": self.info,
        }
        self.hello = await self.request("initialize", params)
        await self.transport.initialized(self.hello["protocolVersion"])

    async def close(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.transport.close()

    def spawn(self, work):
        """Run something in the background, until the client closes at the latest."""
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        return task

    def message(self, method, params=None, *, id=None, meta=None):
        meta = dict(meta or {})
        if self.modern:
            own = {
                "protocolVersion": MODERN,
                "clientCapabilities": self.capabilities,
                "clientInfo": self.info,
            }
            own |= {"logLevel": self._log_level} if self._log_level else {}
            meta = {META + key: value for key, value in own.items()} | meta
        params = {**(params or {}), **({"_meta": meta} if meta else {})}
        return {
            "jsonrpc": "2.0",
            "id": next(self._ids) if id is None else id,
            "method": method,
            "params": params,
        }

    async def once(self, method, params=None, *, body=None, timeout=DEADLINE, **options):
        """Send one request and return its result, `input_required` too. `body(message)` makes its bytes."""
        message = self.message(method, params, **options)
        async with asyncio.timeout(timeout):
            return await self.transport.request(message, body and body(message))

    async def request(self, method, params=None, **options):
        """Return a request's final result, answering questions on the way. An error raises `Failure`."""
        retry = {}
        while True:
            result = await self.once(method, {**(params or {}), **retry}, **options)
            if not self.modern or result.get("resultType") != "input_required":
                return result
            retry = await self.respond_to(result)

    async def respond_to(self, result):
        """The params that a retry adds, after an `input_required` result."""
        retry = {"requestState": result["requestState"]} if "requestState" in result else {}
        if "inputRequests" in result:
            retry["inputResponses"] = {
                key: await self._ask(one) for key, one in result["inputRequests"].items()
            }
        return retry

    async def call(self, name, arguments=None, **options):
        """Call a tool. Options: `id`, `meta`, `timeout`, `body`."""
        return await self.request("tools/call", {"name": name, "arguments": arguments or {}}, **options)

    async def report(self, name, /, **arguments):
        """Call a tool that must succeed, and return its `structuredContent`, or else its text."""
        result = await self.call(name, arguments)
        assert not result.get("isError"), result
        return result["structuredContent"] if "structuredContent" in result else text_of(result)

    async def list(self, kind="tools"):
        method = "resources/templates/list" if kind == "resourceTemplates" else f"{kind}/list"
        items = (await self.request(method))[kind]
        if kind == "tools":
            self.transport.tools = items
        return items

    async def names(self, kind="tools"):
        return [item["name"] for item in await self.list(kind)]

    async def read(self, uri):
        return (await self.request("resources/read", {"uri": uri}))["contents"]

    async def notify(self, method, params=None):
        await self.transport.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    async def set_log_level(self, level):
        self._log_level = level
        if not self.modern:
            await self.request("logging/setLevel", {"level": level})

    async def listen(self, **wanted):
        """Open a modern listen. Returns the task that holds it, and the acknowledgement's params."""
        id = f"listen-{next(self._ids)}"
        task = self.spawn(self.once("subscriptions/listen", {"notifications": wanted}, id=id, timeout=None))
        method = "notifications/subscriptions/acknowledged"
        accepted = self.spawn(
            self.notified(method, lambda params: params["_meta"][META + "subscriptionId"] == id)
        )
        done, _ = await asyncio.wait([task, accepted], return_when=asyncio.FIRST_COMPLETED)
        return task, (task if task in done else accepted).result()

    async def watch_lists(self):
        """Make sure that list changes are announced to this client."""
        if self.modern:
            await self.listen(toolsListChanged=True, promptsListChanged=True, resourcesListChanged=True)

    async def subscribe(self, uri):
        if self.modern:
            self._listens[uri], _ = await self.listen(resourceSubscriptions=[uri])
        else:
            await self.request("resources/subscribe", {"uri": uri})

    async def unsubscribe(self, uri):
        if self.modern:
            self._listens[uri].cancel()
            await asyncio.wait([self._listens.pop(uri)])
        else:
            await self.request("resources/unsubscribe", {"uri": uri})

    def received(self, method):
        """The params of each notification of this method so far."""
        return [message.get("params", {}) for message in self.notifications if message["method"] == method]

    async def notified(self, method, where=lambda params: True):
        """Wait until a matching notification has come, now or earlier, and return its params."""
        async with asyncio.timeout(DEADLINE):
            while not (found := [params for params in self.received(method) if where(params)]):
                self._arrived.clear()
                await self._arrived.wait()
        return found[0]

    def _receive(self, message):
        if "id" in message:
            self.spawn(self._reply(message))
        else:
            self.notifications.append(message)
            self._arrived.set()

    async def _ask(self, question):
        self.questions.append(question)
        answer = self.answer(question["method"], question.get("params", {}))
        return await answer if inspect.isawaitable(answer) else answer

    async def _reply(self, message):
        try:
            reply = {"result": {} if message["method"] == "ping" else await self._ask(message)}
        except Failure as failure:
            reply = {"error": failure.error}
        await self.transport.send({"jsonrpc": "2.0", "id": message["id"], **reply})
