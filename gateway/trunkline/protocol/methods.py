"""MCP's methods, grouped by how the gateway treats them."""

from trunkline.protocol.wire import Fields, fields_of, text_of

# The requests that a modern server may answer with a question.
MAY_NEED_INPUT = ("tools/call", "prompts/get", "resources/read")
LEGACY_ONLY = frozenset(
    {"initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"}
    | {"tasks/result", "tasks/list"}
)
MODERN_ONLY = frozenset({"server/discover", "subscriptions/listen", "tasks/update"})
# Handshakes, pings and lists. Every other request is under the caller's rate, and in the audit trail.
UNMETERED = frozenset(
    {"initialize", "server/discover", "ping", "tools/list", "prompts/list", "resources/list"}
    | {"resources/templates/list", "tasks/list", "skills/list"}
)
# The parameter that names what a request is about.
SUBJECT_KEYS = {
    "tools/call": "name",
    "prompts/get": "name",
    **dict.fromkeys(("resources/read", "resources/subscribe", "resources/unsubscribe"), "uri"),
    **dict.fromkeys(("resources/directory/read", "skills/get"), "uri"),
    **dict.fromkeys(("tasks/get", "tasks/result", "tasks/update", "tasks/cancel"), "taskId"),
}
# How the methods begin that only the gateway itself may send to a server.
_STANDARD = (
    "tools/",
    "prompts/",
    "resources/",
    "tasks/",
    "completion/",
    "logging/",
    "subscriptions/",
    "initialize",
    "notifications/initialized",
    "notifications/cancelled",
    "notifications/progress",
    "notifications/roots/",
)


def is_vendor_method(method: str) -> bool:
    """Tell whether a method is one that the spec leaves to servers."""
    return not method.casefold().startswith(_STANDARD)


def subject_of(method: str, params: Fields) -> str:
    """Return the name, URI or task id that a request is about, or "" if it has none."""
    if method in SUBJECT_KEYS:
        return text_of(params.get(SUBJECT_KEYS[method])) or ""
    ref = fields_of(params.get("ref")) if method == "completion/complete" else {}
    return text_of(ref.get("name", ref.get("uri"))) or ""
