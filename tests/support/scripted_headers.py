"""The headers that mirror a modern request's body, as the test clients send and the test server expects."""

import base64
import json

from tests.support.scripted_request import META

NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}


def mirrored(message, tools):
    method, params = message["method"], message["params"]
    headers = {"MCP-Protocol-Version": params["_meta"][META + "protocolVersion"], "Mcp-Method": method}
    if method in NAMED_BY:
        headers["Mcp-Name"] = _wrap(params[NAMED_BY[method]])
    for tool in tools if method == "tools/call" else ():
        if tool["name"] == params["name"]:
            headers |= _parameters(tool["inputSchema"], params.get("arguments"))
    return headers


def _parameters(schema, value):
    if value is None or not isinstance(schema, dict):
        return {}
    if "x-mcp-header" in schema:
        return {"Mcp-Param-" + schema["x-mcp-header"]: _wrap(value)}
    headers = {}
    for name, inner in schema.get("properties", {}).items() if isinstance(value, dict) else ():
        headers |= _parameters(inner, value.get(name))
    return headers


def _wrap(value):
    if not isinstance(value, str):
        return json.dumps(value)
    wrapped = value.startswith("=?base64?") and value.endswith("?=")
    if value.isascii() and value.isprintable() and value == value.strip() and not wrapped:
        return value
    return f"=?base64?{base64.b64encode(value.encode()).decode()}?="
