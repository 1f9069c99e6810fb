"""A stdio server that does one thing at a time, and misbehaves on request. `rogue(...)` is its entry."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

LOG = b'{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"debug","data":"x"}}\n'
PING = b'{"jsonrpc":"2.0","id":"%b","method":"ping"}\n' % (b"p" * 2000)
JUNK = [
    b"Listening on port 3000",
    b'{"level":"info","id":1,"msg":"a JSON log"}',
    b"\xff\xfe\x00 not UTF-8",
    b"[1, 2]",
    b'{"jsonrpc":"2.0","id":987654,"result":{}}',
    b"[" * 100_000,
    b"",
]
_output = threading.Lock()


def rogue(habit="", **settings):
    """Habits: "silent", "dying", "listless" (never lists), "stubborn" (ignores SIGTERM and end of input)."""
    return {"command": sys.executable, "args": ["-S", __file__, habit], **settings}


def write(data, stream=None):
    with _output:
        (stream or sys.stdout).buffer.write(data)
        (stream or sys.stdout).flush()


def forever(work):
    def repeat():
        while True:
            work()

    threading.Thread(target=repeat, daemon=True).start()


class Tools:
    def __init__(self, id):
        self.id = id

    def reply(self, value):
        result = {"content": [], "structuredContent": value}
        return json.dumps({"jsonrpc": "2.0", "id": self.id, "result": result}).encode() + b"\n"

    def pid(self, **_):
        return os.getpid()

    def environment(self):
        return sorted(os.environ)

    def junk(self):
        write(b"\n".join(JUNK) + b"\n")

    def twice(self):
        write(self.reply({"value": "first"}))
        return "second"

    def undefined(self):
        write(b'{"jsonrpc":"2.0","id":%d}\n' % self.id)

    def nested(self):
        write(self.reply({"value": "?"}).replace(b'"?"', b"[" * 500_000 + b"]" * 500_000))
        time.sleep(0.01)

    def huge(self, megabytes):
        start, end = self.reply({"value": "?"}).split(b"?")
        for piece in (start, *[b"x" * 2**20] * megabytes, end):
            write(piece)

    def flood(self, kind):
        if kind == "stderr":
            forever(lambda: os.write(2, b"noise\n" * 10_000))
        else:
            line = {"text": b"y\n", "json": b'{"level":"info"}\n', "logs": LOG, "pings": PING}[kind]
            forever(lambda: write(line * (200_000 // len(line))))

    def last_words(self, notes):
        write(LOG * notes + self.reply({"value": "goodbye"}))
        os._exit(0)

    def half(self):
        write(self.reply({"value": "cut short"})[:-9])
        os._exit(3)

    def block(self, seconds):
        print("blocking", file=sys.stderr, flush=True)
        time.sleep(seconds)
        return os.getpid()

    def go_deaf(self, flood=None, chatter=False):
        write(self.reply({"value": os.getpid()}))
        if flood:
            self.flood(flood)
        while True:
            time.sleep(0.05)
            write(LOG * chatter)

    def close(self, fd):
        os.close(fd)
        time.sleep(600)

    def breed(self, own_session=False, farewell=None):
        """Start a grandchild. It ignores SIGTERM, or takes a moment over it and then writes a file."""
        trap = "trap 'sleep 0.2; touch \"$0\"; exit' TERM" if farewell else "trap '' TERM"
        script = f"{trap}; echo; while :; do sleep 0.05; done"
        child = subprocess.Popen(
            ["sh", "-c", script, farewell or "sh"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=own_session,
        )
        child.stdout.readline()
        return child.pid


def serve(habit):
    print(f"rogue {os.getpid()} has started", file=sys.stderr, flush=True)
    if habit == "dying":
        sys.exit("No licence found")
    if habit == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    names = [name for name in vars(Tools) if not name.startswith("_")]
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]},
        "ping": {},
    }
    for message in map(json.loads, sys.stdin.buffer):
        method = message.get("method")
        if "id" not in message or not method or habit == "silent":
            continue
        if method == "tools/call":
            tools, params = Tools(message["id"]), message["params"]
            write(tools.reply({"value": getattr(tools, params["name"])(**params["arguments"])}))
        elif (habit, method) != ("listless", "tools/list"):
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            outcome = {"result": results[method]} if method in results else unknown
            write(json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}).encode() + b"\n")
    time.sleep(600 if habit == "stubborn" else 0)
    os._exit(0)


if __name__ == "__main__":
    serve(sys.argv[1])
