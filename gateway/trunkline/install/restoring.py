"""Works out what `uninstall` does to one file."""

import itertools
import json
from collections.abc import Container
from pathlib import Path

from trunkline.config.clients.formats import TRUNKLINE
from trunkline.config.clients.permissions import members
from trunkline.config.clients.source import identify
from trunkline.config.clients.translation import translate
from trunkline.config.documents import Document, dig, read_document
from trunkline.config.load import build_config
from trunkline.config.servers import SERVER_KEYS, with_defaults
from trunkline.config.variables import references
from trunkline.install.editing import Draft
from trunkline.install.lookup import find_record
from trunkline.install.placing import remove_entry
from trunkline.install.plans import Plan
from trunkline.install.records import Moved, digest
from trunkline.install.rendering import render, why_inexpressible
from trunkline.install.targets import Target


def plan_uninstall(target: Target) -> Plan:
    record, config = find_record(target)
    plan = Plan(target, record.name, config=record.config, entry={record.entry: None})
    if not (config or record.is_saved):
        return plan
    unchanged = digest(target.data) == record.after
    file = Draft(target.path, record.before if unchanged else target.data)
    if not unchanged:
        remove_entry(file, target.source.key, record)
    servers = {name: moved.translated for name, moved in record.moved.items()}
    if config and not record.url:
        servers = _servers_in(config)
    for name in dict.fromkeys([*record.moved, *servers]):
        _give_back(plan, file, name, record.moved.get(name), servers.get(name))
    plan.write(target.path, record.before if unchanged and not file.edited else file.finish())
    plan.write(record.config, None)
    plan.write(record.path, None)
    return plan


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


def _give_back(plan: Plan, file: Draft, name: str, moved: Moved | None, entry: Document | None) -> None:
    """`moved` is the server as it left the client, and `entry` as it is in Trunkline's config now."""
    key, client = plan.target.source.key, plan.target.client
    present = members(dig(file.document, *key))
    was = moved.translated if moved else {}
    own_name = moved.name if moved else name
    is_back = moved and present.get(own_name) == moved.original
    place = own_name if is_back else free_name(own_name, present)
    if entry is None or (entry.get("disabled") and not was.get("disabled") and not client.off):
        if is_back:
            file.remove((*key, place))
        plan.stays[name] = (
            f"it was {'disabled in' if entry else 'removed from'} Trunkline's config; the backups have it"
        )
        return
    remarks = [] if place == own_name else [f'as "{place}", since the file has another "{own_name}"']
    is_same = moved and render(client, entry) == render(client, was)
    obstacle = None if is_same else why_inexpressible(client, entry)
    if obstacle and not moved:
        plan.stays[name] = f"{obstacle}; the backups have it"
        return
    if moved and (is_same or obstacle):
        file.put((*key, place), moved.original, moved.source if place == own_name else "")
        remarks += [f"as it was before `install`, since {obstacle}"] if obstacle else []
    else:
        foreign = translate(name, moved.original, client) if moved else {}
        file.put(
            (*key, place), render(client, entry) | {k: v for k, v in foreign.items() if k not in SERVER_KEYS}
        )
        remarks.append("with the changes made in Trunkline's config")
        if client.expands_nothing and any(references(json.dumps(render(client, entry)))):
            remarks.append(f"{client.title} fills in no ${{…}}, so write those values out")
    for word, spelling in (("include", client.include_key), ("exclude", client.exclude_key)):
        globs = entry.get(word)
        if globs not in (None, was.get(word)) and (not spelling or set("".join(globs or ())) & set("*?[")):
            remarks.append(f'{client.title} cannot apply its "{word}", so that limit ends')
    plan.moves[name] = remarks
