"""A client's file while it is being changed."""

from collections.abc import Sequence
from copy import deepcopy
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from trunkline.config.clients.formats import CLIENTS
from trunkline.config.documents import MAX_LENIENT_KILOBYTES, Document, dig, is_toml, members, parse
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
        _set(self.document, keys, value)

    def put_back(self, earlier: "Draft", places: Sequence[Sequence[str]]) -> None:
        """Return values to the lines that they had in an earlier text, beside their comments.

        Nothing happens if their neighbours have changed since. `earlier` is used up.
        """
        if not places or max(len(earlier._whole()), len(self._whole())) > MAX_LENIENT_KILOBYTES << 10:
            return
        whole, document = earlier._whole(), deepcopy(self.document)
        for keys in places:
            _set(document, keys, dig(earlier.document, *keys))
            earlier.remove(keys)
        # With other neighbours, a comma could end up where strict JSON allows none.
        neighbours = [
            [list(members(dig(draft.document, *keys[:-1]))) for keys in places] for draft in (self, earlier)
        ]
        text = _repeat_change(earlier._whole(), whole, self._whole())
        if neighbours[0] == neighbours[1] and self._holds(text.encode(), document):
            self._text, self._folded, self.document, self.edited = text, {}, document, True

    def finish(self) -> bytes:
        data = self._whole().encode()
        if not self._holds(data, self.document):
            raise ConfigError(
                f"{self._path}: cannot be edited without disturbing other settings, and was left as it is. "
                "Make the entry by hand, as docs/install.md shows."
            )
        return data

    def _holds(self, data: bytes, document: Document) -> bool:
        try:
            return _filled(parse(self._path, data) if data.strip() else {}) == _filled(document)
        except ConfigError:
            return False

    def _whole(self) -> str:
        return self._unfold(self._text)

    def _open(self, keys: Sequence[str]) -> None:
        if keys and keys[0] not in _EDITED:
            self._text, self._folded = self._whole(), {}

    def _unfold(self, text: str) -> str:
        for mark, value in self._folded.items():
            text = text.replace(mark, value)
        return text


def _set(document: Document, keys: Sequence[str], value: Any) -> None:
    for key in keys[:-1]:
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    document[keys[-1]] = deepcopy(value)


def _repeat_change(old: str, new: str, other: str) -> str:
    """Make the change from `old` to `new` in a text that also descends from `old`. This is a guess."""
    base, changed, lines = (text.splitlines(keepends=True) for text in (old, new, other))
    # For each line of `old` that is still there, the number of the line after it.
    after = {0: 0} | {
        block.a + n: block.b + n
        for block in SequenceMatcher(None, base, lines).get_matching_blocks()
        for n in range(1, block.size + 1)
    }
    for kind, start, end, first, last in reversed(SequenceMatcher(None, base, changed).get_opcodes()):
        if kind != "equal":
            if start not in after or lines[after[start] : after[start] + end - start] != base[start:end]:
                return other
            lines[after[start] : after[start] + end - start] = changed[first:last]
    return "".join(lines)


def _filled(document: Document) -> Document:
    # A TOML table that only its members implied vanishes with the last of them.
    return {key: value for key, value in document.items() if value != {}}
