"""What clients switch off outside a server's own entry."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from trunkline.config.clients.source import Source
from trunkline.config.documents import Document, dig, read_document
from trunkline.config.places import user_files

# A glob over a server's own tool names, and "allow", "ask" or "deny". The last rule that matches wins.
Rule = tuple[str, Any]

_CLAUDE_MANAGED = (
    "/etc/claude-code",
    "/Library/Application Support/ClaudeCode",
    "C:/Program Files/ClaudeCode",
)


class ClientPermissions:
    """The rules that a client applies wherever it reads a file."""

    def __init__(self, source: Source) -> None:
        self._client = source.client.name
        self.settings = _settings(source) if self._client in _READERS else [source.document]

    def rules(self, name: str) -> list[Rule]:
        read = _READERS.get(self._client)
        return [rule for settings in self.settings for rule in read(settings, name)] if read else []

    def apply(self, name: str, entry: Document) -> Document:
        """Return a translated entry with the rules that deny something written into it."""
        only: list[str] | None = None
        hidden: list[str] = []
        for glob, verdict in sorted(self.rules(name), key=self._order):
            if glob == "*":
                only, hidden = [] if verdict == "deny" else None, []
            elif verdict == "deny":
                hidden.append(glob)
            else:
                hidden = [other for other in hidden if not fnmatchcase(other, glob)]
                only = None if only is None else [*only, glob]
        if only == []:
            return entry | {"disabled": True}
        if only:
            entry = {"include": only} | entry
        return (
            entry | {"exclude": list(dict.fromkeys([*entry.get("exclude", ()), *hidden]))}
            if hidden
            else entry
        )

    def _order(self, rule: Rule) -> bool:
        # Everywhere but in OpenCode a denial wins wherever it is written.
        return rule[1] == "deny" and self._client != "opencode"


def texts(value: Any) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def members(value: Any) -> Document:
    return value if isinstance(value, dict) else {}


def tools_matched(rule: str, start: str) -> list[str]:
    """Return globs over a server's own tool names for a rule over names that begin with `start`."""
    globs = {rule}
    for letter in start:
        # A star may take this letter, or take nothing.
        globs |= {glob.lstrip("*") for glob in globs}
        globs = {g if g[0] == "*" else g[1:] for g in globs if g and g[0] in ("*", "?", letter)}
    return sorted(filter(None, globs))


def claude_settings(folder: Path) -> list[Document]:
    return [_optional(folder / ".claude" / file) for file in ("settings.json", "settings.local.json")]


def claude_rules(settings: Document, name: str) -> list[Rule]:
    off = texts(settings.get("disabledMcpServers")) + texts(settings.get("disabledMcpjsonServers"))
    denied = settings.get("deniedMcpServers")
    if name in off or (isinstance(denied, list) and {"serverName": name} in denied):
        return [("*", "deny")]
    server = f"mcp__{_plain(name)}"
    return [
        (glob, verdict)
        for verdict in ("ask", "deny")
        for rule in texts(dig(settings, "permissions", verdict))
        for glob in (["*"] if rule == server else tools_matched(rule, f"{server}__"))
    ]


def opencode_rules(settings: Any, name: str) -> list[Rule]:
    rules = [(rule, "allow" if on else "deny") for rule, on in members(dig(settings, "tools")).items()]
    # A permission for everything is a default, and lifts no denial.
    rules += [
        (rule, v) for rule, v in members(dig(settings, "permission")).items() if rule != "*" or v == "deny"
    ]
    return [(glob, verdict) for rule, verdict in rules for glob in tools_matched(rule, f"{_plain(name)}_")]


def _gemini_rules(settings: Document, name: str) -> list[Rule]:
    allowed = texts(dig(settings, "mcp", "allowed"))
    if (
        name in texts(dig(settings, "mcp", "excluded"))
        or (allowed and name not in allowed)
        or any(dig(settings, "enablement", key, "enabled") is False for key in (name, name.lower()))
    ):
        return [("*", "deny")]
    rules = texts(dig(settings, "tools", "exclude")) + texts(settings.get("excludeTools"))
    starts = (f"mcp_{_plain(name)}_", f"{_plain(name)}__")
    globs = [glob for rule in rules for start in starts for glob in tools_matched(rule, start)]
    # A bare name hides the tool of that name on every server.
    globs += [rule for rule in rules if re.fullmatch(r"(?!mcp_)(?!.*__)[\w-]+", rule)]
    return [(glob, "deny") for glob in globs]


def _zed_rules(settings: Document, name: str) -> list[Rule]:
    rules = []
    for tool, rule in members(dig(settings, "agent", "tool_permissions", "tools")).items():
        if tool.startswith(f"mcp:{name}:"):
            verdict = dig(rule, "default")
            if verdict != "deny" and (
                verdict == "confirm" or dig(rule, "always_deny") or dig(rule, "always_confirm")
            ):
                verdict = "ask"
            rules.append((tool.removeprefix(f"mcp:{name}:"), verdict or "allow"))
    return rules


_READERS = {
    "claude-code": claude_rules,
    "gemini": _gemini_rules,
    "opencode": opencode_rules,
    "zed": _zed_rules,
}


def _settings(source: Source) -> list[Document]:
    project, home = source.project, Path.home()
    user = _optional(user_files(source.client)[0]) if project else {}
    settings = [user, source.document]
    if source.client.name == "claude-code":
        settings += [_optional(Path(folder, "managed-settings.json")) for folder in _CLAUDE_MANAGED]
        settings += claude_settings(home)
        if project:
            settings += [*claude_settings(project), members(dig(user, "projects", project.as_posix()))]
        else:
            settings = [each | {"disabledMcpjsonServers": None} for each in settings]
    if source.client.name == "gemini":
        settings.append({"enablement": _optional(home / ".gemini" / "mcp-server-enablement.json")})
        if dig(source.document, "mcp", "allowed"):
            # A project's list replaces the user's.
            settings[0] = user | {"mcp": members(user.get("mcp")) | {"allowed": None}}
    return settings


def _optional(path: Path) -> Document:
    return read_document(path) if path.is_absolute() and os.path.isfile(path) and path.stat().st_size else {}


def _plain(name: str) -> str:
    """Return a server's name as clients write it inside a tool's."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
