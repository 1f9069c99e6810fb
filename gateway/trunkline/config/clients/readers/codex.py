"""Codex CLI's rules. Approvals and filters are in a server's own entry, which other layers can add to."""

import os
from pathlib import Path

from trunkline.config.clients.projects import folders_up_to_root, project_of
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.rules import Naming
from trunkline.config.documents import dig, members

_SYSTEM = ("/etc/codex", "C:/ProgramData/OpenAI/Codex")


class CodexReader(RuleReader):
    """Reads hooks, and the layers that name a server: projects, profiles, agents and skills."""

    naming = Naming("mcp__", "__", r"[^A-Za-z0-9_]")
    tool_events = ("PreToolUse", "PostToolUse", "PermissionRequest")

    def known_projects(self) -> list[Path]:
        known = members(self.document(self.folder / "config.toml").get("projects"))
        return [Path(folder) for folder in known if os.path.isabs(folder)]

    def read_user(self) -> None:
        self.settings(self.folder / "config.toml", self.folder / "hooks.json")
        self.settings(*self.files(self.folder / "plugins" / "cache", "*/*/*/hooks/hooks.json"))
        self._layers(*self.files(self.folder, "*.config.toml"), *self.files(self.folder / "agents", "*.toml"))
        self._skills(self.folder, Path.home() / ".agents")
        for system in map(Path, filter(os.path.isabs, _SYSTEM)):
            self._layers(system / "config.toml", system / "managed_config.toml")
            self.settings(requirements := system / "requirements.toml", system / "hooks.json")
            if "mcp_servers" in self.document(requirements):
                self.locked = f"{requirements} decides which servers may run, and cannot see behind a gateway"

    def read_project(self, project: Path) -> None:
        folders = folders_up_to_root(project)
        if not os.path.exists(folders[-1] / ".git"):
            folders = [project]
        known = self.document(self.folder / "config.toml").get("projects")
        levels = (dig(known, str(folder), "trust_level") for folder in (*folders, project_of(project)))
        is_trusted = next(filter(None, levels), None) == "trusted"
        for folder in (each / ".codex" for each in folders if each / ".codex" != self.folder):
            file = folder / "config.toml"
            self.settings(file, folder / "hooks.json")
            self.override(file, self.document(file).get("mcp_servers"), in_force=is_trusted)
            self._layers(*self.files(folder / "agents", "*.toml"))
            self._skills(folder, folder.with_name(".agents"))

    def read_settings(self, path: Path, *, editable: bool) -> None:
        self.hooks(path, self.document(path).get("hooks"))
        for profile, own in members(self.document(path).get("profiles")).items():
            names = tuple(members(dig(own, "mcp_servers")))
            self.add("use", path, f'has settings for it in the profile "{profile}"', servers=names)

    def _layers(self, *paths: Path) -> None:
        self.settings(*paths)
        for path in paths:
            if names := tuple(members(self.document(path).get("mcp_servers"))):
                self.add("use", path, "has settings for it, by its name", servers=names)

    def _skills(self, *folders: Path) -> None:
        for path in (
            file for each in folders for file in self.files(each / "skills", "*/agents/openai.yaml")
        ):
            lines = (line.strip(" -").partition(":") for line in self.text(path).splitlines())
            if names := tuple(value.strip(" \"'") for key, _, value in lines if key == "value"):
                self.add("use", path, "depends on it by name", servers=names)
