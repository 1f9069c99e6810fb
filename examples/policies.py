"""A plug-in. `trunkline serve --config examples/policies.json` loads it."""

from typing import Any

from trunkline import Call, Handler, Refused, Route


def no_strangers(route: Route, forward: Handler) -> Handler:
    """Let `hello` greet only people with a name, and tidy that name first."""
    if (route.server, route.name) != ("hello", "hello"):
        return forward

    async def handle(call: Call) -> dict[str, Any]:
        name = str(call.arguments.get("name", "")).strip()
        if not name:
            raise Refused("Say whom to greet, in `name`.")
        call.arguments["name"] = name.title()
        return await forward(call)

    return handle
