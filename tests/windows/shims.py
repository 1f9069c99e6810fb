"""Batch files of the kinds that start servers, and the small server behind them."""

import json
import os
import subprocess
import sys
import time


def batch_file(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([*lines, ""]), newline="\r\n")
    return path


PROGRAM = f'"{sys.executable}" -S "{__file__}"'


def plain_shim(path):
    """One line that names a program."""
    return batch_file(path, "@echo off", f"{PROGRAM} %*")


def busy_shim(path):
    """One that does work of its own, so that there is no way around cmd.exe."""
    return batch_file(path, "@echo off", "setlocal", 'set "PREPARED=yes"', f"{PROGRAM} %*")


def serve():
    """Its tool `report` tells how it was started. After `linger` it ignores the end of its input."""
    lingers = False
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("report", "linger", "exit")]
    results = {
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}},
        "tools/list": {"tools": tools},
        "ping": {},
    }
    for message in map(json.loads, sys.stdin.buffer):
        if message["method"] == "tools/call":
            report = {"args": sys.argv[1:], "pids": [os.getpid()], "prepared": "PREPARED" in os.environ}
            if message["params"]["name"] == "exit":
                os._exit(3)
            if message["params"]["name"] == "linger":
                lingers = True
                command = [sys.executable, "-S", "-c", "import time; time.sleep(120)"]
                quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
                helper = subprocess.Popen(command, creationflags=subprocess.DETACHED_PROCESS, **quiet)
                report["pids"].append(helper.pid)
            results["tools/call"] = {"content": [], "structuredContent": report}
        if "id" in message:
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            outcome = {"result": results[message["method"]]} if message["method"] in results else unknown
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}), flush=True)
    time.sleep(120 if lingers else 0)


if __name__ == "__main__":
    serve()
