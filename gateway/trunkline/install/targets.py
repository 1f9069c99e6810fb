"""From a client's name or a path to the files that are meant."""

import difflib
import os
import re
from pathlib import Path

from trunkline.config.clients.formats import CLIENTS, ClientFormat
from trunkline.config.clients.records import all_records
from trunkline.config.clients.source import Source, identify
from trunkline.config.documents import read_bytes
from trunkline.config.errors import ConfigError
from trunkline.config.places import client_config, default_config, user_files
from trunkline.install.editing import Draft


class Target:
    """A client's file as it is now. `data` is None if there is none yet."""

    def __init__(self, path: Path, client: ClientFormat | None = None) -> None:
        self.path = path
        self.data = read_bytes(path) if os.path.lexists(path) else None
        file = str(path.resolve())
        self.record = next((record for record in all_records() if record.file == file), None)
        if self.record:
            # The keys that showed whose file it is may have left with the servers.
            client = self.record.client_format
        client = client or next((c for c in CLIENTS.values() if path in user_files(c)), None)
        self.source: Source = identify(path, Draft(path, self.data).document, client)
        self.client = self.source.client
        self.record = self.record and self.record.with_entry_in(self.source.entries)

    @property
    def is_user_file(self) -> bool:
        return self.path.resolve() in [file.resolve() for file in user_files(self.client)]


def resolve(argument: str) -> list[Target]:
    spellings = {_plain(word): client for client in CLIENTS.values() for word in (client.name, client.title)}
    if Path(argument).name == argument and (client := spellings.get(_plain(argument))):
        return [Target(path, client) for path in user_files(client)]
    path = Path(os.path.abspath(os.path.expanduser(argument)))
    if not os.path.isfile(path):
        near = _clients_near(argument)
        advice = f"Did you mean {' or '.join(near)}?" if near else f"The clients are {', '.join(CLIENTS)}."
        raise ConfigError(f"{argument}: is neither a file nor a client. {advice}")
    if path.parent == client_config("any").parent or path == default_config():
        raise ConfigError(f"{path}: is Trunkline's own config. Name a client, or the client's file.")
    return [Target(path)]


def resolve_installed(argument: str) -> list[Target]:
    """As `resolve`, but a client's name also finds its entry when its files are elsewhere by now, or gone."""
    path = Path(argument).expanduser().resolve()
    if not path.exists() and any(record.file == str(path) for record in all_records()):
        return [Target(path)]
    targets = resolve(argument)
    if any(target.record for target in targets) or os.path.isfile(argument):
        return targets
    earlier = (Path(record.file) for record in all_records() if record.name == targets[0].client.name)
    return [*targets, *(Target(path) for path in earlier if os.path.isfile(path))]


def files_found() -> list[tuple[ClientFormat, Path, str]]:
    """Return the clients' files here: the user's, then the working directory's, each with its argument."""
    found = [(client, path, client.name) for client in CLIENTS.values() for path in user_files(client)]
    known = {path for _, path, _ in found}
    found += [
        (client, Path.cwd() / file, file)
        for client in CLIENTS.values()
        for file in client.project_files
        if Path.cwd() / file not in known
    ]
    return [each for each in found if os.path.isfile(each[1])]


def _clients_near(argument: str) -> list[str]:
    names, word = {_plain(name): name for name in CLIENTS}, _plain(argument)
    holding = [each for each in names if word and word in each]
    return [names[each] for each in holding or difflib.get_close_matches(word, names, cutoff=0.7)]


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
