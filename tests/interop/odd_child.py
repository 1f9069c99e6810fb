"""`python odd_child.py QUIRK`: a stdio server with one tool, `work`, and one of `QUIRKS`."""

import json
import sys

QUIRKS = ("Banner", "Returns", "TextIds", "FloatIds", "DraftRevision", "ExitsOnDiscover", "AsksFirst")


def serve(quirk):
    def write(message):
        ending = "\r\n\r\n" if quirk == "Returns" else "\n"
        sys.stdout.buffer.write((json.dumps({"jsonrpc": "2.0", **message}) + ending).encode())
        sys.stdout.buffer.flush()

    if quirk == "Banner":
        print('Server running on stdio\n{"level": "info"}', flush=True)
    for message in map(json.loads, sys.stdin):
        if "id" not in message or "method" not in message:
            continue
        if quirk == "ExitsOnDiscover" and message["method"] == "server/discover":
            return
        if quirk == "AsksFirst":
            write({"id": "first", "method": "ping"})
        revision = "2024-10-07" if quirk == "DraftRevision" else "2025-06-18"
        info = {"name": "odd", "version": "1"}
        result = {
            "initialize": {"protocolVersion": revision, "capabilities": {"tools": {}}, "serverInfo": info},
            "tools/list": {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]},
            "tools/call": {"content": [{"type": "text", "text": "done"}]},
        }.get(message["method"])
        id = message["id"]
        if isinstance(id, int):
            id = {"TextIds": str, "FloatIds": float}.get(quirk, int)(id)
        write({"id": id, **({"result": result} if result else {"error": {"code": -32601, "message": "No"}})})


if __name__ == "__main__":
    serve(sys.argv[1])
