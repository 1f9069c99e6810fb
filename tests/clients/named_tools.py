"""A stdio server that starts at once, offers the tools that it is told to, and writes down each call.

Usage: named_tools.py '{"label": …, "tools": […], "log": FILE, "delay": SECONDS, "instructions": …}'
Tools whose names start with `get` are marked read-only.
"""

import json
import sys
import time


def answer(method, params, options):
    label = options["label"]
    if method == "initialize":
        info = {"name": label, "version": "1"}
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
        return (
            result | {"serverInfo": info} | {key: options[key] for key in options.keys() & {"instructions"}}
        )
    if method == "tools/list":
        return {"tools": [describe(label, tool) for tool in options["tools"]]}
    if method == "tools/call":
        with open(options["log"], "a") as log:
            log.write(f"{label}.{params['name']}\n")
        return {"content": [{"type": "text", "text": "done"}]}
    return {} if method == "ping" else None


def describe(label, tool):
    return {
        "name": tool,
        "description": f"The tool {tool} of {label}.",
        "inputSchema": {"type": "object", "properties": {}},
        "annotations": {"readOnlyHint": tool.startswith("get")},
    }


def main():
    options = json.loads(sys.argv[1])
    time.sleep(options.get("delay", 0))
    for message in map(json.loads, sys.stdin):
        if "id" in message and "method" in message:
            result = answer(message["method"], message.get("params"), options)
            unknown = {"error": {"code": -32601, "message": "No such method"}}
            reply = unknown if result is None else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
