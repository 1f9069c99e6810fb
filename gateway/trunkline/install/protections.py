"""What guards a server in its client and would not guard it behind the gateway."""

from fnmatch import fnmatchcase
from pathlib import Path

from trunkline.config.clients.permissions import (
    ClientPermissions,
    Rule,
    claude_rules,
    claude_settings,
    members,
    opencode_rules,
)
from trunkline.config.clients.source import Source
from trunkline.config.documents import Document, dig

# Keys with which the client itself signs in to a server.
_SIGN_IN = (
    "oauth",
    "auth",
    "scopes",
    "oauth_resource",
    "headersHelper",
    "authProviderType",
    "targetAudience",
)
_AUTO_APPROVAL = ("autoApprove", "alwaysAllow", "trust", "default_tools_approval_mode", "tools")
_HARMLESS = ("description", "name", "source", "settings", "startup_timeout_sec", "startup_timeout_ms")
_BY_NAME = "by the server's name, which stops matching behind a gateway"


def why_it_stays(
    source: Source, permissions: ClientPermissions, name: str, entry: Document, gateway: str
) -> str | None:
    """Return why a translated entry cannot move safely. `gateway` is the name of Trunkline's own entry."""
    title = source.client.title
    if key := next((key for key in _SIGN_IN if entry.get(key)), None):
        return f'{title} signs in to it, with settings ("{key}") that Trunkline cannot use'
    modes = [dig(tool, "approval_mode") for tool in members(entry.get("tools")).values()]
    if {*map(str, modes), str(entry.get("default_tools_approval_mode"))} - {"None", "auto", "approve"}:
        return f"{title} asks before some of its tools run, {_BY_NAME}"
    if any(dig(tool, "enabled") is False for tool in members(entry.get("tools")).values()):
        return f'{title} switches some of its tools off under "tools"; list them as disabled tools instead'
    if isinstance(entry.get("tools"), list) and "*" not in entry["tools"]:
        return 'its "tools" may be a filter; write that list as "include" instead'
    if entry.get("remote") or entry.get("experimental_environment"):
        return f"{title} runs it on another machine"
    rules = _particular(permissions.rules(name), permissions.rules(gateway))
    if any(verdict not in ("allow", "deny") for _, verdict in rules):
        return f"{title} asks before some of its tools run, {_BY_NAME}"
    if _has_exception(rules):
        return f"{title} denies some of its tools with exceptions, which `exclude` cannot express"
    if place := _narrower_rule(source, permissions, name, gateway):
        return f"{place} restricts it {_BY_NAME}"
    return None


def what_is_dropped(entry: Document, known: set[str]) -> list[str]:
    """Return remarks on the keys of an entry that do not move with it."""
    dropped = [key for key, value in entry.items() if key not in known and key not in _HARMLESS and value]
    remarks = []
    if approvals := [key for key in dropped if key in _AUTO_APPROVAL]:
        remarks.append(
            f'its tools are no longer approved in advance ("{approvals[0]}"), so the client will ask'
        )
    if others := [key for key in dropped if key not in _AUTO_APPROVAL]:
        remarks.append(f"these keys have no effect until `uninstall` puts them back: {', '.join(others)}")
    return remarks


def general_warnings(source: Source, entry: Document) -> list[str]:
    """Return what may be lost without any file showing it. `entry` is the gateway's."""
    client, warnings = source.client, []
    if client.hidden_switches:
        warnings.append(
            f"Servers and tools that you switched off on {client.title}'s settings screen are on again, "
            'since those switches cannot be read. Use "disabled" and "exclude" in the new config.'
        )
    if source.project:
        warnings.append("The entry holds paths of this machine. Do not commit it for others to use.")
    elif client.project_files:
        warnings.append(
            "Rules in other projects' settings or in policy files that name these servers stop matching, "
            'since the client now sees one server. Use "exclude" in the new config.'
        )
        if "TRUNKLINE_WORKSPACE" in entry["env"]:
            warnings.append("A server uses ${workspaceFolder}, so the entry needs a window with a folder.")
    return warnings


def _particular(rules: list[Rule], gateway_rules: list[Rule]) -> list[Rule]:
    """A rule over every tool of every server still holds for the gateway's entry."""
    return [rule for rule in rules if rule[0] != "*" or rule not in gateway_rules]


def _has_exception(rules: list[Rule]) -> bool:
    return any(
        verdict == "deny" and later == "allow" and glob not in ("*", other) and fnmatchcase(other, glob)
        for number, (glob, verdict) in enumerate(rules)
        for other, later in rules[number:]
    )


def _narrower_rule(source: Source, permissions: ClientPermissions, name: str, gateway: str) -> str | None:
    """Return the project, agent or profile that has a rule of its own for a server."""
    if source.client.name == "claude-code":
        for folder, project in members(source.document.get("projects")).items():
            # The home folder's settings are the user's own, and hold everywhere.
            beside = [] if Path(folder) == Path.home() else claude_settings(Path(folder))
            for settings in (members(project), *beside):
                if _particular(claude_rules(settings, name), claude_rules(settings, gateway)):
                    return f"the project {folder}"
            if name in members(dig(project, "mcpServers")):
                return f"the project {folder}, which has a server of its own in its place,"
    for settings in permissions.settings:
        if source.client.name == "opencode":
            for agent, own in members(settings.get("agent")).items():
                if _particular(opencode_rules(own, name), opencode_rules(own, gateway)):
                    return f'the agent "{agent}"'
        for profile, own in members(dig(settings, "agent", "profiles")).items():
            if dig(own, "context_servers", name, "tools"):
                return f'the profile "{profile}"'
    return None
