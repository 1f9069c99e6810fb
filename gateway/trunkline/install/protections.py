"""What guards a server in its client and would not guard it behind the gateway."""

from trunkline.config.clients.oauth_spellings import unusable_keys
from trunkline.config.clients.rules import Rule
from trunkline.config.clients.source import Source
from trunkline.config.documents import Document, dig, members
from trunkline.install.approvals import carried_keys
from trunkline.install.rule_translation import is_read_only

# Keys with which the client itself signs in to a server.
_SIGN_IN = (
    "auth",
    "scopes",
    "oauth_resource",
    "headersHelper",
    "http_headers_helper",
    "authProviderType",
    "targetAudience",
)
_HARMLESS = ("description", "name", "source", "settings", "startup_timeout_sec", "startup_timeout_ms")


def why_it_stays(source: Source, entry: Document) -> str | None:
    """Return what in a translated entry itself keeps it from moving safely."""
    title = source.client.title
    if key := next((key for key in _SIGN_IN if entry.get(key)), None) or min(
        unusable_keys(entry), default=None
    ):
        return f'{title} signs in to it, with settings ("{key}") that Trunkline cannot use'
    if any(dig(tool, "enabled") is False for tool in members(entry.get("tools")).values()):
        return f'{title} switches some of its tools off under "tools"; list them as disabled tools instead'
    if isinstance(entry.get("tools"), list) and "*" not in entry["tools"]:
        return 'its "tools" may be a filter; write that list as "include" instead'
    if entry.get("remote") or entry.get("experimental_environment") or entry.get("environment_id"):
        return f"{title} runs it on another machine"
    if entry.get("omit_tools_from"):
        return f'{title} withholds its tools in some places ("omit_tools_from")'
    return None


def why_rule_holds_it(rule: Rule) -> str:
    if rule.verdict in ("use", "override"):
        return rule.explain()
    if rule.verdict == "hook":
        cause = "and a hook would not know its tools by their new names"
    elif rule.keys is None:
        cause = "and that file is not one that `install` may edit"
    elif is_read_only(rule):
        cause = "and that file is read-only"
    else:
        cause = "which cannot be written exactly for the new names"
    agent = f" for {rule.scope}" if rule.scope.startswith("the agent") else ""
    return f"{rule.explain()}{agent}, {cause}"


def what_is_dropped(source: Source, entry: Document, known: set[str]) -> list[str]:
    """Return remarks on the keys of an entry that do not move with it."""
    kept = {*known, *_HARMLESS, *carried_keys(source.client)}
    remarks = []
    if "oauth" in entry and members(entry["oauth"]).get("grant", "code") == "code":
        remarks.append(f"{source.client.title}'s own login does not move; log in once with `trunkline login`")
        if source.client.name == "claude-code" and "clientId" in members(entry["oauth"]):
            remarks.append('nor does a client secret in its keychain; give any as "oauth.clientSecret"')
    if entry.get("required") and "required" in kept:
        remarks.append(
            f'the entry is "required" in its place, so {source.client.title} also starts if this server fails'
        )
    if dropped := [key for key, value in entry.items() if key not in kept and value]:
        remarks.append(f"these keys have no effect until `uninstall` puts them back: {', '.join(dropped)}")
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
    elif "TRUNKLINE_WORKSPACE" in entry["env"]:
        warnings.append("A server uses ${workspaceFolder}, so the entry needs a window with a folder.")
    return warnings
