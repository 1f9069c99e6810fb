"""Adds, removes and switches the servers of a config, and keeps all else in the file as it was written."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trunkline.config.bundled import default_document
from trunkline.config.clients.formats import TRUNKLINE
from trunkline.config.clients.source import identify
from trunkline.config.documents import Document, is_toml, members, read_bytes
from trunkline.config.errors import ConfigError
from trunkline.config.load import build_config
from trunkline.config.places import default_config, lock_for
from trunkline.install.editing import Draft
from trunkline.install.moving import mended_prefix
from trunkline.install.rendering import render, why_inexpressible
from trunkline.install.replacing import LAUNCH_SPELLINGS, outdated_keys
from trunkline.util.files import write_atomically


class ServerList:
    """The servers of a config file, while it is being edited."""

    def __init__(self, path: Path, data: bytes | None) -> None:
        if data is None and path == default_config():
            # Until now the bundled servers were in force, and they stay.
            data = json.dumps(default_document(), indent=2).encode() + b"\n"
        self.path = path
        self.draft = Draft(path, data)
        source = identify(path, self.draft.document)
        self._client, self._key = source.client, source.key

    @property
    def entries(self) -> Document:
        return identify(self.path, self.draft.document, self._client).entries

    @property
    def is_own_format(self) -> bool:
        return self._client is TRUNKLINE and not is_toml(self.path)

    def put(self, name: str, entry: Document) -> None:
        """`entry` is in Trunkline's spelling."""
        old = members(self.entries.get(name))
        outdated = outdated_keys(old, entry)
        if not self.is_own_format:
            if reason := why_inexpressible(self._client, entry):
                raise ConfigError(f"{self.path}: {reason}. Run `trunkline install` on it first.")
            entry = render(self._client, entry) | ({"singleton": True} if "singleton" in entry else {})
        elif not old:
            taken = {members(each).get("prefix", other) for other, each in self.entries.items()}
            entry = entry | mended_prefix(name, taken)
        if not old:
            self.draft.put((*self._key, name), entry)
            return
        for key, value in entry.items():
            if key in LAUNCH_SPELLINGS or key == "singleton":
                self.draft.put((*self._key, name, key), value)
        for key in outdated:
            if key not in entry:
                self.draft.remove((*self._key, name, key))

    def amend(self, name: str, settings: Document) -> None:
        """Set single variables or headers of a server, or `singleton`, and leave all else as it is."""
        old = self._entry(name)
        if not self.is_own_format:
            raise ConfigError(
                f"{self.path}: is a client's own file, so give the server's command or --url too."
            )
        if "headers" in settings and not old.keys() & {"url", "openapi"}:
            raise ConfigError(f"--header is for a server at a URL. {name} has a command, and takes --env.")
        if settings.keys() - {"headers"} and not old.keys() & {"command", "bundled"}:
            raise ConfigError(
                f"--env and --singleton are for a command. {name} is at a URL, and takes --header."
            )
        written = {header.lower(): header for header in members(old.get("headers"))}
        for header, value in settings.get("headers", {}).items():
            self.draft.put((*self._key, name, "headers", written.get(header.lower(), header)), value)
        for variable, value in settings.get("env", {}).items():
            self.draft.put((*self._key, name, "env", variable), value)
        if "singleton" in settings:
            self.draft.put((*self._key, name, "singleton"), True)

    def remove(self, name: str) -> None:
        self._entry(name)
        self.draft.remove((*self._key, name))

    def switch(self, name: str, *, on: bool) -> None:
        entry = self._entry(name)
        wanted = {key: value for key, value in (("disabled", not on), ("enabled", on)) if key in entry}
        if not on and not wanted and not (wanted := self._client.off):
            raise ConfigError(
                f"{self.path}: {self._client.title} has no switch for a server in this file. "
                "Run `trunkline install` on it first."
            )
        if on and members(self.draft.document.get("defaults")).get("disabled"):
            wanted = wanted | {"disabled": False}
        elif on and wanted.pop("disabled", None) is not None:
            self.draft.remove((*self._key, name, "disabled"))
        for key, value in wanted.items():
            self.draft.put((*self._key, name, key), value)

    def keep_running(self, name: str) -> None:
        if "lazy" in members(self.entries.get(name)):
            self.draft.remove((*self._key, name, "lazy"))

    def _entry(self, name: str) -> Document:
        if name not in self.entries:
            known = f"It has {', '.join(self.entries)}." if self.entries else "It has none."
            raise ConfigError(f'{self.path}: has no server "{name}". {known}')
        return members(self.entries[name])


def read_servers(path: Path) -> ServerList:
    return ServerList(path, read_bytes(path) if os.path.lexists(path) else None)


@contextmanager
def editing(path: Path) -> Iterator[ServerList]:
    """Write the file whole when the block ends, if it is still a valid config. Other edits wait."""
    try:
        with lock_for("edits"):
            is_new = not os.path.lexists(path)
            if not is_new and not os.access(path, os.W_OK):
                raise ConfigError(f"{path}: is read-only, and was left as it is. Make it writable.")
            servers = read_servers(path)
            yield servers
            if servers.draft.edited:
                build_config(identify(path, servers.draft.document))
                write_atomically(path, servers.draft.finish(), private=is_new)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be changed, and was left as it is: {error}") from None
