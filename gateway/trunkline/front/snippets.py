"""What to put in each client's config to reach this gateway."""

import json
from typing import Any

from trunkline.config.clients import CLIENTS, Client

_ENTRY = "trunkline"
_BEARER = "Bearer YOUR_KEY"
_FOLDERS = {"HOME": "~", "CONFIG": "~/.config", "CODEX": "~/.codex", "APP": "…", "LOCAL": "…"}


def snippets(url: str, needs_key: bool) -> list[dict[str, str]]:
    return [
        {"client": client.title, "file": _file(client), "text": _text(client, _entry(client, url, needs_key))}
        for client in CLIENTS.values()
    ]


def _file(client: Client) -> str:
    # A path with a wildcard is one kind of install on one system.
    return next(path for path in client.user_files if "*" not in path).format(**_FOLDERS)


def _entry(client: Client, url: str, needs_key: bool) -> dict[str, Any]:
    if client.url_key is not None:
        headers = {client.headers_key: {"Authorization": _BEARER}} if needs_key else {}
        return {**client.url_fields, client.url_key: url, **headers}
    entry: dict[str, Any] = {"command": "npx", "args": ["-y", "mcp-remote", url]}
    if needs_key:
        # By way of a variable, since on Windows an argument is split at its spaces.
        entry["args"] += ["--header", "Authorization:${AUTHORIZATION}"]
        entry["env"] = {"AUTHORIZATION": _BEARER}
    return entry


def _text(client: Client, entry: dict[str, Any]) -> str:
    document: dict[str, Any] = {_ENTRY: entry}
    for key in reversed(client.keys[0]):
        document = {key: document}
    if client.user_files[0].endswith(".toml"):
        import tomlkit

        return tomlkit.dumps(document).strip()
    return json.dumps(document, indent=2)
