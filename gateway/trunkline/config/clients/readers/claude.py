"""Claude Code's rules: permissions, hooks, subagents, skills, commands and plugins."""

import os
import re
from pathlib import Path
from typing import Any

from trunkline.config.clients import frontmatter
from trunkline.config.clients.projects import folders_up_to_root, project_of
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.rules import Naming, Verdict
from trunkline.config.documents import Document, dig, members, texts

_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", "C:/Program Files/ClaudeCode")
_VERDICTS: tuple[Verdict, ...] = ("allow", "ask", "deny")
_LISTS: dict[str, Verdict] = {
    "tools": "allow",
    "allowed-tools": "allow",
    "disallowedTools": "deny",
    "disallowed-tools": "deny",
}


class ClaudeReader(RuleReader):
    """Reads Claude Code's rules. A denial wins wherever it is written, and then a question."""

    naming = Naming("mcp__", "__")
    tool_events = ("PreToolUse", "PostToolUse", "PostToolUseFailure", "PermissionRequest", "PermissionDenied")

    @property
    def folder(self) -> Path:
        return Path.home() / ".claude" if self.user_file.parent == Path.home() else self.user_file.parent

    @property
    def _state(self) -> Document:
        return self.document(self.user_file)

    def known_projects(self) -> list[Path]:
        return [Path(folder) for folder in members(self._state.get("projects")) if os.path.isabs(folder)]

    def read_user(self) -> None:
        for managed in map(Path, filter(os.path.isabs, _MANAGED)):
            self.settings(
                managed / "managed-settings.json", *self.files(managed, "managed-settings.d/*.json")
            )
            if os.path.exists(managed / "managed-mcp.json"):
                self.locked = f"{managed / 'managed-mcp.json'} decides which servers run"
            self._definitions(managed / ".claude", editable=False)
        self.settings(self.folder / "remote-settings.json")
        self.settings(self.user_file, self.folder / "settings.json", editable=True)
        self.settings(self.folder / "settings.local.json", editable=True)
        self._definitions(self.folder, editable=True)
        plugins = members(self.document(self.folder / "plugins" / "installed_plugins.json").get("plugins"))
        switches = members(self.document(self.folder / "settings.json").get("enabledPlugins"))
        for name, copies in plugins.items():
            for copy in copies if isinstance(copies, list) else [copies]:
                if switches.get(name) is not False and isinstance(root := dig(copy, "installPath"), str):
                    for file in (Path(root, "hooks", "hooks.json"), Path(root, ".claude-plugin/plugin.json")):
                        self.hooks(file, self.document(file).get("hooks"))
                    self._definitions(Path(root), editable=False)

    def read_project(self, project: Path) -> None:
        root = project_of(project)
        shared = project / ".claude" / "settings.json"
        local = [folder / ".claude" / "settings.local.json" for folder in (project, root)]
        self.settings(shared)
        self.settings(*local, editable=True)
        for folder in folders_up_to_root(project):
            self._definitions(folder / ".claude", editable=False)
        state = members(dig(self._state, "projects", root.as_posix()))
        for name in texts(state.get("disabledMcpServers")):
            self.add("override", self.user_file, f"switches it off in the project {root}", servers=(name,))
        for name in members(state.get("mcpServers")):
            text = f'has a "{name}" of its own for the project {root}'
            self.add("override", self.user_file, text, servers=(name,), scope="local")
        settings = [state, *map(self.document, (self.folder / "settings.json", shared, *local))]
        refused = [name for each in settings for name in texts(each.get("disabledMcpjsonServers"))]
        approved = [name for each in settings for name in texts(each.get("enabledMcpjsonServers"))]
        # With nobody to ask, Claude Code approves them all.
        approves_all = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk") or any(
            each.get("enableAllProjectMcpServers") for each in settings
        )
        if self.own_file.name == ".mcp.json":
            self.switch_off(
                local[0], refused + texts(self.document(self.own_file).get("disabledMcpjsonServers"))
            )
            if approved and not approves_all:
                unapproved = members(self.document(self.own_file).get("mcpServers")).keys() - {
                    *approved,
                    *refused,
                }
                text = "has it without your approval, which approving the entry would give it"
                self.add("use", self.own_file, text, servers=tuple(sorted(unapproved)))
            return
        for file in (folder / ".mcp.json" for folder in (project, *project.parents)):
            for name in members(self.document(file).get("mcpServers")).keys() - refused:
                self.override(file, {name: None}, in_force=approves_all or name in approved)

    def read_settings(self, path: Path, *, editable: bool) -> None:
        settings = self.document(path)
        for rank, verdict in enumerate(_VERDICTS):
            keys = ("permissions", verdict) if editable else None
            for text in texts(dig(settings, "permissions", verdict)):
                self._permission(verdict, path, text, rank=rank, keys=keys)
        self.hooks(path, settings.get("hooks"))
        self.switch_off(path, texts(settings.get("disabledMcpServers")))
        denied = settings.get("deniedMcpServers")
        names = [dig(each, "serverName") for each in denied] if isinstance(denied, list) else []
        self.switch_off(path, texts(names))
        if None in names or settings.get("allowedMcpServers") is not None:
            self.locked = f"{path} decides which servers may run, and cannot see behind a gateway"

    def hook(self, path: Path, event: str, matcher: str, hook: Document) -> None:
        super().hook(path, event, matcher, hook)
        if event.startswith("Elicitation") and matcher != "*":
            names = tuple(re.findall(r"[\w-]+", matcher))
            self.add("use", path, "has a hook for its questions, by its name", servers=names)

    def _permission(self, verdict: Verdict, path: Path, text: str, scope: str = "", **fields: Any) -> None:
        name, _, condition = text.partition("(")
        server, separator, _ = name.removeprefix("mcp__").partition("__")
        is_invalid = verdict == "allow" and (condition or "*" in server)
        if is_invalid or (not name.startswith(("mcp__", "*")) and "*" not in name) or {"?", "["} & set(name):
            return
        fields = {"glob": name if separator or "*" in name else f"{name}__*", "wildcards": True} | fields
        final = verdict == "deny" and not (scope or condition)
        self.add(verdict, path, text, scope=scope + condition, final=final, **fields)

    def _definitions(self, folder: Path, *, editable: bool) -> None:
        """Read the subagents, commands and skills in a folder."""
        files = [file for kind in ("agents", "commands") for file in self.files_below(folder / kind, "*.md")]
        files += [skill / "SKILL.md" for skill in self.files(folder / "skills", "*") if os.path.isdir(skill)]
        for path in filter(self.first_time, files):
            source = self.text(path)
            for key, verdict in _LISTS.items() if "mcp_" in source else ():
                # A subagent's lists take a tool or a whole server, and no other wildcard.
                wildcards = key.endswith("-tools")
                for text in frontmatter.names_in(frontmatter.value_of(source, key)):
                    if wildcards or re.fullmatch(r"mcp__(?:[^*]+|(?:(?!__)[^*])+__\*|\*)", text):
                        keys = (key,) if editable else None
                        self._permission(verdict, path, text, f"{path} {key}", keys=keys, wildcards=wildcards)
            self.hooks(path, frontmatter.value_of(source, "hooks"))
            if servers := frontmatter.names_in(frontmatter.value_of(source, "mcpServers")):
                self.add("use", path, 'names it in "mcpServers"', servers=tuple(servers))
