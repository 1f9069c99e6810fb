"""What `install` remembers about a client's file, so that `uninstall` can undo it."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from trunkline.config.documents import read_bytes
from trunkline.config.errors import ConfigError
from trunkline.config.places import client_config, state_dir

VERSION = 1


class Moved(Struct, frozen=True):
    # Its name in the client's file.
    name: str
    original: dict[str, Any]
    # The original as it was written, with its comments.
    source: str
    # What went into Trunkline's config, to tell later edits by.
    translated: dict[str, Any]


class InstallRecord(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    # Of the record, and of the client's Trunkline config.
    name: str
    file: str
    client: str
    in_project: bool
    entry: str
    url: str | None = None
    moved: dict[str, Moved] = {}
    # The file without Trunkline, None if there was none; it holds while the file's hash is `after`.
    before: bytes | None = None
    after: str | None = None
    # Whether the entry was added to the client's list of allowed servers.
    allowed: bool = False

    @property
    def is_saved(self) -> bool:
        return self.after is not None

    @property
    def path(self) -> Path:
        return state_dir() / "installs" / f"{self.name}.json"

    @property
    def config(self) -> Path:
        return client_config(self.name)


def digest(data: bytes | None) -> str:
    return hashlib.sha256(data or b"").hexdigest()


def all_records() -> list[InstallRecord]:
    return [_read(path) for path in sorted((state_dir() / "installs").glob("*.json"))]


def _read(path: Path) -> InstallRecord:
    try:
        record = msgspec.json.decode(read_bytes(path), type=InstallRecord)
    except msgspec.DecodeError:
        raise ConfigError(
            f"{path}: is damaged. Remove it; `uninstall` then works from the client's Trunkline config."
        ) from None
    if record.version != VERSION:
        raise ConfigError(f"{path}: was written by a newer Trunkline. Upgrade Trunkline.")
    return record
