"""A plug-in that reads the arguments of every call."""

from trunkline import Refused


def require_token(route, forward):
    async def handle(call):
        if not call.arguments.get("token"):
            raise Refused("Give a token.")
        return await forward(call)

    return handle if route.method == "tools/call" else forward
