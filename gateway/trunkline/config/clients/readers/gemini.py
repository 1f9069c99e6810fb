"""Gemini CLI's rules: settings, policies, hooks, subagents and extensions."""

import os
import re
from pathlib import Path
from typing import Any

from trunkline.config.clients import frontmatter
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.rules import Naming, Verdict
from trunkline.config.documents import dig, members, texts

_SYSTEM = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli", "C:/ProgramData/gemini-cli")
# A rule's rank is its file's tier plus a thousandth of its priority. Settings have fixed ranks.
_EXTENSION, _USER, _ADMIN = 2, 4, 5
_LISTS: dict[str, tuple[Verdict, float]] = {
    "core": ("allow", 4.25),
    "allowed": ("allow", 4.3),
    "confirmationRequired": ("ask", 4.35),
}
_DECISIONS: dict[str, Verdict] = {"allow": "allow", "ask_user": "ask", "deny": "deny"}
_CONDITIONS = ("argsPattern", "modes", "interactive", "subagent", "toolAnnotations")


class GeminiReader(RuleReader):
    """Reads Gemini CLI's rules. A rule names one tool or a whole server, and has no other wildcard."""

    naming = Naming("mcp_", "_", r"[^A-Za-z0-9_.:-]", elides_above=63)
    tool_events = ("BeforeTool", "AfterTool")
    name_in_script = r"mcp_[\w-]*"

    def known_projects(self) -> list[Path]:
        known = [*members(self.document(self.folder / "projects.json").get("projects")), *self._trust()]
        return [Path(folder) for folder in known if os.path.isabs(folder)]

    def read_user(self) -> None:
        self.settings(self.folder / "settings.json", editable=True)
        enablement = self.folder / "mcp-server-enablement.json"
        off = [name for name, state in self.document(enablement).items() if dig(state, "enabled") is False]
        # It writes these names in lower case.
        own = [
            name for name in members(self.document(self.own_file).get("mcpServers")) if name.lower() in off
        ]
        self.switch_off(enablement, list(dict.fromkeys(off + own)))
        if not self.document(self.folder / "settings.json").get("policyPaths"):
            self._policies(self.folder / "policies", _USER, editable=True)
        self._agents(self.folder, editable=True)
        moved = os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH")
        self.settings(*([Path(moved)] if moved else []))
        for system in map(Path, filter(os.path.isabs, _SYSTEM)):
            self.settings(system / "system-defaults.json", system / "settings.json")
            self._policies(system / "policies", _ADMIN, editable=False)
        for extension in self.files(self.folder / "extensions", "*/"):
            self.settings(extension / "gemini-extension.json", extension / "hooks" / "hooks.json")
            self._policies(extension / "policies", _EXTENSION, editable=False)
            self._agents(extension, editable=False)

    def read_project(self, project: Path) -> None:
        # A project's own policy folder is switched off in Gemini CLI.
        file = project / ".gemini" / "settings.json"
        if file != self.folder / "settings.json":
            self.settings(file)
            # It starts no server, and so no gateway, in a folder that it does not trust.
            self.override(file, self.document(file).get("mcpServers"))
        self._agents(project / ".gemini", editable=False)

    def read_settings(self, path: Path, *, editable: bool) -> None:
        settings = self.document(path)
        self.switch_off(path, texts(dig(settings, "mcp", "excluded")))
        if allowed := texts(dig(settings, "mcp", "allowed")):
            if not self.project or path == self.own_file:
                self.allowed = allowed, path
            else:
                self.add("use", path, "lists the servers that may run in that project, by name")
        for text in texts(dig(settings, "tools", "exclude")) + texts(settings.get("excludeTools")):
            # A bare name hides the tool of that name on every server, and `SERVER__TOOL` is the older form.
            server, separator, tool = text.partition("__")
            if text.startswith("mcp_"):
                self.add("deny", path, text, glob=text, final=True, rank=1e9)
            elif separator:
                self.add("deny", path, text, glob=f"mcp_{server}_{tool}", final=True, rank=1e9)
            if not text.startswith("mcp_") and re.fullmatch(r"[\w-]+", text):
                self.add("deny", path, text, tool=text, final=True, rank=1e9)
        for key, (verdict, rank) in _LISTS.items():
            for text in texts(dig(settings, "tools", key)):
                self._name(verdict, path, text, rank=rank, keys=("tools", key) if editable else None)
        self.hooks(path, settings.get("hooks"))
        for key, tier in (("policyPaths", _USER), ("adminPolicyPaths", _ADMIN)):
            for place in texts(settings.get(key)):
                own = editable and tier == _USER
                self._policies(Path(self.project, os.path.expanduser(place)).absolute(), tier, editable=own)

    def regex_of(self, matcher: str) -> str:
        return "" if matcher == "*" else matcher

    def _name(self, verdict: Verdict, path: Path, text: str, **fields: Any) -> None:
        if text in ("*", "mcp_*"):
            self.add(verdict, path, text, **fields)
        elif found := re.fullmatch(r"mcp_([^*]+)_\*", text):
            self.add(verdict, path, text, **{"servers": (found[1],)} | fields)
        elif re.fullmatch(r"mcp_[\w.:-]+", text):
            self.add(verdict, path, text, glob=text, **fields)

    def _policies(self, place: Path, tier: int, *, editable: bool) -> None:
        is_file = place.suffix == ".toml"
        for path in filter(self.first_time, [place] if is_file else self.files(place, "*.toml")):
            for table in ("rule", "safety_checker"):
                written = self.document(path).get(table)
                for number, rule in enumerate(map(members, written if isinstance(written, list) else ())):
                    keys = (table, str(number)) if editable and not is_file else None
                    self._policy(path, rule, tier, keys, is_checker=table != "rule")

    def _policy(self, path: Path, rule: Any, tier: int, keys: object, *, is_checker: bool) -> None:
        verdict = "hook" if is_checker else _DECISIONS.get(str(rule.get("decision")))
        priority, server = rule.get("priority"), rule.get("mcpName")
        fields: dict[str, Any] = {
            "rank": tier + (priority / 1000 if isinstance(priority, int) else 0),
            "scope": " ".join(f"{key}={rule[key]}" for key in (*_CONDITIONS, "checker") if key in rule),
            "keys": keys,
        }
        tools = rule.get("toolName", "*")
        for tool in texts(tools if isinstance(tools, list) else [tools]) if verdict else ():
            assert verdict
            if not isinstance(server, str):
                self._name(verdict, path, tool, **fields)
            elif server == tool == "*":
                self.add(verdict, path, tool, **fields)
            # One tool of every server can be written, and matches nothing.
            elif server != "*":
                self._name(verdict, path, f"mcp_{server}_{tool}", servers=(server,), **fields)

    def _agents(self, folder: Path, *, editable: bool) -> None:
        for path in filter(self.first_time, self.files(folder / "agents", "*.md")):
            if "mcp_" in (source := self.text(path)):
                for text in frontmatter.names_in(frontmatter.value_of(source, "tools")):
                    self._name("allow", path, text, scope=str(path), keys=("tools",) if editable else None)

    def _trust(self) -> dict[str, Any]:
        moved = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
        return self.document(Path(moved) if moved else self.folder / "trustedFolders.json")
