"""Which record, config and entry belong to a client's file."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trunkline.config.clients.records import InstallRecord, all_records, config_in_entry, digest
from trunkline.config.places import client_config
from trunkline.install.targets import Target

# A project's entry hides a user-level one of the same name, so a client that has both needs two names.
ENTRY_NAMES = ("trunkline", "trunkline2", "trunkline3")


def find_record(target: Target) -> tuple[InstallRecord, Path | None]:
    """Return a file's record, new if need be, and the config that its servers are in now, if any."""
    if record := target.record:
        return record, record.config if record.config.exists() else None
    records = all_records()
    file = str(target.path.resolve())
    in_project = target.source.project is not None
    taken = {r.entry for r in records if r.client == target.client.name and r.in_project != in_project}
    record = InstallRecord(
        name=_free_name(target, file, {record.name for record in records}),
        file=file,
        client=target.client.name,
        in_project=in_project,
        entry=next(name for name in ENTRY_NAMES if name not in taken),
    )
    # The file was copied or moved with its entry, or the state folder is gone.
    for name in ENTRY_NAMES:
        if config := _config_of(target.source.entries.get(name)):
            other = next((other for other in records if other.config == config), None)
            if other and not os.path.lexists(other.file):
                return _relocated(other, Path(file)), config
            if other:
                return replace(record, entry=name, url=other.url, moved=other.moved), config
            return replace(record, entry=name, name=config.stem), config
    return record, None


def _relocated(record: InstallRecord, file: Path) -> InstallRecord:
    """Return the record of a file that has moved, along with the files of rules around it."""
    old, new = Path(record.file).parent, file.parent
    while old.name == new.name and old != old.parent:
        old, new = old.parent, new.parent

    def now(path: str) -> str:
        has_moved = Path(path).is_relative_to(old) and not os.path.lexists(path)
        return str(new / Path(path).relative_to(old)) if has_moved else path

    return replace(record, file=str(file), edits={now(path): edit for path, edit in record.edits.items()})


def _free_name(target: Target, file: str, taken: set[str]) -> str:
    name = target.client.name
    if target.is_user_file and name not in taken and not client_config(name).exists():
        return name
    return f"{name if target.client.user_files else 'file'}-{digest(os.fsencode(file))[:8]}"


def _config_of(entry: Any) -> Path | None:
    config = config_in_entry(entry)
    return config if config and config == client_config(config.stem) and config.exists() else None
