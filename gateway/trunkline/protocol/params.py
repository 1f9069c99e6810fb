"""Checks on the parameters by which a request is routed."""

from trunkline.protocol.errors import INVALID_PARAMS, RpcError
from trunkline.protocol.wire import Fields, text_of

_ROUTING = {
    "name",
    "uri",
    "ref",
    "type",
    "taskId",
    "task",
    "arguments",
    "requestState",
    "inputResponses",
    "_meta",
}
_FOLDED = {key.casefold() for key in _ROUTING}


def refuse_lookalikes(params: Fields) -> None:
    """Some JSON readers ignore case, and would take `"Name"` for the `"name"` that was authorised."""
    if not _ROUTING.issuperset(params):
        for key in params.keys() - _ROUTING:
            if key.casefold() in _FOLDED:
                raise RpcError(
                    INVALID_PARAMS, f'The parameter "{key}" differs from a known one only in case.'
                )


def required_text(params: Fields, key: str) -> str:
    text = text_of(params.get(key))
    if text is None:
        raise RpcError(INVALID_PARAMS, f'The parameter "{key}" is required, as a string.')
    return text
