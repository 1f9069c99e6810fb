"""A client's file while it is being changed."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from trunkline.config.clients.formats import CLIENTS
from trunkline.config.documents import Document, dig, is_toml, parse
from trunkline.config.errors import ConfigError
from trunkline.install import jsonc, toml

_EDITED = {"defaults", *(key[0] for client in CLIENTS.values() for key in client.keys)}


class Draft:
    """A config file that is being edited in memory.

    Every edit is made to the text and to the data, and the two must agree before anything is written.
    """

    def __init__(self, path: Path, data: bytes | None) -> None:
        self._path = path
        self._syntax = toml if is_toml(path) else jsonc
        self.edited = False
        data = data or b""
        # VS Code creates its file empty.
        self.document: Document = parse(path, data) if data.strip() else {}
        try:
            # The BOM is not written back, since some clients reject it.
            self._text = data.decode("utf-8-sig") if data.strip() else "" if is_toml(path) else "{}\n"
        except UnicodeDecodeError:
            raise ConfigError(f"{path}: is not UTF-8. Save the file as UTF-8.") from None
        self._folded: dict[str, str] = {}
        if not is_toml(path):
            self._text, self._folded = jsonc.fold(self._text, _EDITED)

    def source_of(self, keys: Sequence[str]) -> str:
        self._open(keys)
        return self._unfold(self._syntax.source_of(self._text, keys))

    def add_after(self, keys: Sequence[str], anchor: str, item: str) -> None:
        """Add a text to a JSON list, or a key with the same value to an object, right after another."""
        self._open(keys)
        self._text = jsonc.add_after(self._text, keys, anchor, item)
        self.edited = True
        holder = dig(self.document, *keys)
        if isinstance(holder, list):
            holder.insert(holder.index(anchor) + 1, item)
        else:
            holder[item] = deepcopy(holder[anchor])

    def remove_item(self, keys: Sequence[str], item: str) -> None:
        """Undo `add_after`, if the item is still there."""
        holder = dig(self.document, *keys)
        if isinstance(holder, dict) and item in holder:
            self.remove((*keys, item))
        elif isinstance(holder, list) and item in holder:
            self._open(keys)
            self._text = jsonc.remove_item(self._text, keys, item)
            self.edited = True
            holder.remove(item)

    def remove(self, keys: Sequence[str]) -> None:
        self._open(keys)
        self._text = self._syntax.remove(self._text, keys)
        self.edited = True
        (dig(self.document, *keys[:-1]) or {}).pop(keys[-1], None)

    def put(self, keys: Sequence[str], value: Any, source: str = "") -> None:
        if dig(self.document, *keys) == value:
            return
        self._open(keys)
        self._text = self._syntax.put(self._text, keys, value, source)
        self.edited = True
        parent = self.document
        for key in keys[:-1]:
            if not isinstance(parent.get(key), dict):
                parent[key] = {}
            parent = parent[key]
        parent[keys[-1]] = deepcopy(value)

    def finish(self) -> bytes:
        data = self._unfold(self._text).encode()
        try:
            same = _filled(parse(self._path, data) if data.strip() else {}) == _filled(self.document)
        except ConfigError:
            same = False
        if not same:
            raise ConfigError(
                f"{self._path}: cannot be edited without disturbing other settings, and was left as it is. "
                "Make the entry by hand, as docs/install.md shows."
            )
        return data

    def _open(self, keys: Sequence[str]) -> None:
        if keys and keys[0] not in _EDITED:
            self._text, self._folded = self._unfold(self._text), {}

    def _unfold(self, text: str) -> str:
        for mark, value in self._folded.items():
            text = text.replace(mark, value)
        return text


def _filled(document: Document) -> Document:
    # A TOML table that only its members implied vanishes with the last of them.
    return {key: value for key, value in document.items() if value != {}}
