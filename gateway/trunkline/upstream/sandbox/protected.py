"""The things that no confined server may read or write, whatever it is granted."""

import glob
import os
import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from trunkline.config.models import AuthConfig, Config
from trunkline.config.places import config_dir, state_dir
from trunkline.upstream.sandbox.named_paths import ANY_HEADER, ANY_USER, for_anyone, named_paths
from trunkline.util.private_socket import spare_folders

HOMES = "homes"
# What the gateway keeps in its own folders. The rest of those is closed too, until a setting names it.
_OWN_NAMES = (
    HOMES, "run", "locks", "logins", "logs", "snapshots", "personal-snapshots", "installs", "backups",
    "clients", "config.json*", "secret*", "store.sqlite*", "redis-outage-*", ".trunkline-*", "search",
    "descriptions", "latest-snapshots",
)  # fmt: skip
_CALLERS_PART = re.compile(f"{ANY_USER}|{ANY_HEADER}")


class Protected(Struct, frozen=True):
    """The entries of a folder whose names match a glob, now or later."""

    folder: str
    names: str
    # "users" are one folder for each user. A path inside a "closed" folder can be granted by name.
    kind: Literal["file", "folder", "users", "closed"]


class ProtectedThings:
    """All that one config protects."""

    def __init__(self, config: Config) -> None:
        self.config = config
        files = [config.path, *config.watched, *config.secret_files]
        whole = config.as_read or config
        for each in (config, whole):
            files += [each.audit.path if each.audit else None, each.tls.key if each.tls else None]
        if isinstance(config.auth, AuthConfig):
            files.append(config.auth.keys)
        if config.redis and config.redis.startswith("unix://"):
            files.append(config.redis.partition("?")[0].rpartition("@")[2].removeprefix("unix://"))
        found = set(_gateways_folders())
        for server in (whole.servers | config.servers).values():
            files += map(str, (expanded := for_anyone(server)).files)
            if server.command:
                named = (each for each in named_paths(server, expanded) if ANY_USER in each.path)
                found.update(each_users(each.user_folder) for each in named)
        self._files = {os.path.abspath(file) for file in files if file}
        self.for_all = frozenset(found.union(*map(_file, self._files)))
        # Servers may read it. One that could change it would run unconfined at the gateway's next start.
        self.code = frozenset(_gateways_code(config))

    def for_user(self, user: str) -> frozenset[Protected]:
        """A user's secret file may lie in that user's own folder."""
        own = (file.replace(ANY_USER, user) for file in self._files if user and ANY_USER in file)
        return self.for_all.union(*map(_file, own))


def each_users(template: str) -> Protected:
    folder, name = os.path.split(template)
    return Protected(folder, _CALLERS_PART.sub("*", glob.escape(name)), "users")


def _gateways_folders() -> Iterator[Protected]:
    # A disk's device holds every file, and a terminal's what is typed there.
    yield Protected("/", "dev", "closed")
    for folder in (state_dir(), config_dir()):
        yield Protected(str(folder.parent), glob.escape(folder.name), "closed")
        yield from (Protected(str(folder), names, "folder") for names in _OWN_NAMES)
    if spare := spare_folders(state_dir() / "run"):
        yield Protected(os.path.dirname(spare), os.path.basename(spare), "folder")


def _gateways_code(config: Config) -> Iterator[Protected]:
    for place in (Path(__file__).parents[2], *map(Path, map(sysconfig.get_path, ("purelib", "scripts")))):
        yield Protected(str(place.parent), glob.escape(place.name), "file")
    if config.path and config.plugins:
        names = {glob.escape(re.split("[.:]", each)[0]) for each in config.plugins}
        for name in (*names, *(f"{name}.py" for name in names), "__pycache__"):
            yield Protected(os.path.dirname(config.path), name, "file")


def _file(path: str) -> list[Protected]:
    if part := _CALLERS_PART.search(path):
        end = (path + "/").index("/", part.start())
        each = each_users(path[:end])
        return [each if end < len(path) else Protected(each.folder, each.names, "file")]
    folder, name = os.path.split(path)
    # With its lock, drafts, backups and rotated copies. A right to a draft would outlast its renaming.
    forms = ("{}", "{}.*", "{}~", "{}-[0-9]*", ".{}.*", ".trunkline-*")
    return [Protected(folder, form.format(glob.escape(name)), "file") for form in forms]
