"""Works out what `install` does to one file."""

import json

import msgspec
from msgspec.structs import replace

from trunkline.config.clients.permissions import ClientPermissions, members, texts
from trunkline.config.clients.source import identify
from trunkline.config.documents import Document, dig, read_bytes
from trunkline.config.errors import ConfigError
from trunkline.config.load import build_config
from trunkline.config.settings import CONFIG_VERSION
from trunkline.install.editing import Draft
from trunkline.install.entry import gateway_entry, references_needed
from trunkline.install.lookup import find_record
from trunkline.install.moving import Stays, folders_needed, move
from trunkline.install.placing import ALLOWED, write_entry
from trunkline.install.plans import Plan
from trunkline.install.protections import general_warnings
from trunkline.install.records import InstallRecord, Moved, digest
from trunkline.install.remote import remote_entry
from trunkline.install.rendering import render
from trunkline.install.restoring import free_name
from trunkline.install.targets import Target

_EMPTY = json.dumps({"configVersion": CONFIG_VERSION, "mcpServers": {}}, indent=2).encode() + b"\n"


def plan_install(target: Target, url: str | None = None) -> Plan:
    record, existing = find_record(target)
    plan = Plan(target, record.name, config=record.config)
    installed = bool(existing or record.is_saved)
    _refuse_conflicts(target, record, url, installed)
    has_entry = installed and record.entry in target.source.entries
    file = Draft(target.path, target.data)
    config = Draft(record.config, read_bytes(existing) if existing and not url else _EMPTY)
    if url:
        entry = remote_entry(plan, url, config, record.config)
    else:
        if not existing:
            # Without its config, which someone deleted, the record still knows the servers.
            for name, moved in record.moved.items():
                config.put(("mcpServers", name), moved.translated)
        record = _move_servers(plan, record, file, config, has_entry)
        servers = build_config(identify(record.config, config.document)).servers
        if not servers:
            return plan
        entry = gateway_entry(target.client, record.config, servers.values())
        plan.warnings += general_warnings(target.source, entry)
    record = write_entry(plan, record, file, render(target.client, entry), has_entry)
    plan.write(record.config, config.finish() if config.document.get("mcpServers") else None)
    after = file.finish() if file.edited else target.data
    if plan.writes or file.edited:
        plan.write(
            record.path,
            msgspec.json.encode(_with_way_back(replace(record, url=url), target, after, has_entry)),
        )
        plan.write(target.path, after)
    return plan


def _with_way_back(
    record: InstallRecord, target: Target, after: bytes | None, has_entry: bool
) -> InstallRecord:
    if not has_entry:
        return replace(record, before=target.data, after=digest(after))
    # Once the file has been edited, its old bytes are no way back.
    return replace(record, after=digest(after) if digest(target.data) == record.after else "")


def _refuse_conflicts(target: Target, record: InstallRecord, url: str | None, installed: bool) -> None:
    if target.data is None and not url:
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


def _move_servers(
    plan: Plan, record: InstallRecord, file: Draft, config: Draft, has_entry: bool
) -> InstallRecord:
    source = plan.target.source
    permissions = ClientPermissions(source)
    moved = dict(record.moved)
    behind = build_config(identify(record.config, config.document)).servers.values()
    carried = {reference.carrier: reference.name for reference in references_needed(behind)}
    refused = _gateway_is_denied(permissions, record.entry)
    for name, original in source.entries.items():
        if has_entry and name == record.entry:
            continue
        try:
            if refused:
                raise Stays(
                    f'{source.client.title} would deny the "{record.entry}" entry; allow that name first'
                )
            entry, remarks = move(source, permissions, name, record.entry, carried)
        except Stays as reason:
            if name == record.entry:
                raise ConfigError(
                    f'{source.path}: already has a server called "{name}", which cannot move: {reason}. '
                    "Rename or remove it."
                ) from None
            plan.stays[name] = str(reason)
            continue
        servers = members(config.document.get("mcpServers"))
        again = name in moved and moved[name].original == original and name in servers
        new_name = name if again else free_name(name, servers)
        if new_name != name:
            remarks.append(f'it becomes "{new_name}", since a different "{name}" has moved before')
        if not again:
            moved[new_name] = Moved(name, original, file.source_of((*source.key, name)), entry)
            config.put(("mcpServers", new_name), entry)
            known = texts(dig(config.document, "defaults", "searchPath"))
            if folders := [folder for folder in folders_needed(entry) if folder not in known]:
                config.put(("defaults", "searchPath"), known + folders)
        file.remove((*source.key, name))
        plan.moves[name] = _restrictions(entry) + remarks
    for folder, project in members(source.document.get("projects")).items():
        for name in members(dig(project, "mcpServers")):
            plan.stays[f"{name} ({folder})"] = "it belongs to one project, and the entry serves them all"
    return replace(record, moved=moved)


def _gateway_is_denied(permissions: ClientPermissions, name: str) -> bool:
    # A list of allowed servers in the file itself is about to get the name.
    return bool(permissions.apply(name, {}).get("disabled")) and not any(
        texts(dig(settings, *ALLOWED)) for settings in permissions.settings[1:2]
    )


def _restrictions(entry: Document) -> list[str]:
    remarks = ["still disabled"] if entry.get("disabled") else []
    return remarks + [
        f"{key}s {', '.join(entry[key]) or 'nothing'}" for key in ("include", "exclude") if key in entry
    ]
