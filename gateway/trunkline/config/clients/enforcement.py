"""Makes an installed gateway keep the rules that its client holds for the project that it runs in.

A project's files can only take away: they hide servers and tools, and nothing in them is ever started.
"""

from pathlib import Path

from msgspec.structs import replace

from trunkline.config.clients.formats import CLIENTS
from trunkline.config.clients.permissions import denial_of_all, reader_for, why_off
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.records import InstallRecord
from trunkline.config.clients.rules import ANY_TOOL, Rule, ServerRules, ToolNames, is_wild
from trunkline.config.documents import Document, dig, members, texts
from trunkline.config.models import Config, ServerConfig

_TOOL_LISTS = ("autoApprove", "alwaysAllow", "excludeTools", "disabled_tools", "disabledTools")


def with_client_rules(config: Config, record: InstallRecord) -> Config:
    client = CLIENTS.get(record.client)
    if client is None or record.url:
        return config
    own_file = Path(record.place or record.file)
    reader = reader_for(client, own_file, Path(record.user_file) if record.user_file else None)
    reader.read([Path.cwd()])
    in_file = next(filter(None, (members(dig(reader.document(own_file), *key)) for key in client.keys)), {})
    record = record.with_entry_in(in_file)
    config = replace(config, max_name_length=record.name_limit(config.max_name_length))
    servers = {}
    for name, server in config.servers.items():
        if not server.disabled:
            rules = _rules_for(
                reader, record, server, config.max_name_length, members(in_file.get(record.entry))
            )
            if reason := _why_hidden(reader, record, server, rules, in_file):
                server = replace(server, disabled=True, disabled_reason=reason)
            elif rules.rules:
                server = replace(server, client_rules=rules)
        servers[name] = server
    problems = (
        f"every tool that this file names is hidden: {problem}" for problem in reader.problems.values()
    )
    watched = (str(record.path), *map(str, reader.watched))
    return replace(config, servers=servers, notes=(*config.notes, *problems), watched=watched)


def names_of(
    reader: RuleReader, record: InstallRecord, server: ServerConfig, limit: int
) -> tuple[ToolNames, ToolNames]:
    """Return the names that a server's tools had in the client, and those that they have now."""
    moved = record.moved.get(server.name)
    old = ToolNames(reader.naming, moved.name if moved else server.name)
    return old, ToolNames(reader.naming, record.entry, server.prefix, server.rename, limit)


def _rules_for(
    reader: RuleReader, record: InstallRecord, server: ServerConfig, limit: int, entry: Document
) -> ServerRules:
    """Return the rules that concern a server, under its old names or its new ones."""
    old, new = names_of(reader, record, server, limit)
    gateway = ToolNames(reader.naming, record.entry)
    starts = (old.start, gateway.start)
    rules = [
        rule
        for rule in reader.rules
        if rule.glob.startswith(starts)
        or "..." in rule.glob
        or (is_wild(rule.glob) and (rule.globs(old) or rule.globs(gateway)))
    ]
    # What an entry says about single tools. Whatever the gateway's says about one is the user's last word.
    moved, plain = record.moved.get(server.name), reader.naming.plain
    tables = members(moved.original.get("tools")) if moved else {}
    asked = [tool for tool, table in tables.items() if dig(table, "approval_mode") in ("prompt", "writes")]
    named = [*members(entry.get("tools")), *(tool for key in _TOOL_LISTS for tool in texts(entry.get(key)))]
    rules += [
        Rule(verdict="ask", file=record.file, text=tool, tool=tool, servers=(plain(name),), scope="entry")
        for name, tools in ((old.entry, asked), (record.entry, named))
        for tool in tools
    ]
    return ServerRules(old, new, tuple(rules))


def _why_hidden(
    reader: RuleReader, record: InstallRecord, server: ServerConfig, rules: ServerRules, in_file: Document
) -> str | None:
    name, moved = rules.old.entry, record.moved.get(server.name)
    for rule in rules.rules:
        # A server of one project comes before those that the project shares.
        applies = not server.only_in_project or rule.file == str(reader.own_file)
        if rule.verdict == "override" and applies and rule.matches(rules.old, ANY_TOOL):
            return rule.explain()
    if name in in_file and name != record.entry and not server.only_in_project:
        return f'{record.file} has a "{name}" of its own; `trunkline install` offers to move it here'
    if record.trusted and not (moved and moved.original.get(record.trusted)):
        entry = dig(in_file, record.entry, record.trusted)
        if entry in (True, "approve"):
            return (
                f'the "{record.entry}" entry in {record.file} approves all its tools in advance, which was '
                "never granted to this server; add it in the client itself, or "
                f'remove "{record.trusted}" from that entry'
            )
    final = [rule for rule in rules.rules if rule.final and not rule.matches(rules.new, ANY_TOOL)]
    if record.shared:
        # A list of allowed servers also approves their tools, which must not extend to the others' servers.
        return why_off(reader, name, final)
    denial = denial_of_all(rules.old, final)
    return denial.explain() if denial else None
