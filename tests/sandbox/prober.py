"""A server whose one tool runs a Python expression, and reports its value or the error of the system."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path


def entry(*args, **settings):
    return {"command": sys.executable, "args": ["-S", "-I", __file__, *map(str, args)], **settings}


def _run(expression):
    names = {"os": os, "Path": Path, "signal": signal, "socket": socket, "subprocess": subprocess}
    try:
        return {"content": [{"type": "text", "text": str(eval(expression, names))}]}
    except OSError as error:
        return {"content": [{"type": "text", "text": f"{type(error).__name__}: {error}"}], "isError": True}


def _answer(method, params):
    if method == "initialize":
        info = {"name": "prober", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        return {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}
    return _run(params["arguments"]["code"]) if method == "tools/call" else None


def main():
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = _answer(message["method"], message.get("params"))
            reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
