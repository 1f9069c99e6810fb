"""The servers that come with Trunkline."""

import sys

from trunkline.config.documents import Document
from trunkline.config.errors import ConfigError

DEFAULT_SERVERS = ("dns", "hello", "counter")
BUNDLED: dict[str, Document] = {
    "dns": {"scope": "shared", "cache": {"dns_lookup": 3600}, "inheritEnv": ["HACKERTARGET_API_KEY"]},
    "hello": {"scope": "shared"},
    "counter": {"scope": "user"},
    "workspace": {},
}


def default_document() -> Document:
    """Return the config that is in force while there is no file."""
    return {"mcpServers": {name: {"bundled": name} for name in DEFAULT_SERVERS}}


def unbundle(where: str, entry: Document) -> Document:
    """Return the ordinary entry that runs a bundled server."""
    name, args = entry["bundled"], entry.get("args", [])
    if not isinstance(name, str) or name not in BUNDLED:
        raise ConfigError(f"{where}.bundled: no such server. Choose one of {', '.join(BUNDLED)}.")
    if "command" in entry or "url" in entry:
        raise ConfigError(f'{where}: has "bundled" beside "command" or "url". Remove one of them.')
    if not isinstance(args, list):
        raise ConfigError(f'{where}.args: must be a list, as in ["--root", "/srv/code"].')
    # -P keeps the working directory, which may be anyone's repository, off the import path.
    entry = (
        {"lazy": True}
        | BUNDLED[name]
        | entry
        | {"command": sys.executable, "args": ["-P", "-m", "trunkline_backends", name, *args]}
    )
    if entry.get("transport") == "http":
        entry |= {"args": [*entry["args"], "--http", "${PORT}"], "url": "http://127.0.0.1:${PORT}/mcp"}
    return entry
