"""How to point each client at this gateway: a command, or an entry for its config."""

import json
import shlex
from collections import defaultdict
from typing import Any

from trunkline.config.clients.formats import CLIENTS, ClientFormat
from trunkline.config.launch.batch_files import quoted
from trunkline.config.models import AuthConfig, Config

_KEY = "YOUR_KEY"
# As they are unless the user has moved them. One that differs between systems is left open.
_FOLDERS = defaultdict(
    lambda: "…", HOME="~", CLAUDE="~", GEMINI="~", CONFIG="~/.config", XDG="~/.config", CODEX="~/.codex"
)


def needs_key(config: Config) -> bool:
    """With an identity provider, a client finds the login by itself."""
    return isinstance(config.auth, AuthConfig) and not (config.auth.jwt or config.auth.sign_in)


def snippets(url: str, needs_key: bool) -> list[dict[str, str]]:
    variable = f"TRUNKLINE_KEY={_KEY} " if needs_key else ""
    in_cmd = f'set "TRUNKLINE_KEY={_KEY}" && ' if needs_key else ""
    return [
        {
            "client": client.title,
            "command": f"{variable}trunkline install {client.name} --url {shlex.quote(url)}",
            "windowsCommand": f"{in_cmd}trunkline install {client.name} --url {quoted(url)}",
            "file": client.user_files[0].format_map(_FOLDERS),
            "entry": _entry(client, url, needs_key),
        }
        for client in CLIENTS.values()
    ]


def _entry(client: ClientFormat, url: str, needs_key: bool) -> str:
    """Return "" for a client that needs the bridge that `install` sets up."""
    if client.url_key is None:
        return ""
    headers = {client.headers_key: {"Authorization": f"Bearer {_KEY}"}} if needs_key else {}
    document: dict[str, Any] = {"trunkline": {**client.url_fields, client.url_key: url, **headers}}
    for key in reversed(client.keys[0]):
        document = {key: document}
    if client.user_files[0].endswith(".toml"):
        import tomlkit

        return tomlkit.dumps(document).strip()
    return json.dumps(document, indent=2)
