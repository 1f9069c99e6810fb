"""Which of a server's questions a client is able to answer."""

from typing import Any

from trunkline.protocol.call import Client
from trunkline.protocol.errors import METHOD_NOT_FOUND, RpcError
from trunkline.protocol.wire import Fields, text_of

CAPABILITY_FOR = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}

# What a legacy server is told when its callers are not known in advance.
USUAL_OFFER: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}}


def can_be_asked(client: Client) -> bool:
    return not client.capabilities.keys().isdisjoint(CAPABILITY_FOR.values())


def check_capability(capabilities: dict[str, Any], method: str, params: Fields) -> None:
    """Raise the refusal that a server is owed if the client has not declared what the question needs."""
    name = CAPABILITY_FOR.get(method)
    if name is None:
        return
    declared = capabilities.get(name)
    if not isinstance(declared, dict):
        raise unsupported(name)
    if name == "elicitation":
        mode = text_of(params.get("mode")) or "form"
        if mode not in (declared.keys() & {"form", "url"} or {"form"}):
            raise unsupported(f"{mode} elicitation")
    elif name == "sampling" and "tools" not in declared and ("tools" in params or "toolChoice" in params):
        raise unsupported("sampling with tools")


def unsupported(feature: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"The client does not support {feature}.")
