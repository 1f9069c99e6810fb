"""The scripted server's protocol: both eras, a thread per request, and no code shared with the gateway."""

import json
import os
import sys
import threading
import time
from contextlib import suppress

from tests.support.scripted_request import META, MODERN, Cancelled, InputRequired, Peer, Refusal, Request
from tests.support.scripted_tasks import TASKS, Tasks, require_extension

LEGACY = "2025-11-25"
REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN)
LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "skills/list": "skills",
}
CACHEABLE = {*LISTS, "server/discover", "resources/read"}
ONLY_LEGACY = {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
ONLY_MODERN = {"server/discover", "subscriptions/listen"}


class Options:
    # One of REVISIONS, or None for all of them.
    revision = None
    # "stdio"; Streamable HTTP with replies as SSE ("http") or as "json"; or the older "sse".
    transport = "stdio"
    port = 0
    # Shown by `inspect` and in every resource's text, to tell servers apart.
    label = "scripted"
    instructions = None
    # The path of a JSON file with more `tools`, `prompts`, `resources`, `resourceTemplates` or `skills`.
    catalog = None
    page_size = None
    # The last page's cursor leads back to the first.
    endless_pages = False
    # The only page's cursor is the empty string, by which it means the end: it refuses it.
    empty_last_cursor = False
    ttl_ms = 0
    cache_scope = "private"
    # On stdio, "exit" or "ignore" when anything comes before `initialize`.
    before_initialize = None
    start_delay = 0
    refuses_subscriptions = False
    refuses_second_initialize = False
    # `tools/list` fails for as long as this file exists.
    lists_fail_while = None
    # Send the replies to tool calls as batches of one.
    batches = False
    # Write so many bytes at a time.
    chunk = None
    # A file that gets a line for each start and each message: {"pid": ..., "message": ...}.
    record = None

    def __init__(self, **options):
        assert options.keys() <= vars(Options).keys(), options
        vars(self).update(options)


class Server:
    """`offer(server)` fills in `lists` and `handlers`."""

    def __init__(self, offer, options):
        self.options = options
        self.revisions = [options.revision] if options.revision else list(REVISIONS)
        self.lists = {kind: [] for kind in LISTS.values()}
        self.tasks = Tasks(self)
        self.handlers = {
            "initialize": self._initialize,
            "server/discover": lambda _: {"supportedVersions": self.revisions, **self._introduce(MODERN)},
            "ping": lambda _: {},
            "logging/setLevel": self._set_level,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._subscribe,
            "subscriptions/listen": self._listen,
            **dict.fromkeys(LISTS, self._list),
            **self.tasks.handlers,
        }
        self.sessions = []
        self.listens = []
        self.events = []
        self.changed = threading.Condition()
        offer(self)

    def serve(self):
        self._record(None)
        time.sleep(self.options.start_delay)
        if self.options.transport != "stdio":
            from tests.support.scripted_http import serve

            return serve(self)
        lock = threading.Lock()

        def send(message):
            with lock:
                self.write(sys.stdout.buffer, encode(message) + b"\n")

        peer = Peer(send)
        for line in sys.stdin.buffer:
            self.receive(json.loads(line), peer, send)
        # Calls that are still waiting must not keep the process alive.
        os._exit(0)

    def write(self, stream, data):
        size = self.options.chunk or len(data)
        for start in range(0, len(data), size):
            if start:
                time.sleep(0.0005)
            stream.write(data[start : start + size])
            stream.flush()

    def note(self, event):
        """Record something that a test may wait for with the `until` tool."""
        with self.changed:
            self.events.append(event)
            self.changed.notify_all()

    def watched(self):
        """The URIs that anyone is subscribed to."""
        listened = [listen.filter.get("resourceSubscriptions", []) for listen in list(self.listens)]
        return set().union(*listened, *(peer.subscriptions for peer in self.sessions))

    def announce(self, method, params, key, value=None):
        """Notify every session and listen that asked for `key`, or for `value` under it."""
        for peer in self.sessions:
            if value is None or value in peer.subscriptions:
                peer.send({"method": method, "params": params})
        for listen in list(self.listens):
            if listen.filter.get(key) if value is None else value in listen.filter.get(key, ()):
                listen.notify(method, {**params, "_meta": {META + "subscriptionId": listen.id}})

    def announce_list(self, kind):
        self.announce(f"notifications/{kind}/list_changed", {}, f"{kind}ListChanged")

    def receive(self, message, peer, send, headers=None):
        """Take one message, and return it if it is a request. All that belongs to it goes to `send`."""
        self._record(message)
        method = message.get("method")
        if self.options.before_initialize and not peer.revision and method != "initialize":
            if self.options.before_initialize == "exit":
                os._exit(1)
        elif method is None:
            peer.answered(message)
        elif "id" in message:
            request = peer.running[message["id"]] = Request(self, peer, message, send, headers)
            if method == "initialize":
                self._run(request)
            else:
                threading.Thread(target=self._run, args=[request], daemon=True).start()
            return request
        elif method == "notifications/cancelled":
            with suppress(KeyError):
                peer.running[message["params"]["requestId"]].cancel()
        else:
            self.note(method)
        return None

    def _record(self, message):
        if self.options.record:
            with open(self.options.record, "a") as file:
                file.write(json.dumps({"pid": os.getpid(), "message": message}) + "\n")

    def _run(self, request):
        try:
            reply = {"result": self._result(request)}
        except Refusal as refusal:
            reply = {"error": refusal.error}
        except Cancelled:
            return
        except Exception as error:
            reply = {"error": {"code": -32603, "message": f"The scripted server failed: {error!r}"}}
        finally:
            request.peer.running.pop(request.id, None)
        batched = self.options.batches and request.method == "tools/call"
        request.send(Batched(id=request.id, **reply) if batched else {"id": request.id, **reply})

    def _result(self, request):
        self._admit(request)
        try:
            result = self.handlers[request.method](request)
        except InputRequired as needed:
            result = needed.result
        if not request.modern or isinstance(result, bytes):
            return result
        hints = {"ttlMs": self.options.ttl_ms, "cacheScope": self.options.cache_scope}
        cacheable = request.method in CACHEABLE and "resultType" not in result
        return {"resultType": "complete", **(hints if cacheable else {}), **result}

    def _admit(self, request):
        method = request.method
        if method not in self.handlers or method in (ONLY_LEGACY if request.modern else ONLY_MODERN):
            raise Refusal(-32601, f"Method not found: {method}")
        if method == "tools/list" and os.path.exists(self.options.lists_fail_while or ""):
            raise Refusal(-32603, "The index is being rebuilt")
        if request.modern:
            if request.revision != MODERN:
                raise self._unsupported(request.revision)
            if META + "clientCapabilities" not in request.meta:
                raise Refusal(-32602, "The client's capabilities are missing")
        elif self.revisions == [MODERN]:
            raise self._unsupported(request.params.get("protocolVersion", ""))
        elif not request.peer.revision and method != "initialize":
            raise Refusal(-32600, "Not initialized")

    def _unsupported(self, requested):
        return Refusal(-32022, "Unsupported version", {"supported": self.revisions, "requested": requested})

    def _introduce(self, revision):
        changing = {"listChanged": True}
        capabilities = {
            "tools": changing,
            "prompts": changing,
            "resources": {**changing, "subscribe": True},
            "logging": {},
            "completions": {},
        }
        info = {"name": "scripted", "version": "1"}
        if revision == LEGACY:
            capabilities["tasks"] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        if revision == MODERN:
            capabilities["extensions"] = {TASKS: {}}
        if self.lists["skills"]:
            capabilities.setdefault("extensions", {})[META + "skills"] = {"directoryRead": True}
        return {
            "capabilities": capabilities,
            **({"_meta": {META + "serverInfo": info}} if revision == MODERN else {"serverInfo": info}),
            **({"instructions": self.options.instructions} if self.options.instructions else {}),
        }

    def _initialize(self, request):
        peer, wanted = request.peer, request.params["protocolVersion"]
        if peer.revision and self.options.refuses_second_initialize:
            raise Refusal(-32600, "Already initialized")
        legacy = [revision for revision in self.revisions if revision != MODERN]
        peer.revision = wanted if wanted in legacy else legacy[-1]
        peer.capabilities = request.params["capabilities"]
        self.sessions.append(peer)
        return {"protocolVersion": peer.revision, **self._introduce(peer.revision)}

    def _set_level(self, request):
        request.peer.log_level = request.params["level"]
        return {}

    def _subscribe(self, request):
        if self.options.refuses_subscriptions:
            raise Refusal(-32601, "No subscriptions")
        uris = request.peer.subscriptions
        (uris.add if request.method == "resources/subscribe" else uris.discard)(request.params["uri"])
        self.note(request.method)
        return {}

    def _listen(self, request):
        request.filter = dict(request.params["notifications"])
        if request.filter.get("taskIds"):
            require_extension(request)
        if uris := request.filter.get("resourceSubscriptions"):
            request.filter["resourceSubscriptions"] = [uri for uri in uris if "unwatchable" not in uri]
        accepted = {"notifications": request.filter, "_meta": {META + "subscriptionId": request.id}}
        with self.changed:
            request.notify("notifications/subscriptions/acknowledged", accepted)
            self.listens.append(request)
        self.note("listening")
        try:
            request.wait(lambda: False)
        finally:
            self.listens.remove(request)
            self.note("stopped listening")

    def _list(self, request):
        kind = LISTS[request.method]
        items = self.lists[kind]
        size = self.options.page_size or len(items) or 1
        pages = [items[start : start + size] for start in range(0, len(items), size)] or [[]]
        # The second page's cursor is the empty string, which is valid and easily taken for the end.
        cursor = request.params.get("cursor")
        if self.options.empty_last_cursor:
            if cursor is not None:
                raise Refusal(-32602, "Invalid cursor")
            return {kind: items, "nextCursor": ""}
        number = 0 if cursor is None else len(cursor) + 1
        if number + 1 < len(pages):
            return {kind: pages[number], "nextCursor": "x" * number}
        return {kind: pages[number], **({"nextCursor": ""} if self.options.endless_pages else {})}


class Batched(dict):
    pass


def encode(message):
    """A result that is given as bytes goes out exactly as it is."""
    if isinstance(message, Batched):
        return b"[%b]" % encode(dict(message))
    if isinstance(message.get("result"), bytes):
        return b'{"jsonrpc":"2.0","id":%b,"result":%b}' % (
            json.dumps(message["id"]).encode(),
            message["result"],
        )
    return json.dumps({"jsonrpc": "2.0", **message}, ensure_ascii=False).encode(errors="backslashreplace")
