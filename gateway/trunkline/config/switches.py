"""What clients switch off outside a server's own entry."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from trunkline.config.documents import Document, dig, read_document
from trunkline.config.source import Source


def apply_switches(source: Source, name: str, entry: Document) -> Document:
    """Return a translated entry with the file's other restrictions on that server written into it."""
    read = _READERS.get(source.client.name)
    hidden = read(source, name) if read else []
    if "*" in hidden:
        return entry | {"disabled": True}
    return entry | {"exclude": [*entry.get("exclude", ()), *hidden]} if hidden else entry


def texts(value: Any) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []


def members(value: Any) -> Document:
    return value if isinstance(value, dict) else {}


def tools_matched(rule: str, start: str) -> list[str]:
    """Return globs over a server's own tool names for a rule over names that begin with `start`."""
    globs = {rule}
    for letter in start:
        # Whatever a star has not taken yet, it may still take.
        globs |= {glob.lstrip("*") for glob in globs}
        globs = {g if g[0] == "*" else g[1:] for g in globs if g and g[0] in ("*", "?", letter)}
    return sorted(filter(None, globs))


def plain_name(name: str) -> str:
    """Return a server's name as clients write it inside a tool's."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def claude_settings(source: Source) -> list[Document]:
    """Return the settings that Claude Code applies wherever it reads this file."""
    folders = dict.fromkeys([Path.home(), source.project or Path.home()])
    files = [
        folder / ".claude" / file for folder in folders for file in ("settings.json", "settings.local.json")
    ]
    return [source.document, *map(read_beside, files)]


def read_beside(path: Path) -> Document:
    return read_document(path) if path.is_file() and path.stat().st_size else {}


def _claude_code(source: Source, name: str) -> list[str]:
    user = read_beside(Path.home() / ".claude.json") if source.project else {}
    settings = [*claude_settings(source), members(dig(user, "projects", str(source.project)))]
    keys = ("disabledMcpServers", "disabledMcpjsonServers")
    if any(name in texts(each.get(key)) for each in settings for key in keys):
        return ["*"]
    server = f"mcp__{plain_name(name)}"
    rules = [rule for each in settings for rule in texts(dig(each, "permissions", "deny"))]
    return (
        ["*"] if server in rules else [glob for rule in rules for glob in tools_matched(rule, f"{server}__")]
    )


def _gemini(source: Source, name: str) -> list[str]:
    document = source.document
    allowed = dig(document, "mcp", "allowed")
    enablement = read_beside(Path.home() / ".gemini" / "mcp-server-enablement.json")
    if (
        name in texts(dig(document, "mcp", "excluded"))
        or (isinstance(allowed, list) and allowed and name not in allowed)
        or any(dig(enablement, key, "enabled") is False for key in (name, name.lower()))
    ):
        return ["*"]
    rules = texts(dig(document, "tools", "exclude")) + texts(document.get("excludeTools"))
    starts = (f"mcp_{plain_name(name)}_", f"{plain_name(name)}__")
    qualified = [glob for rule in rules for start in starts for glob in tools_matched(rule, start)]
    # A bare name hides the tool of that name on every server.
    return qualified + [rule for rule in rules if re.fullmatch(r"(?!mcp_)(?!.*__)[\w-]+", rule)]


def opencode_rules(settings: Any, name: str) -> list[tuple[str, Any]]:
    """Return the `tools` and `permission` rules that reach a server, as (glob over its tools, verdict)."""
    rules = [(rule, "allow" if on else "deny") for rule, on in members(dig(settings, "tools")).items()]
    rules += members(dig(settings, "permission")).items()
    return [
        (glob, verdict) for rule, verdict in rules for glob in tools_matched(rule, f"{plain_name(name)}_")
    ]


def _opencode(source: Source, name: str) -> list[str]:
    hidden: list[str] = []
    for glob, verdict in opencode_rules(source.document, name):
        # The last rule that matches wins.
        hidden = [*hidden, glob] if verdict == "deny" else [g for g in hidden if not fnmatchcase(g, glob)]
    return hidden


_READERS = {"claude-code": _claude_code, "gemini": _gemini, "opencode": _opencode}
