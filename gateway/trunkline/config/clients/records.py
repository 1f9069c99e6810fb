"""What `install` remembers about a client's file, so that `uninstall` can undo it."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trunkline.config.clients.formats import CLIENTS, TRUNKLINE, ClientFormat
from trunkline.config.documents import Document, dig, read_bytes, texts
from trunkline.config.errors import ConfigError
from trunkline.config.places import client_config, state_dir, user_files

VERSION = 1
# The entry of a client that shares a config names its record in this variable.
CLIENT_VARIABLE = "TRUNKLINE_CLIENT"


class Moved(Struct, frozen=True):
    """A server that left the client's file."""

    # Its name in the client's file.
    name: str
    original: dict[str, Any]
    # The original as it was written, with its comments.
    source: str
    # What went into Trunkline's config, to tell later edits by.
    translated: dict[str, Any]
    # The project that it belonged to in Claude Code's user file.
    project: str | None = None


class Edit(Struct, frozen=True):
    """The rules that were added to one of the client's files."""

    # Each is where a list or an object is, and the item or key that was put there.
    added: list[tuple[tuple[str, ...], str]] = []
    # The file without them, None if there was none; it holds while the file's hash is `after`.
    before: bytes | None = None
    after: str = ""


class InstallRecord(Struct, frozen=True, kw_only=True):
    """One run of `install`, or several, on one file."""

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
    # The file and the user's own, as the client names them, since the gateway may lack the variables.
    place: str | None = None
    user_file: str | None = None
    edits: dict[str, Edit] = {}
    # The key by which the entry took over its servers' approval of all their tools.
    trusted: str | None = None
    # The config that the client has joined, in place of one of its own, and the servers that others brought.
    shared: str | None = None
    foreign: list[str] = []
    # The `maxNameLength` there, if the user did not choose it. It then does not bind this client.
    foreign_limit: int | None = None

    @property
    def client_format(self) -> ClientFormat:
        return CLIENTS.get(self.client, TRUNKLINE)

    def name_limit(self, configured: int) -> int:
        """Each client of a shared config gets names as long as it takes, unless the user has set a limit."""
        room = self.client_format.room_for(self.entry)
        if not self.shared:
            return configured
        return room if configured == self.foreign_limit else min(configured, room)

    def with_entry_in(self, entries: Document) -> "InstallRecord":
        """Return the record with the name that its entry has now, since the user can rename it."""
        # The gateway may lack the variable that moved the config folder, so only the path's end counts.
        ending = self.config.parts[-2:]
        configs = ((name, config_in_entry(entry)) for name, entry in entries.items())
        serving = (name for name, config in configs if config and config.parts[-2:] == ending)
        return self if self.entry in entries else replace(self, entry=next(serving, self.entry))

    @property
    def is_saved(self) -> bool:
        return self.after is not None

    @property
    def path(self) -> Path:
        return _record_path(self.name)

    @property
    def config(self) -> Path:
        return Path(self.shared) if self.shared else client_config(self.name)


def entry_words(entry: Any) -> list[str]:
    """Return the command line of a client's entry."""
    command = dig(entry, "command")
    return texts([command] if isinstance(command, str) else command) + texts(dig(entry, "args"))


def config_in_entry(entry: Any) -> Path | None:
    words = entry_words(entry)
    return Path(words[words.index("--config") + 1]) if "--config" in words[:-1] else None


def digest(data: bytes | None) -> str:
    return hashlib.sha256(data or b"").hexdigest()


def all_records() -> list[InstallRecord]:
    return [_read(path) for path in sorted(_records_folder().glob("*.json"))]


def installed_clients() -> list[str]:
    """Return one name that `--config` takes for each config of an installed client."""
    names = {file: file.stem for file in client_config("any").parent.glob("*.json")}
    records = []
    with suppress(ConfigError):
        records = [record for record in all_records() if os.path.isfile(record.config)]
    # A project that was deleted leaves its record behind.
    present = [record for record in records if os.path.isfile(record.file)] or records
    for record in records:
        names.pop(record.config, None)
    for record in sorted(present, key=lambda record: bool(record.shared)):
        names.setdefault(record.config, record.name)
    return sorted(names.values())


def config_joined_by(name: str) -> Path | None:
    """Return the config that the installed client of this name shares, if it has none of its own."""
    if Path(name).name != name or not os.path.isfile(path := _record_path(name)):
        return None
    return Path(shared) if (shared := _read(path).shared) else None


def joined_client(argument: str | None) -> str | None:
    """Return the value of `--config` if it is the name of a client that joined a config."""
    is_joined = argument and not os.path.isfile(client_config(argument)) and config_joined_by(argument)
    return argument if is_joined else None


def record_served_by(config: Path, joined: str | None = None) -> InstallRecord | None:
    """Return the record of the client that a gateway with this config runs for, if it is an installed one.

    That is the config's first client, unless `joined` or the entry's variable names one that joined it.
    """
    joined = joined or os.environ.get(CLIENT_VARIABLE)
    path = _record_path(joined or config.stem)
    if not (joined or config.parent.name == "clients") or not os.path.isfile(path):
        return None
    try:
        record = _read(path)
    except ConfigError:
        # The entry has to start all the same, and the config's name still tells whose it is.
        if joined or config.stem not in CLIENTS:
            return None
        name, file = config.stem, str(user_files(CLIENTS[config.stem])[0])
        return InstallRecord(name=name, file=file, client=name, in_project=False, entry="trunkline")
    return record if record.shared == (str(config) if joined else None) else None


def _records_folder() -> Path:
    return state_dir() / "installs"


def _record_path(name: str) -> Path:
    return _records_folder() / f"{name}.json"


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
