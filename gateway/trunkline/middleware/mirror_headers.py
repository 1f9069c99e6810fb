"""The `Mcp-Param-*` headers in which a modern request on HTTP repeats some of a tool's arguments."""

from collections.abc import Awaitable

from trunkline.core.call import Call, Handler, Route
from trunkline.protocol import headers
from trunkline.protocol.wire import Fields


def check_mirrored_headers(route: Route, forward: Handler) -> Handler:
    """Refuse a call whose headers differ from its arguments, before any step can change those."""
    if not route.mirrors:
        return forward

    def handle(call: Call) -> Awaitable[Fields]:
        if call.client_mirrors:
            expected = headers.mirror(route.mirrors, call.params.get("arguments"))
            headers.check_mirrors(route.mirrors, expected, call.mirrored)
        # The backend writes these anew, for the arguments as they then are.
        call.mirrored = {name: value for name, value in call.mirrored.items() if name not in route.mirrors}
        return forward(call)

    return handle
