"""A legacy stdio server that ignores cancellation, and never says which call a message belongs to.

Its gates are files in a folder, so a test can steer it without making a call. A tool with a `gate` makes
the file "at GATE" and waits for the file GATE. "cancelled" and "answered" appear when those happen.
"""

import itertools
import json
import queue
import sys
import threading
import time
from pathlib import Path

TOOLS = ("ask", "ask_later", "ask_and_go_on", "read", "work")
_FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}
_output, _worker = threading.Lock(), threading.Lock()
_ids = itertools.count(1)
_answers = {}


def entry(folder, *, blocking=False, **settings):
    """With `blocking`, it reads no message while it runs a call."""
    return {"command": sys.executable, "args": ["-S", __file__, str(folder), str(blocking)], **settings}


def send(**message):
    with _output:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def wait_at(gate):
    if gate:
        (folder / f"at {gate}").touch()
        while not (folder / gate).exists():
            time.sleep(0.01)


def ask(gate=None):
    wait_at(gate)
    id = next(_ids)
    _answers[id] = queue.Queue()
    send(method="notifications/message", params={"level": "error", "data": "about to ask"})
    send(id=id, method="elicitation/create", params=_FORM)
    answer = _answers[id].get()
    (folder / "answered").touch()
    return answer


def ask_later(gate):
    """Ask after the call has had its reply."""
    threading.Thread(target=ask, args=[gate], daemon=True).start()


def ask_and_go_on(gate, size):
    """Ask, and reply with so many bytes once the gate opens, without waiting for the answer."""
    threading.Thread(target=ask, daemon=True).start()
    wait_at(gate)
    return {"text": "x" * size}


def read(gate=None):
    wait_at(gate)


def work(seconds):
    """Take so long, one call at a time."""
    with _worker:
        (folder / "working").touch()
        time.sleep(seconds)


def run(id, params):
    value = globals()[params["name"]](**params.get("arguments", {})) or {}
    if "task" in params:
        send(id=id, result={"task": {"taskId": "t", "status": "working", "ttl": None}})
    else:
        send(id=id, result={"content": [], "structuredContent": value})
    (folder / "replied").touch()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for message in map(json.loads, sys.stdin):
        id, method = message.get("id"), message.get("method")
        if method is None:
            _answers[id].put(message)
        elif method == "notifications/cancelled":
            (folder / "cancelled").touch()
        elif method == "initialize":
            offers = {"tools": {}, "logging": {}, "tasks": {"requests": {"tools": {"call": {}}}}}
            info = {"name": "naive", "version": "1"}
            send(id=id, result={"protocolVersion": "2025-11-25", "capabilities": offers, "serverInfo": info})
        elif method == "tools/list":
            fields = {"inputSchema": {"type": "object"}, "execution": {"taskSupport": "optional"}}
            send(id=id, result={"tools": [{"name": name, **fields} for name in TOOLS]})
        elif method == "tools/call" and sys.argv[2] == "True":
            run(id, message["params"])
        elif method == "tools/call":
            threading.Thread(target=run, args=[id, message["params"]], daemon=True).start()
        elif method in ("ping", "logging/setLevel"):
            send(id=id, result={})
        elif id is not None:
            send(id=id, error={"code": -32601, "message": "Method not found"})
