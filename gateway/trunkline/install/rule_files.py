"""Writes added rules into a client's files, and takes them out again."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import tomlkit

from trunkline.config.clients.records import Edit, digest
from trunkline.config.documents import read_document
from trunkline.config.errors import ConfigError
from trunkline.install import markdown
from trunkline.install.editing import Draft
from trunkline.install.plans import Plan, contents
from trunkline.install.rule_translation import Twin

Addition = tuple[tuple[str, ...], str]


class RuleFiles:
    """The client's files with rules, while they are being changed. `own` is the one with the servers."""

    def __init__(self, plan: Plan, own: Draft) -> None:
        self._plan = plan
        self._own = own
        self._data: dict[Path, bytes | None] = {}
        self._added: dict[Path, list[Addition]] = {}

    def add(self, twins: Iterable[Twin]) -> None:
        # Each goes right after its original, so the last has to go in first.
        for twin in reversed(list(twins)):
            rule, keys = twin.original, twin.original.keys or ()
            path, item = Path(rule.file), twin.name + "".join(rule.text.partition("(")[1:])
            shown = self._plan.rules.setdefault(rule.file, [])
            shown[:] = sorted([*shown, f"{rule.verdict} {item}"])
            if path.suffix == ".toml":
                # A policy holds in any file of its folder, and the user's own are left alone.
                path, item = path.with_name("trunkline.toml"), _policy(twin)
                self._data[path] = (self._read(path) or b"") + item.encode()
            else:
                self._change(path, keys, rule.text, item)
            self._added.setdefault(path, []).append((keys, item))

    def undo(self, edits: dict[str, Edit], *, own_is_restored: bool) -> None:
        for file, edit in edits.items():
            path = Path(file)
            if self._is_own(path) and own_is_restored:
                continue
            if not self._is_own(path) and digest(contents(path)) == edit.after:
                self._data[path] = edit.before
            elif path.exists():
                for keys, item in edit.added:
                    if path.suffix == ".toml":
                        self._data[path] = (self._read(path) or b"").replace(item.encode(), b"") or None
                    else:
                        self._change(path, keys, item, None)

    def edits(self, earlier: dict[str, Edit]) -> dict[str, Edit]:
        """Return the way back from all that has been added, now and before."""
        edits = dict(earlier)
        for path, added in self._added.items():
            now = None if self._is_own(path) else contents(path)
            old = earlier.get(str(path), Edit(before=now, after=digest(now)))
            # Once a file has been edited, its old bytes are no way back.
            after = digest(self._data.get(path)) if old.after == digest(now) else ""
            edits[str(path)] = Edit([*old.added, *added], old.before, after)
        return edits

    def write(self) -> None:
        for path, data in self._data.items():
            self._plan.write(path, data, is_clients=True)

    def _is_own(self, path: Path) -> bool:
        return path.resolve() == self._plan.target.path.resolve()

    def _read(self, path: Path) -> bytes | None:
        return self._data[path] if path in self._data else contents(path)

    def _change(self, path: Path, keys: Sequence[str], item: str, twin: str | None) -> None:
        """Put `twin` after `item`, or without one take `item` out."""
        if path.suffix == ".md":
            text = (self._read(path) or b"").decode(errors="surrogateescape")
            if twin is None:
                text = markdown.remove_item(text, keys[0], item)
            else:
                text = markdown.add_after(text, keys[0], item, twin)
                if not markdown.has_item(text, keys[0], twin):
                    raise ConfigError(
                        f'{path}: "{twin}" cannot be added to "{keys[0]}" as that is written, and nothing '
                        "was changed. Write it as a plain list, and run this again."
                    )
            self._data[path] = text.encode(errors="surrogateescape")
            return
        draft = self._own if self._is_own(path) else Draft(path, self._read(path))
        if twin is None:
            draft.remove_item(keys, item)
        else:
            draft.add_after(keys, item, twin)
        if draft is not self._own and draft.edited:
            self._data[path] = draft.finish()


def _policy(twin: Twin) -> str:
    table, number = twin.original.keys or ()
    rule = read_document(Path(twin.original.file))[table][int(number)]
    rule |= {"mcpName": twin.entry, "toolName": twin.listed}
    source = json.dumps(Path(twin.original.file).name)
    return f"# Added by Trunkline, after a rule in {source}.\n{tomlkit.dumps({table: [rule]})}\n"
