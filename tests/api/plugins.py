"""Plug-ins for the tests. Each acts on the tool `echo`, or `ask`, by its arguments."""

import json

from trunkline import Refused

FORM = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
runs = []


def policy(route, forward):
    if route.name == "count":
        raise ValueError("this route cannot be built")
    if route.name not in ("echo", "ask", "reply"):
        return forward

    async def handle(call):
        runs.append(route.name)
        action = call.arguments.pop("do") if "do" in call.arguments else None
        json.dumps([call.params, call.meta, call.client.info, route.definition])
        if action == "refuse":
            raise Refused("Not on a Friday.")
        if action == "crash":
            raise KeyError("secret detail")
        if action == "exit":
            raise SystemExit(1)
        if action == "forget":
            return None
        if action == "confirm" and (await call.sink.ask("elicitation/create", FORM))["action"] != "accept":
            raise Refused("Declined.")
        result = await forward(call)
        if action:
            result["content"][0]["text"] = f"run {len(runs)}"
        if action == "spoil":
            result["extra"] = object()
        return result

    return handle
