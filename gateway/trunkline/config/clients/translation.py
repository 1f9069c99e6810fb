"""One server's entry, from any client's spelling into Trunkline's."""

import json
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trunkline.config.clients.formats import ClientFormat
from trunkline.config.clients.oauth_spellings import gather_oauth
from trunkline.config.documents import Document
from trunkline.config.errors import ConfigError

_SYNONYMS = {
    "environment": "env",
    "serverUrl": "url",
    "httpUrl": "url",
    "http_headers": "headers",
    "env_vars": "inheritEnv",
    "transportType": "transport",
    "type": "transport",
}
_INCLUDES = ("include", "includeTools", "enabled_tools")
_EXCLUDES = ("exclude", "excludeTools", "disabled_tools", "disabledTools")
_TRANSPORTS = {"local": "stdio", "remote": "http", "streamablehttp": "http", "streamable": "http"}
SPELLINGS = frozenset(
    {
        *_SYNONYMS,
        *_INCLUDES,
        *_EXCLUDES,
        "enabled",
        "tool_timeout_sec",
        "env_http_headers",
        "bearer_token_env_var",
    }
)
# Keys that hold variables.
TEMPLATES = ("command", "args", "env", "envFile", "cwd", "url", "headers", "oauth", "openapi", "baseUrl")

# A client's own way to write a variable, and Trunkline's.
_VARIABLES = {
    "$NAME": (re.compile(r"(?<!\$)\$([A-Za-z_]\w*)"), r"${\1}"),
    "{env:NAME}": (re.compile(r"(?<!\$)\{((?:env|file):[^{}]+)\}"), r"${\1}"),
}


def translate(where: str, written: Any, client: ClientFormat) -> Document:
    """Return an entry with Trunkline's keys, units and variables. Keys that it does not know stay."""
    if not isinstance(written, dict):
        raise ConfigError(
            f'{where}: must be an object, as in {{"command": "uvx", "args": ["mcp-server-time"]}}.'
        )
    entry = _flatten({key: value for key, value in written.items() if value is not None})
    if "httpUrl" in entry:
        entry["transport"] = "http"
    for synonym, key in _SYNONYMS.items():
        if synonym in entry:
            value = entry.pop(synonym)
            # Both `"type": "stdio"` and `"transport": "http"` are written for a child reached over HTTP.
            entry[key] = entry.get(key, value) if key == "transport" else value
    _transport(entry, client)
    _restrictions(where, entry)
    _timeout(entry, client)
    for key in TEMPLATES:
        if key in entry and key != "oauth":
            entry[key] = _texts(entry[key])
    gather_oauth(entry, client)
    if client.variable in _VARIABLES:
        pattern, ours = _VARIABLES[client.variable]
        entry = map_templates(entry, lambda text: pattern.sub(ours, text))
    if sys.platform == "win32" and client.name == "gemini" and "env" in entry:
        entry |= map_templates({"env": entry["env"]}, lambda text: re.sub(r"%(\w+)%", r"${\1}", text))
    _headers_from_variables(where, entry)
    return entry


def map_templates(entry: Document, change: Callable[[str], str]) -> Document:
    """Return an entry with `change` applied to every text that may hold variables."""

    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return [changed(item) for item in value]
        if isinstance(value, dict):
            return {key: changed(item) for key, item in value.items()}
        return change(value) if isinstance(value, str) else value

    return {
        key: changed(value) if _SYNONYMS.get(key, key) in TEMPLATES else value for key, value in entry.items()
    }


def _flatten(entry: Document) -> Document:
    for key in ("transport", "command"):
        if isinstance(entry.get(key), dict):
            inner = entry.pop(key)
            entry |= {"command" if k == "path" else k: v for k, v in inner.items() if v is not None}
    words, args = entry.get("command"), entry.get("args", [])
    if isinstance(words, list) and words and isinstance(args, list):
        entry |= {"command": words[0], "args": [*words[1:], *args]}
    # Forms that clients generate leave blanks for what was not filled in.
    return {key: value for key, value in entry.items() if value != "" or key == "prefix"}


def _transport(entry: Document, client: ClientFormat) -> None:
    if isinstance(entry.get("transport"), str):
        plain = re.sub(r"[-_ ]", "", entry["transport"].lower())
        entry["transport"] = _TRANSPORTS.get(plain, plain)
    elif "url" in entry and "command" not in entry and client.untyped_url != "http":
        entry.setdefault("transport", client.untyped_url)


def _restrictions(where: str, entry: Document) -> None:
    for key in (*_INCLUDES, *_EXCLUDES):
        if isinstance(entry.get(key), str):
            entry[key] = [entry[key]]
        if not isinstance(entry.get(key, []), list):
            raise ConfigError(f'{where}.{key}: must be a list of tool names, as in ["read_*"].')
    if includes := [entry.pop(key) for key in _INCLUDES if key in entry]:
        if len(includes) > 1:
            raise ConfigError(f'{where}: has two lists of tools to include. Merge them into "include".')
        entry["include"] = includes[0]
    if excludes := [name for key in _EXCLUDES for name in entry.pop(key, ())]:
        entry["exclude"] = excludes
    for key in ("enabled", "disabled"):
        if not isinstance(entry.get(key, False), bool):
            raise ConfigError(f"{where}.{key}: must be true or false, without quotes.")
    if not entry.pop("enabled", True):
        entry["disabled"] = True


def _timeout(entry: Document, client: ClientFormat) -> None:
    unit = 1000 if client.milliseconds and "tool_timeout_sec" not in entry else 1
    if "tool_timeout_sec" in entry:
        entry["timeout"] = entry.pop("tool_timeout_sec")
    # What is not a number is left for the model to refuse. Zero is how clients write "no limit of its own".
    with suppress(KeyError, ValueError):
        seconds = float(str(entry["timeout"])) / unit
        entry["timeout"] = (int(seconds) if seconds.is_integer() else seconds) or None


def _texts(value: Any) -> Any:
    """Numbers and booleans among arguments and variables reach a server as the text that was written."""

    def text(item: Any) -> Any:
        return json.dumps(item) if isinstance(item, int | float) else item

    if isinstance(value, dict):
        return {key: text(item) for key, item in value.items() if item is not None}
    return [text(item) for item in value] if isinstance(value, list) else value


def _headers_from_variables(where: str, entry: Document) -> None:
    named = entry.pop("env_http_headers", {})
    if not isinstance(named, dict) or not isinstance(entry.get("headers", {}), dict):
        raise ConfigError(f'{where}: headers must be an object, as in {{"X-Key": "value"}}.')
    headers = {header: f"${{env:{variable}}}" for header, variable in named.items()}
    if variable := entry.pop("bearer_token_env_var", None):
        headers["Authorization"] = f"Bearer ${{env:{variable}}}"
    if headers:
        entry["headers"] = entry.get("headers", {}) | headers
