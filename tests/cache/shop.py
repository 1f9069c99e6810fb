"""A stdio server that counts what reaches it. Run with `legacy` or `modern`."""

import json
import os
import sys

MODERN = sys.argv[1] == "modern"
READS = ["get", "held", "release", "seen", "big", "link", "ask", "announce", "crash"]
CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"subscribe": True}}
INFO = {"name": "shop", "version": "1"}
HINTS = {"ttlMs": 90_000, "cacheScope": "public"} if MODERN else {}
seen, held, asking, stock = {}, [], {}, {"value": "old"}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def reply(request_id, **result):
    send(id=request_id, result={"resultType": "complete", **result} if MODERN else result)


def say(request_id, text):
    reply(request_id, content=[{"type": "text", "text": str(text)}])


def call(request_id, name, arguments):
    seen[name] = seen.get(name, 0) + 1
    match name:
        case "get":
            say(request_id, stock["value"] + os.environ.get("OWNER", ""))
        case "set":
            stock.update(arguments)
            say(request_id, "done")
        case "held":
            held.append(request_id)
        case "release":
            while held:
                say(held.pop(), "released")
            say(request_id, "done")
        case "seen":
            say(request_id, seen.get(arguments["name"], 0))
        case "big":
            say(request_id, str(arguments["n"]).ljust(arguments["size"], "x"))
        case "link":
            reply(request_id, content=[{"type": "resource_link", "name": "a", "uri": "doc://a"}])
        case "ask":
            asking[f"q{request_id}"] = request_id
            form = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}}
            send(id=f"q{request_id}", method="elicitation/create", params=form)
        case "announce":
            send(**arguments)
            say(request_id, "done")
        case "crash":
            sys.exit(1)


for line in sys.stdin:
    message = json.loads(line)
    request_id, params = message.get("id"), message.get("params", {})
    match message.get("method"):
        case None:
            say(asking.pop(request_id), json.dumps(message.get("result")))
        case "server/discover" if MODERN:
            reply(request_id, supportedVersions=["2026-07-28"], capabilities=CAPABILITIES, **HINTS)
        case "initialize":
            reply(request_id, protocolVersion="2025-11-25", capabilities=CAPABILITIES, serverInfo=INFO)
        case "tools/list":
            tools = [
                {
                    "name": name,
                    "inputSchema": {"type": "object"},
                    "annotations": {"readOnlyHint": name in READS},
                }
                for name in [*READS, "set"]
            ]
            reply(request_id, tools=tools, **HINTS)
        case "resources/list":
            reply(request_id, resources=[{"name": "a", "uri": "doc://a"}], **HINTS)
        case "resources/read":
            reply(request_id, contents=[{"uri": params["uri"], "text": stock["value"]}], **HINTS)
        case "tools/call":
            call(request_id, params["name"], params.get("arguments", {}))
        case "resources/subscribe":
            seen[f"subscribe {params['uri']}"] = 1
            reply(request_id)
        case "subscriptions/listen":
            meta = {"io.modelcontextprotocol/subscriptionId": request_id}
            send(method="notifications/subscriptions/acknowledged", params={**params, "_meta": meta})
        case _ if request_id is not None:
            send(id=request_id, error={"code": -32601, "message": "No such method"})
