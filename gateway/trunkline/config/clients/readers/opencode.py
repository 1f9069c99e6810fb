"""OpenCode's rules: `tools`, `permission`, agents and plugins."""

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from trunkline.config.clients import frontmatter
from trunkline.config.clients.projects import folders_up_to_root
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.documents import Document, dig, members

_MANAGED = ("/etc/opencode", "/Library/Application Support/opencode", "C:/ProgramData/opencode")
_FILES = ("opencode.json", "opencode.jsonc")
# Every `permission` comes after every switch in `tools`.
_PERMISSIONS_START = 1e6


class OpenCodeReader(RuleReader):
    """Reads OpenCode's rules. The last rule that matches wins, and an agent's come after all others."""

    name_in_script = r"""(?<=["'`/^(|])[A-Za-z0-9-]+_[\w-]*"""

    def known_projects(self) -> list[Path]:
        import sqlite3

        data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
        address = f"{(data / 'opencode' / 'opencode.db').absolute().as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as database:
            rows = database.execute("SELECT worktree FROM project UNION SELECT directory FROM session")
            return [Path(folder) for (folder,) in rows if folder != "/"]
        return []

    def read_user(self) -> None:
        self.settings(self.folder / "config.json", editable=True)
        more = os.environ.get("OPENCODE_CONFIG_DIR")
        for folder in (self.folder, Path.home() / ".opencode", *([Path(more)] if more else [])):
            self._folder(folder, editable=True)
        if file := os.environ.get("OPENCODE_CONFIG"):
            self.settings(Path(file).absolute(), editable=True)
        for managed in map(Path, filter(os.path.isabs, _MANAGED)):
            self.settings(*(managed / file for file in _FILES))
        for variable in ("OPENCODE_CONFIG_CONTENT", "OPENCODE_PERMISSION"):
            self.script(Path(f"${variable}"), os.environ.get(variable, ""))

    def read_project(self, project: Path) -> None:
        for folder in reversed(folders_up_to_root(project)):
            self.settings(*(folder / file for file in _FILES))
            self._folder(folder / ".opencode", editable=False)

    def read_settings(self, path: Path, *, editable: bool) -> None:
        settings = self.document(path)
        self._rules(path, settings, (), "", editable)
        for key in ("agent", "mode"):
            for agent, own in members(settings.get(key)).items():
                self._rules(path, members(own), (key, agent), f'the agent "{agent}"', editable)
        if self.project:
            servers = members(dig(settings, "mcp", "servers") or settings.get("mcp"))
            # `{"enabled": true}` only switches the user's server on.
            self.override(path, {name: 1 for name, own in servers.items() if own != {"enabled": True}})
            self.override(
                path, {n: 1 for n, own in servers.items() if own == {"enabled": True}}, in_force=False
            )

    def _folder(self, folder: Path, *, editable: bool) -> None:
        self.settings(*(folder / file for file in _FILES), editable=editable)
        for kind in ("agent", "agents", "mode", "modes"):
            for path in filter(self.first_time, self.files_below(folder / kind, "*.md")):
                source = self.text(path)
                own = {key: frontmatter.value_of(source, key) for key in ("tools", "permission")}
                self._rules(path, own, (), f'the agent "{path.stem}"', editable)
        for kind in ("plugin", "plugins"):
            for path in filter(self.first_time, self.files(folder / kind, "*.[jt]s")):
                if "tool.execute" in (source := self.text(path)) or "permission.ask" in source:
                    self.script(path, source)

    def _rules(self, path: Path, own: Document, keys: tuple[str, ...], scope: str, editable: bool) -> None:
        for key, start in (("tools", 0), ("permission", _PERMISSIONS_START)):
            for text, value in members(own.get(key)).items():
                if not isinstance(text, str) or "[" in text or not {"_", "*", "?"} & set(text):
                    continue
                verdict: Any = ("allow" if value else "deny") if key == "tools" else value
                # Patterns under a tool's name are for its argument, which for an MCP tool is always `*`.
                verdict = verdict.get("*") if isinstance(verdict, dict) else verdict
                if verdict in ("allow", "ask", "deny"):
                    place = (*keys, key) if editable else None
                    rank = start + len(self.rules)
                    self.add(
                        verdict, path, text, glob=text, scope=scope, rank=rank, keys=place, wildcards=True
                    )
