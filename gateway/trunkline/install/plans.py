"""A change that has been worked out in full, and can be shown before it is made."""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from trunkline.config.clients.records import InstallRecord
from trunkline.config.documents import Document, read_bytes
from trunkline.config.errors import ConfigError
from trunkline.config.places import state_dir
from trunkline.install.targets import Target
from trunkline.util.files import write_atomically


@dataclass
class Plan:
    """What `install` or `uninstall` would write, and what to tell the person about it."""

    target: Target
    # The name of the client's Trunkline config and backups.
    name: str
    # Files and their new contents, None to remove one, in an order that a crash can interrupt without loss.
    writes: dict[Path, bytes | None] = field(default_factory=dict)
    # Servers that change files, each with remarks.
    moves: dict[str, list[str]] = field(default_factory=dict)
    # Servers that do not, each with the reason.
    stays: dict[str, str] = field(default_factory=dict)
    # The names in Trunkline's config of the servers that are new there.
    arrivals: list[str] = field(default_factory=list)
    # The rules that are added, by file.
    rules: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Trunkline's entry under its name, as the client's file will hold it.
    entry: Document = field(default_factory=dict)
    config: Path | None = None
    # What `install` will remember, if there is an entry.
    record: InstallRecord | None = None
    _seen: dict[Path, bytes | None] = field(default_factory=dict)
    _clients_files: set[Path] = field(default_factory=set)

    def write(self, path: Path, data: bytes | None, *, is_clients: bool = False) -> None:
        """A client's file keeps its permissions, and Trunkline's own are private."""
        if is_clients:
            self._clients_files.add(path)
        now = self.target.data if path == self.target.path else contents(path)
        if data != now:
            self.writes[path], self._seen[path] = data, now

    def require_writable(self) -> None:
        # A file is replaced whole, which takes its folder too.
        for place in (each for path in self.writes for each in (path, path.resolve().parent)):
            if place.exists() and not os.access(place, os.W_OK):
                raise ConfigError(f"{place}: is read-only, and nothing was written. Make it writable.")

    def apply(self, *, back_up: bool = True) -> Path:
        """Make the change, and return the folder that holds the files as they were."""
        for path, seen in self._seen.items():
            if contents(path) != seen:
                raise ConfigError(
                    f"{path}: changed in the meantime, and nothing was written. Run this again."
                )
        self.require_writable()
        backups = (
            state_dir() / "backups" / f"{self.name}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
        )
        try:
            for number, (path, seen) in enumerate(self._seen.items() if back_up else ()):
                if seen is not None and path in (*self._clients_files, self.config):
                    names = {self.target.path: path.name, self.config: "trunkline.json"}
                    write_atomically(backups / names.get(path, f"{number}-{path.name}"), seen)
            for path, data in self.writes.items():
                if data is None:
                    path.unlink()
                else:
                    write_atomically(path, data, private=path not in self._clients_files)
        except OSError as error:
            raise ConfigError(
                f"{path}: cannot be written or backed up ({error.strerror}). No server is lost. "
                "Check the folder's permissions and free space, and run this again."
            ) from None
        return backups


def contents(path: Path) -> bytes | None:
    return read_bytes(path) if path.exists() else None
