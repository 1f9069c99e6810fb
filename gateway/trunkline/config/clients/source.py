"""Whose file this is, and where its servers are."""

from pathlib import Path
from typing import Any

from msgspec import Struct

from trunkline.config.clients.formats import CLIENTS, TRUNKLINE, ClientFormat, KeyPath, client_at
from trunkline.config.documents import Document, dig
from trunkline.config.errors import ConfigError
from trunkline.config.places import user_files

_ADDRESSES = ("command", "url", "httpUrl", "serverUrl", "bundled", "openapi")


class Source(Struct, frozen=True):
    """A parsed config file, whose format it is, and where it keeps its servers."""

    path: Path
    document: Document
    client: ClientFormat
    # Empty for a file that holds nothing but servers.
    key: KeyPath

    @property
    def entries(self) -> Document:
        return {
            name: entry
            for name, entry in (dig(self.document, *self.key) or {}).items()
            if isinstance(entry, dict) or not name.startswith(("$", "//", "_"))
        }

    @property
    def project(self) -> Path | None:
        """The folder of the project that the file belongs to; None for a user's own file."""
        for file in self.client.project_files:
            if self.path.as_posix().endswith(f"/{file}"):
                folder = self.path.parents[file.count("/")]
                return None if folder == Path.home() or self.path in user_files(self.client) else folder
        return None


def identify(path: Path, document: Document, client: ClientFormat | None = None) -> Source:
    # The config that `install` writes for OpenCode has the name of that client's own files.
    client = client or (None if "configVersion" in document else client_at(path))
    keys = [*(client.keys if client else ()), *(key for other in CLIENTS.values() for key in other.keys)]
    key = next((key for key in keys if _holds_servers(document, key)), None)
    if key is None:
        bare = any(_is_entry(entry) for name, entry in document.items() if name not in ("defaults", "redis"))
        # Claude Code's plugins may leave the key out. Its user file never does, and holds much else.
        may_be_bare = client in (None, CLIENTS["claude-code"]) and path.name != ".claude.json"
        key = () if bare and may_be_bare else (client or TRUNKLINE).keys[0]
    if not isinstance(dig(document, *key), dict | None):
        raise ConfigError(f'{path}: {".".join(key)}: must be an object, as in {{"NAME": {{"command": …}}}}.')
    return Source(path, document, client or _by_shape(document, key), key)


def _is_entry(entry: Any) -> bool:
    return isinstance(entry, dict) and any(key in entry for key in _ADDRESSES)


def _holds_servers(document: Document, key: KeyPath) -> bool:
    value = dig(document, *key)
    if key == ("mcp",):
        # Gemini CLI and VS Code keep other things under this name.
        return isinstance(value, dict) and any(map(_is_entry, value.values()))
    # An OpenCode server may itself be called "servers".
    return value is not None and dig(value, "type") not in ("local", "remote")


def _by_shape(document: Document, key: KeyPath) -> ClientFormat:
    # Trunkline's own file stays its own when an entry in some client's spelling is pasted into it.
    if "configVersion" in document:
        return TRUNKLINE
    if not key or (key == ("mcpServers",) and "projects" in document):
        return CLIENTS["claude-code"]
    if key == ("mcpServers",) and (dig(document, "mcp", "allowed") or dig(document, "mcp", "excluded")):
        return CLIENTS["gemini"]
    entries = [entry for entry in (dig(document, *key) or {}).values() if isinstance(entry, dict)]
    if key[0] == "mcp" and any(entry.get("type") in ("local", "remote") for entry in entries):
        return CLIENTS["opencode"]
    candidates = [client for client in CLIENTS.values() if key in client.keys]
    marked = (c for c in candidates if any(mark in entry for entry in entries for mark in c.marks))
    return next(marked, TRUNKLINE if key == ("mcpServers",) else candidates[0])
