"""Works out what `uninstall` does to one file.

If the file is as `install` left it, the work starts from the bytes that the record kept. Otherwise it starts
from the file as it is now, less the entry. Either way each server then goes back as Trunkline's config has it
now, the twins are removed, and rules that were written for the new names get twins for the old.
"""

import itertools
import json
from collections.abc import Collection, Container
from pathlib import Path

from msgspec.structs import replace

from trunkline.config.clients.enforcement import names_of
from trunkline.config.clients.formats import TRUNKLINE, ClientFormat, KeyPath
from trunkline.config.clients.permissions import read_rules
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.records import Edit, InstallRecord, Moved, digest
from trunkline.config.clients.rules import Rule, ToolNames
from trunkline.config.clients.source import Source, identify
from trunkline.config.clients.translation import translate
from trunkline.config.documents import Document, dig, members, read_document
from trunkline.config.load import build_config
from trunkline.config.places import client_config
from trunkline.config.servers import SERVER_KEYS, with_defaults
from trunkline.config.variables import references
from trunkline.install.approvals import approvals_by_tool
from trunkline.install.editing import Draft
from trunkline.install.lookup import find_record
from trunkline.install.placing import remove_entry
from trunkline.install.plans import Plan, contents
from trunkline.install.rendering import render, why_inexpressible
from trunkline.install.rule_files import RuleFiles
from trunkline.install.rule_translation import Twin, translate_rules
from trunkline.install.sharing import belongs_to_others, leave
from trunkline.install.targets import Target
from trunkline.protocol.names import without_hash

_GUARDS = ("confirm", "arguments", "pin", "sandbox", "redact", "rate", "maxConcurrent")


def plan_uninstall(target: Target) -> Plan:
    record, config = find_record(target)
    plan = Plan(target, record.name, config=record.config, entry={record.entry: None})
    if not (config or record.is_saved):
        return plan
    if target.is_user_file or target.path.parent.exists():
        _restore_files(plan, record, config)
    else:
        plan.stays = dict.fromkeys(record.moved, "that folder is gone; the backups have it")
    leave(plan, record)
    plan.write(record.path, None)
    return plan


def _restore_files(plan: Plan, record: InstallRecord, config: Path | None) -> None:
    target = plan.target
    unchanged = digest(target.data) == record.after
    file = Draft(target.path, record.before if unchanged else target.data)
    if not unchanged:
        remove_entry(file, target.source.key, record)
        _put_back_in_place(target, record, file)
    reader = read_rules(target.source, every_project=True)
    edits, twins = record.edits, list[Twin]()
    servers = {name: moved.translated for name, moved in record.moved.items()}
    if config:
        theirs = belongs_to_others(record)
        servers = {name: entry for name, entry in _servers_in(config).items() if name not in theirs}
        # A config that someone wrote by hand keeps what the client did not bring.
        if config != client_config(config.stem):
            servers = {name: entry for name, entry in servers.items() if name in record.moved}
        edits, twins = _translate_back(plan, record, reader, config, servers)
    rule_files = RuleFiles(plan, file)
    rule_files.undo(edits, own_is_restored=unchanged)
    rule_files.add(twins)
    for name in dict.fromkeys([*record.moved, *servers]):
        _give_back(plan, file, reader, name, record.moved.get(name), servers.get(name))
    plan.write(
        target.path, record.before if unchanged and not file.edited else file.finish(), is_clients=True
    )
    rule_files.write()


def place_of(source: Source, project: str | None) -> KeyPath:
    """Return where a client's file keeps its servers, or those of one project."""
    return ("projects", project, "mcpServers") if project else source.key


def _put_back_in_place(target: Target, record: InstallRecord, file: Draft) -> None:
    """Return the servers to their old lines, beside their comments, in a file that has changed since."""
    earlier = Draft(target.path, record.before)
    places = {(*place_of(target.source, each.project), each.name): each for each in record.moved.values()}
    file.put_back(
        earlier, [keys for keys, each in places.items() if dig(earlier.document, *keys) == each.original]
    )


def _translate_back(
    plan: Plan, record: InstallRecord, reader: RuleReader, path: Path, names: Collection[str]
) -> tuple[dict[str, Edit], list[Twin]]:
    """Return the edits to undo, and the rules that make those written for the new names hold for the old."""
    added = {(file, item) for file, edit in record.edits.items() for _, item in edit.added}
    own_policies = {file for file in record.edits if file.endswith(".toml")}
    ours = [rule for rule in reader.rules if (rule.file, rule.text) in added]
    rules = [rule for rule in reader.rules if rule not in ours and rule.file not in own_policies]
    # In a file that is as `install` left it, every added rule still has its original.
    as_left = {file for file, edit in record.edits.items() if digest(contents(Path(file))) == edit.after}
    if digest(plan.target.data) == record.after:
        as_left.add(str(plan.target.path))
    maybe_edited = [rule for rule in ours if rule.file not in as_left]
    entries = {*names, *plan.target.source.entries}
    adopted: set[tuple[str, tuple[str, ...] | None, str]] = set()
    twins: list[Twin] = []
    config = build_config(identify(path, read_document(path)))
    for server in (server for server in config.servers.values() if server.name in names):
        old, new = names_of(reader, record, server, record.name_limit(config.max_name_length))
        orphans = [rule for rule in maybe_edited if not _has_original(rule, rules, old, new)]
        adopted.update((rule.file, rule.keys, rule.text) for rule in orphans)
        later = [rule for rule in (*rules, *orphans) if rule.globs(new)]
        kept = [rule for rule in rules if rule not in later and rule.globs(old)]
        translation = translate_rules(
            [*later, *kept], new, old, other_prefixes=entries - {server.name, old.entry}
        )
        twins += translation.twins
        plan.warnings += [
            f'This stops holding for "{old.entry}", whose tools get their old names: {rule.explain()}.'
            for rule in translation.changed
            if rule in later and rule.restricts
        ]
    entry = members(plan.target.source.entries.get(record.entry))
    written = approvals_by_tool(
        plan.target.client, record.moved, config, record.name_limit(config.max_name_length)
    )
    for key in filter(None, ("tools", plan.target.client.include_key, plan.target.client.exclude_key)):
        if entry.get(key, written.get(key)) != written.get(key):
            plan.warnings.append(
                f'What you added to "{key}" in the "{record.entry}" entry goes with that entry.'
            )
    edits = {
        file: replace(edit, added=[each for each in edit.added if (file, *each) not in adopted])
        for file, edit in record.edits.items()
    }
    return edits, twins


def _has_original(twin: Rule, rules: list[Rule], old: ToolNames, new: ToolNames) -> bool:
    """Tell whether a twin still repeats a rule beside it. If not, it has become the user's own."""
    place = twin.file, twin.keys, twin.scope, twin.verdict
    beside = [rule for rule in rules if (rule.file, rule.keys, rule.scope, rule.verdict) == place]
    originals = {new.listed(tool) for rule in beside for tool in rule.samples(old)}
    return all(
        new.listed(tool) in originals
        or any(rule.matches(old, tool) or rule.matches(old, without_hash(tool)) for rule in beside)
        for tool in twin.samples(new)
    )


def free_name(name: str, taken: Container[str]) -> str:
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(each for each in names if each not in taken)


def _servers_in(config: Path) -> Document:
    source = identify(config, read_document(config))
    build_config(source)
    defaults = translate("defaults", source.document.get("defaults") or {}, TRUNKLINE)
    return {
        name: with_defaults(translate(name, e, TRUNKLINE), defaults) for name, e in source.entries.items()
    }


def _give_back(
    plan: Plan, file: Draft, reader: RuleReader, name: str, moved: Moved | None, entry: Document | None
) -> None:
    """Put one server back into the client's file, or note why not.

    `moved` is the server as it left the client, and `entry` as it is in Trunkline's config now.
    """
    project = (entry or {}).get("onlyInProject") or (moved.project if moved else None)
    client = plan.target.client
    if project and client.name != "claude-code" and not moved:
        plan.stays[name] = f"it is only for the project {project}; the backups have it"
        return
    key = place_of(plan.target.source, project if client.name == "claude-code" else None)
    present = members(dig(file.document, *key))
    was = moved.translated if moved else {}
    own_name = moved.name if moved else name
    is_back = moved and present.get(own_name) == moved.original
    place = own_name if is_back else free_name(own_name, present)
    if entry is None or (entry.get("disabled") and not was.get("disabled") and not client.off):
        if own_name in members(dig(plan.target.source.document, *key)):
            # The user has taken it back already.
            return
        if is_back:
            file.remove((*key, place))
        plan.stays[name] = (
            f"it was {'disabled in' if entry else 'removed from'} Trunkline's config; the backups have it"
        )
        return
    if place != own_name and (rule := _lapsing_rule(reader, own_name, place)):
        plan.stays[name] = (
            f'the file has another "{own_name}", and under a new name this would not hold: {rule.explain()}; '
            "the backups have it"
        )
        return
    remarks = [] if place == own_name else [f'as "{place}", since the file has another "{own_name}"']
    is_same = moved and "openapi" not in entry and render(client, entry) == render(client, was)
    obstacle = None if is_same else why_inexpressible(client, entry)
    if obstacle and not moved:
        plan.stays[name] = f"{obstacle}; the backups have it"
        return
    if moved and (is_same or obstacle):
        file.put((*key, place), moved.original, moved.source if place == own_name else "")
        remarks += [f"as it was before `install`, since {obstacle}"] if obstacle else []
    else:
        foreign = translate(name, moved.original, client) if moved else {}
        kept = {k: v for k, v in foreign.items() if k not in SERVER_KEYS}
        if moved and entry.get("oauth") == was.get("oauth"):
            kept |= {k: v for k, v in members(moved.original).items() if k == "oauth"}
        file.put((*key, place), render(client, entry) | kept)
        remarks.append("with the changes made in Trunkline's config")
        remarks += _unread_variables(client, entry)
    plan.moves[name] = remarks + _lost_limits(client, entry, was)


def _lapsing_rule(reader: RuleReader, name: str, new_name: str) -> Rule | None:
    """Return a restriction on a server that would end if its entry were renamed."""
    old, new = ToolNames(reader.naming, name), ToolNames(reader.naming, new_name)
    restricting = (rule for rule in reader.rules if rule.restricts)
    return next(
        (
            r
            for r in restricting
            for tool in r.samples(old)
            if r.matches(old, tool) and not r.matches(new, tool)
        ),
        None,
    )


def _unread_variables(client: ClientFormat, entry: Document) -> list[str]:
    kinds = {each.kind for each in references(json.dumps(render(client, entry)))}
    if client.expands_nothing and kinds:
        return [f"{client.title} fills in no ${{…}}, so write those values out"]
    unread = " or ".join(f"${{{kind}:…}}" for kind in ("secret", "file") if kind in kinds)
    return [f"{client.title} cannot read {unread}, so write those values out"] if unread else []


def _lost_limits(client: ClientFormat, entry: Document, was: Document) -> list[str]:
    """Return remarks on the filters and guards that were added to an entry, and which the client lacks."""
    remarks = []
    for word, spelling in (("include", client.include_key), ("exclude", client.exclude_key)):
        globs = entry.get(word)
        if globs not in (None, was.get(word)) and (not spelling or set("".join(globs or ())) & set("*?[")):
            remarks.append(f'{client.title} cannot apply its "{word}", so that limit ends')
    if guards := [f'"{key}"' for key in _GUARDS if entry.get(key) and entry[key] != was.get(key)]:
        remarks.append(f"{client.title} cannot apply its {', '.join(guards)}, so that protection ends")
    return remarks
