"""The rules that Zed, Cursor, VS Code and Windsurf keep in files."""

from pathlib import Path

from trunkline.config.clients import frontmatter
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.rules import Naming, Verdict
from trunkline.config.documents import dig, members, texts

_NOTHING = "(?!)"
_SEES_NAMES = "has a hook for MCP calls, whose script would see other names"


class ZedReader(RuleReader):
    """Reads tool permissions and profiles."""

    naming = Naming("mcp:", ":", _NOTHING)

    def read_user(self) -> None:
        self.settings(self.folder / "settings.json", editable=True)

    def read_project(self, project: Path) -> None:
        file = project / ".zed" / "settings.json"
        self.override(file, self.document(file).get("context_servers"))

    def read_settings(self, path: Path, *, editable: bool) -> None:
        keys = ("agent", "tool_permissions", "tools")
        for text, rule in members(dig(self.document(path), *keys)).items():
            default = dig(rule, "default")
            asks = default == "confirm" or dig(rule, "always_deny") or dig(rule, "always_confirm")
            verdict: Verdict = "deny" if default == "deny" else "ask" if asks else "allow"
            if text.startswith("mcp:"):
                self.add(
                    verdict, path, text, glob=text, final=verdict == "deny", keys=keys if editable else None
                )
        for profile, own in members(dig(self.document(path), "agent", "profiles")).items():
            names = tuple(
                name for name, each in members(dig(own, "context_servers")).items() if dig(each, "tools")
            )
            self.add("use", path, f'picks its tools in the profile "{profile}"', servers=names)


class CursorReader(RuleReader):
    """Reads the editor's allowlist and hooks, and the permissions of its command-line agent."""

    naming = Naming("", ":", _NOTHING)

    def read_user(self) -> None:
        self.settings(self.folder / "permissions.json", editable=True)
        self.settings(self.folder / "hooks.json", self.folder / "cli-config.json")

    def read_project(self, project: Path) -> None:
        folder = project / ".cursor"
        self.settings(*(folder / file for file in ("permissions.json", "hooks.json", "cli.json")))
        if folder != self.folder:
            self.override(folder / "mcp.json", self.document(folder / "mcp.json").get("mcpServers"))

    def read_settings(self, path: Path, *, editable: bool) -> None:
        settings = self.document(path)
        for text in texts(settings.get("mcpAllowlist")):
            self.add(
                "allow", path, text, glob=text, keys=("mcpAllowlist",) if editable else None, wildcards=True
            )
        verdicts: tuple[Verdict, ...] = ("allow", "deny")
        for rank, verdict in enumerate(verdicts):
            for text in texts(dig(settings, "permissions", verdict)):
                if text.startswith("Mcp("):
                    self.add(verdict, path, text, glob=text[4:-1], scope="command line", rank=rank)
        if dig(settings, "hooks", "beforeMCPExecution"):
            self.add("use", path, _SEES_NAMES)


class VsCodeReader(RuleReader):
    """Reads the tool lists of agents and prompts, which say `SERVER/TOOL`."""

    naming = Naming("", "/", _NOTHING)

    def read_user(self) -> None:
        self._lists(self.folder / "prompts")

    def read_project(self, project: Path) -> None:
        for kind in ("agents", "chatmodes", "prompts"):
            self._lists(project / ".github" / kind)

    def _lists(self, folder: Path) -> None:
        for path in self.files(folder, "*.md"):
            tools = frontmatter.names_in(frontmatter.value_of(self.text(path), "tools"))
            if names := tuple(tool.rpartition("/")[0] for tool in tools if "/" in tool):
                self.add("use", path, "lists its tools by its name", servers=names)


class WindsurfReader(RuleReader):
    """Reads hooks."""

    def read_user(self) -> None:
        self.settings(self.folder / "hooks.json")

    def read_project(self, project: Path) -> None:
        self.settings(project / ".windsurf" / "hooks.json")

    def read_settings(self, path: Path, *, editable: bool) -> None:
        if dig(self.document(path), "hooks", "pre_mcp_tool_use"):
            self.add("use", path, _SEES_NAMES)
