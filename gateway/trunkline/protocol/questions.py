"""Which of a server's questions a client is able to answer."""

from typing import Any

from trunkline.protocol.errors import METHOD_NOT_FOUND, MISSING_CAPABILITY, RpcError
from trunkline.protocol.wire import Fields, fields_of, freeze, text_of

_COMPLETE = freeze("complete")

CAPABILITY_FOR = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}

# What a legacy server is told when its callers are not known in advance.
USUAL_OFFER: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}}


# The params by which a modern request goes on from a question.
CONTINUATION = ("requestState", "inputResponses")


def needs_input(result: Fields) -> bool:
    return (kind := result.get("resultType")) != _COMPLETE and text_of(kind) == "input_required"


def opening_params(params: Fields) -> Fields:
    return {key: value for key, value in params.items() if key not in CONTINUATION}


def can_be_asked(capabilities: dict[str, Any]) -> bool:
    return not capabilities.keys().isdisjoint(CAPABILITY_FOR.values())


class CapabilityMissing(RpcError):
    """The refusal that a server is owed when the client has not declared what a question needs."""

    def __init__(self, feature: str, required: dict[str, Any] | None = None) -> None:
        super().__init__(METHOD_NOT_FOUND, f"The client does not support {feature}.")
        # What the client would have to declare, unless it is too old to.
        self.required = required


def check_capability(capabilities: dict[str, Any], method: str, params: Fields) -> None:
    """Raises `CapabilityMissing`."""
    name = CAPABILITY_FOR.get(method)
    if name is None:
        return
    declared = capabilities.get(name)
    if name == "elicitation":
        mode = text_of(params.get("mode")) or "form"
        if not isinstance(declared, dict) or mode not in (declared.keys() & {"form", "url"} or {"form"}):
            raise CapabilityMissing(f"{mode} elicitation", {name: {mode: {}}})
    elif name == "sampling" and ("tools" in params or "toolChoice" in params):
        if not isinstance(declared, dict) or "tools" not in declared:
            raise CapabilityMissing("sampling with tools", {name: {"tools": {}}})
    elif not isinstance(declared, dict):
        raise CapabilityMissing(name, {name: {}})


def missing_capability(message: str, required: dict[str, Any], more: Fields | None = None) -> RpcError:
    """Return the error by which a modern client learns what to declare."""
    return RpcError(MISSING_CAPABILITY, message, {**(more or {}), "requiredCapabilities": required})


def gives_roots(params: Fields) -> bool:
    """Tell whether a modern request answers a `roots/list`, be it one that was never asked."""
    answers = fields_of(params.get("inputResponses")).values()
    return any(key.casefold() == "roots" for answer in answers for key in fields_of(answer))
