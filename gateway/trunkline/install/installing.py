"""Works out what `install` does to one file.

Nothing is written here. Every edit goes into a `Plan`, which the command shows and then applies. The servers
move to a config of Trunkline's (`choosing`, `moving`), the client's rules get twins for the tools' new names
(`rule_translation`, `rule_files`), and the file gets one entry (`entry`, `placing`). A record keeps what
`uninstall` needs to undo each step. A second run on the same file plans only what is still missing.
"""

import json
from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from trunkline.config.clients.enforcement import names_of
from trunkline.config.clients.permissions import read_rules
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.records import CLIENT_VARIABLE, InstallRecord, digest
from trunkline.config.clients.source import identify
from trunkline.config.documents import Document, read_bytes
from trunkline.config.errors import ConfigError
from trunkline.config.load import build_config
from trunkline.config.models import Config
from trunkline.config.places import user_files
from trunkline.config.settings import CONFIG_VERSION
from trunkline.install.approvals import approvals_by_tool
from trunkline.install.choosing import ServerMover, rules_in
from trunkline.install.editing import Draft
from trunkline.install.entry import gateway_entry
from trunkline.install.lookup import find_record
from trunkline.install.placing import write_entry
from trunkline.install.plans import Plan
from trunkline.install.protections import general_warnings
from trunkline.install.remote import remote_entry
from trunkline.install.rendering import render
from trunkline.install.rule_files import RuleFiles
from trunkline.install.rule_translation import translate_rules
from trunkline.install.sharing import join, warn_other_clients, withhold_inputs
from trunkline.install.targets import Target

_EMPTY = json.dumps({"configVersion": CONFIG_VERSION, "mcpServers": {}}, indent=2).encode() + b"\n"


def plan_install(
    target: Target,
    url: str | None = None,
    shared: Path | None = None,
    *,
    tools: Mapping[str, Collection[str]] = {},
    eager: Collection[str] = (),
) -> Plan:
    """Plan an entry for the client's own servers, the `shared` config, or the gateway at `url`.

    `tools` and `eager` are what starting the servers showed: their tools, and which must not be lazy.
    """
    record, existing = find_record(target)
    installed = bool(existing or record.is_saved)
    if shared:
        record, existing = join(target, record, shared, installed), shared
    plan = Plan(target, record.name, config=record.config)
    _refuse_conflicts(target, record, url, installed)
    has_entry = installed and record.entry in target.source.entries
    file = Draft(target.path, target.data)
    rule_files = RuleFiles(plan, file)
    config = Draft(record.config, read_bytes(existing) if existing else _EMPTY)
    if url:
        entry = render(target.client, remote_entry(plan, url, config, record.config))
    else:
        if not existing:
            config.put(("maxNameLength",), target.client.room_for(record.entry))
            # Without its config, which someone deleted, the record still knows the servers.
            for name, moved in record.moved.items():
                config.put(("mcpServers", name), moved.translated)
        for name in eager:
            config.remove(("mcpServers", name, "lazy"))
        record, entry = _serve_own_servers(plan, record, file, config, rule_files, has_entry, tools)
        if not entry:
            return plan
    record = write_entry(plan, record, file, entry, has_entry)
    if config.edited or not existing or url:
        plan.write(record.config, config.finish() if config.document.get("mcpServers") else None)
    after = file.finish() if file.edited else target.data
    has_moved = record.is_saved and not target.record
    if plan.writes or plan.rules or file.edited or has_moved:
        user_file = next(iter(user_files(target.client)), target.path)
        record = replace(record, url=url, place=str(target.path), user_file=str(user_file))
        record = replace(record, edits=rule_files.edits(record.edits))
        plan.write(record.path, msgspec.json.encode(_with_undo_data(record, target, after, has_entry)))
        rule_files.write()
        plan.write(target.path, after, is_clients=True)
    plan.record = record
    return plan


def _serve_own_servers(
    plan: Plan,
    record: InstallRecord,
    file: Draft,
    config: Draft,
    rule_files: RuleFiles,
    has_entry: bool,
    tools: Mapping[str, Collection[str]],
) -> tuple[InstallRecord, Document]:
    """Move the servers and translate their rules. Return the record and the entry, if there is to be one."""
    source, client = plan.target.source, plan.target.client
    reader = read_rules(source, every_project=True)
    plan.warnings += [
        f"Any server that this file names stays: {problem}" for problem in reader.problems.values()
    ]
    limit = record.name_limit(_config_in(record, config).max_name_length)
    record, blanket = ServerMover(plan, record, reader, config, limit).move_all(file, has_entry)
    served = _config_in(record, config)
    if not served.servers:
        return record, {}
    _translate_rules(plan, record, reader, served, rule_files, tools)
    entry = gateway_entry(client, record.config, served.servers.values())
    if record.shared:
        plan.warnings += withhold_inputs(record, served, entry)
        entry["env"][CLIENT_VARIABLE] = record.name
    plan.warnings += general_warnings(source, entry) + warn_other_clients(record, served, plan.arrivals)
    return record, render(client, entry) | blanket | approvals_by_tool(client, record.moved, served, limit)


def _config_in(record: InstallRecord, config: Draft) -> Config:
    """Return a config with the servers of every project in it."""
    built = build_config(identify(record.config, config.document))
    servers = {
        name: replace(server, disabled=False) if server.disabled_reason else server
        for name, server in built.servers.items()
    }
    return replace(built, servers=servers)


def _translate_rules(
    plan: Plan,
    record: InstallRecord,
    reader: RuleReader,
    config: Config,
    rule_files: RuleFiles,
    tools: Mapping[str, Collection[str]],
) -> None:
    """Add the twins for every server of the config, and warn of restrictions that get none."""
    written = set()
    for name, server in config.servers.items():
        old, new = names_of(reader, record, server, record.name_limit(config.max_name_length))
        rules = rules_in(reader, server.only_in_project)
        if name not in record.moved:
            # What the client allowed was another server, if any.
            rules = [replace(rule, keys=None) if rule.verdict == "allow" else rule for rule in rules]
        others = {each.prefix for each in config.servers.values()} - {server.prefix}
        translation = translate_rules(rules, old, new, tools.get(name, ()), other_prefixes=others)
        # Servers of different projects can have one prefix.
        twins = [twin for twin in translation.twins if twin not in written]
        written.update(twins)
        rule_files.add(twins)
        plan.warnings += [
            f'Tools of "{name}" are hidden wherever this holds: {rule.explain()}, by their old name.'
            for rule in translation.changed
            if rule.restricts and not rule.matches(new, "") and not server.disabled
        ]


def _with_undo_data(
    record: InstallRecord, target: Target, after: bytes | None, has_entry: bool
) -> InstallRecord:
    if not has_entry:
        return replace(record, before=target.data, after=digest(after))
    # Once the file has been edited, its old bytes are no way back.
    return replace(record, after=digest(after) if digest(target.data) == record.after else "")


def _refuse_conflicts(target: Target, record: InstallRecord, url: str | None, installed: bool) -> None:
    if target.data is None and not (url or record.shared):
        raise ConfigError(
            f"{target.path}: no such file. Add a server in {target.client.title}, or name its file."
        )
    if own := target.source.document.keys() & {"configVersion", "defaults", "roles"}:
        raise ConfigError(
            f'{target.path}: has "{min(own)}", so it is a Trunkline config, whose rules would stop applying. '
            "Serve it with --config, or name the client's file."
        )
    if installed and bool(url) != bool(record.url):
        now = "a team's gateway" if record.url else "this client's own servers"
        raise ConfigError(
            f'{target.path}: its "{record.entry}" entry serves {now}. Run `trunkline uninstall` first.'
        )
    if url and not installed and record.entry in target.source.entries:
        raise ConfigError(
            f'{target.path}: already has a server called "{record.entry}". Rename or remove it.'
        )
