"""The sandbox of one run of a server: its grants, and what to tell the operator when it is stopped."""

import os
import re
import shlex
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

from trunkline.config.errors import ConfigError
from trunkline.config.launch.expansion import Expansion
from trunkline.config.launch.prepare import Launch
from trunkline.config.models import SandboxConfig, ServerConfig
from trunkline.config.places import config_dir, state_dir
from trunkline.core.caller import Caller
from trunkline.observe.log import logger, printable
from trunkline.upstream.sandbox import homes
from trunkline.upstream.sandbox.file_tree import FileTree
from trunkline.upstream.sandbox.named_paths import ANY_HEADER, ANY_USER, NamedPath, for_anyone, named_paths
from trunkline.upstream.sandbox.protected import ProtectedThings, each_users

if sys.platform == "linux":
    from trunkline.upstream.sandbox import kernel

_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty")
# The sockets at which the C library looks up hosts and accounts.
_NAME_SERVICES = ("/run/systemd/resolve/io.systemd.Resolve", "/run/nscd/socket", "/var/lib/sss/pipes/nss")
_DENIED = re.compile(
    rb"EACCES|EPERM|[Pp]ermission denied|[Oo]peration not permitted|AccessDenied|readonly data"
)
_PATH = re.compile(r"""(?<![\w/.])/[^\s'"`:,;()\\\0]+""")
_MOST_PATHS = 8
_OFFLINE = re.compile(rb"EAI_AGAIN|ENOTFOUND|name resolution|resolve host|dns error|fetch failed")
# A server that is given such a file starts well, and fails only when it first has something to keep.
_DATABASE = re.compile(r"\.(jsonl|db|sqlite3?|duckdb)$")
_OR_OFF = 'or write "sandbox": false'


class Confinement:
    """Works out one run's grants. Raises `ConfigError` if the server cannot run confined."""

    def __init__(self, server: ServerConfig, owner: Caller, launch: Launch, things: ProtectedThings) -> None:
        if found := sandbox_problems(server):
            raise ConfigError(" ".join(found))
        self._server, self._owner, self._things = server, owner, things
        self._network = _settings(server).network
        self._port = urlsplit(launch.url).port if launch.url else None
        self._folders = homes.instance_folders(server.name, owner)
        expanded = Expansion(server, owner.user or None, owner.headers, None)
        self.env = homes.environment(launch.env, expanded.env, *self._folders)
        self._named = list(named_paths(server, for_anyone(server)))
        self._named_with_headers = [
            each for each in named_paths(server, expanded) if self._fills_a_header(each.path)
        ]
        self._command = launch.command or ""
        # Grants that hold only in part, for `check`.
        self.warnings: list[str] = []

    def explain(self, output: bytes) -> str | None:
        if not (_DENIED.search(output) or (not self._network and _OFFLINE.search(output))):
            return None
        if path := self._protected_path_in(output):
            return (
                f"the sandbox kept it from {printable(path)}, which is protected: no setting opens it to a "
                "confined server. Keep what the server needs in another place (docs/sandbox.md)"
            )
        network = "" if self._network else 'allow the network with "sandbox.network": true, '
        return (
            "the sandbox may have stopped it: name a folder or socket that it must write in "
            f'"sandbox.write", {network}{_OR_OFF} (docs/sandbox.md)'
        ) + "".join(f". {each}" for each in self.warnings)

    def _protected_path_in(self, output: bytes) -> str | None:
        """Return a protected path that a line of refusal names, outside the instance's own folders."""
        refusals = os.fsdecode(b"\n".join(filter(_DENIED.search, output.splitlines())))
        if not (paths := _PATH.findall(refusals)[:_MOST_PATHS]):
            return None
        tree = FileTree(self._things.for_user(self._owner.user))
        own = [*map(str, self._folders), *(self._for_owner(each.user_folder) for each in self._user_paths())]
        for path in paths:
            real = os.path.realpath(path)
            is_own = any(_is_within(real, os.path.realpath(folder)) for folder in own)
            # What a folder that is only closed holds can be granted by name.
            if not is_own and any(mark.kind != "closed" for mark in tree.protectors(real)):
                return str(path)
        return None

    @contextmanager
    def prepared(self) -> Iterator[Callable[[], None]]:
        """Make the folders, and yield what confines the child. It blocks, so call it in a thread."""
        own = self._make_own_folders()
        protected = self._things.for_user(self._owner.user)
        readable, writable = FileTree(protected), FileTree(protected | self._things.code)
        self._check_user_folders(readable)
        reads, writes = self._grants(readable, writable, own)
        writes += (*_DEVICES, *(_NAME_SERVICES if self._network else ()))
        if sys.platform == "linux":
            with closing(kernel.Ruleset(network=self._network, port=self._port)) as ruleset:
                grants = (readable, reads + writes, kernel.READ), (writable, own + writes, kernel.WRITE)
                for tree, paths, rights in grants:
                    for path in dict.fromkeys(map(os.path.realpath, paths)):
                        for part, only_list in tree.parts(path):
                            if only_list:
                                ruleset.allow(part, kernel.LIST)
                            else:
                                ruleset.allow(part, rights, unless=tree.is_protected)
                yield ruleset.enforce
        else:
            raise ConfigError(" ".join(sandbox_problems(self._server)))

    def _fills_a_header(self, path: str) -> bool:
        """A header chooses a name in the operator's path, and never a path of its own."""
        templates = (
            each.path for each in self._named if ANY_HEADER in each.path and ANY_USER not in each.path
        )
        return any(re.fullmatch(re.escape(each).replace(ANY_HEADER, "[^/]+"), path) for each in templates)

    def _user_paths(self) -> list[NamedPath]:
        return [each for each in self._named if ANY_USER in each.path and ANY_HEADER not in each.user_folder]

    def _for_owner(self, path: str) -> str:
        return path.replace(ANY_USER, self._owner.user)

    def _make_own_folders(self) -> list[str]:
        """Return the folders that are this instance's to write, though they are protected from the others."""
        try:
            for folder in self._folders:
                for level in (*folder.parents[3::-1], folder):
                    level.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"sandbox: its home cannot be made in {state_dir()}: {error.strerror}. "
                f"Set TRUNKLINE_HOME to a writable folder, {_OR_OFF}."
            ) from None
        own = list(map(str, self._folders))
        own += [
            self._for_owner(each.user_folder) for each in self._user_paths() if each.key != "sandbox.read"
        ]
        return own

    def _check_user_folders(self, tree: FileTree) -> None:
        for each in self._user_paths():
            folder, mark = self._for_owner(each.user_folder), each_users(each.user_folder)
            place = os.path.join(os.path.realpath(mark.folder), os.path.basename(folder))
            # Of two patterns in one folder, such as `*` and `notes-*`, the longer one has the name.
            if any(o.kind != "users" or len(o.names) > len(mark.names) for o in tree.protectors(place)):
                raise ConfigError(f"{each.key}: {folder} is protected from this user. Choose another folder.")
            if os.path.lexists(folder) and not os.path.isdir(folder):
                raise ConfigError(_moving_step(each))
            os.makedirs(folder, mode=0o700, exist_ok=True)
            path = self._for_owner(each.path)
            if ANY_HEADER not in path:
                with suppress(OSError):
                    os.makedirs(os.path.dirname(path) if each.names_a_file else path, exist_ok=True)

    def _grants(self, readable: FileTree, writable: FileTree, own: list[str]) -> tuple[list[str], list[str]]:
        """Return the other paths to read, and those to write."""
        reads = ["/", *(self._for_owner(each.user_folder) for each in self._user_paths())]
        named = [each for each in self._named if ANY_USER not in each.path and ANY_HEADER not in each.path]
        named += [*self._named_with_headers, NamedPath("command", self._command)]
        read_only = [each.path for each in named if each.key == "sandbox.read"]
        for each in named:
            # The server would make it at its first run, and only a folder that exists can be granted.
            if each.is_output and not any(writable.protectors(os.path.realpath(each.path))):
                with suppress(OSError):
                    os.makedirs(each.path, exist_ok=True)
        writes: list[str] = []
        for path, key in sorted({(each.path, each.key) for each in named}):
            real = os.path.realpath(path)
            if not os.path.exists(real):
                if key == "sandbox.write":
                    raise ConfigError(f"{key}: {path} does not exist. Create it, or correct the path.")
            elif any(
                _is_within(path, each) and (real != path or not writable.is_split(each))
                for each in own + writes
            ):
                # It is covered, and the server itself may have made it a link to another place.
                continue
            elif any(readable.protectors(real)):
                self._warn(f"{key}: {path} is protected, so the sandbox keeps it closed. Move it, {_OR_OFF}")
            elif key == "sandbox.write" or (
                _takes_writes(real)
                and not any(_is_within(path, folder) for folder in read_only)
                and not any(writable.protectors(real))
            ):
                writes.append(path)
                if writable.is_split(real):
                    self._warn(
                        f"{key}: {path} holds the gateway's own files, so the server can add or replace no "
                        f"file directly in it. Move its data to a subfolder and name that, {_OR_OFF}"
                    )
            elif key == "sandbox.read" or os.path.isfile(real) or os.path.isdir(real):
                reads.append(path)
        settled = own + writes + read_only
        for each in named:
            if _DATABASE.search(each.path) and not any(_is_within(each.path, other) for other in settled):
                needs_moving = writable.is_split(os.path.dirname(os.path.realpath(each.path)))
                step = "Move it to a subfolder and name that" if needs_moving else "Name its folder"
                self._warn(
                    f"{each.key}: the sandbox lets the server only read {each.path}. {step} in "
                    '"sandbox.write", or put the file in "sandbox.read" if reading is enough'
                )
        return reads, writes

    def _warn(self, text: str) -> None:
        self.warnings.append(text)
        logger.warning("%s: %s", self._server.name, text)


def sandbox_problems(server: ServerConfig) -> list[str]:
    """Return what keeps a server from running confined, for any caller."""
    if sys.platform == "linux":
        lack = kernel.shortcoming(network=_settings(server).network, listens=bool(server.url))
    else:
        lack = "the sandbox needs Linux"
    if lack:
        return [
            f'sandbox: this system cannot confine it: {lack}. Write "sandbox": false to run it unconfined.'
        ]
    found = []
    for each in named_paths(server, for_anyone(server)):
        if ANY_USER not in each.path:
            continue
        if each.path == each.user_folder and each.names_a_file and each.key != "cwd":
            found.append(_moving_step(each))
        elif each.user_folder in (str(folder / ANY_USER) for folder in (state_dir(), config_dir())):
            folder = os.path.dirname(each.user_folder)
            found.append(f"{each.key}: {folder} is the gateway's own. Write {folder}/users/${{user}}.")
    return found


def _settings(server: ServerConfig) -> SandboxConfig:
    return server.sandbox if isinstance(server.sandbox, SandboxConfig) else SandboxConfig()


def _moving_step(named: NamedPath) -> str:
    above, name = os.path.split(old := named.user_folder)
    stem, extension = os.path.splitext(name.replace(ANY_USER, "").strip("-_"))
    if stem.startswith("."):
        stem, extension = "", stem
    stem = stem.strip("-_.") or "data"
    folder = f"{above}/{stem}-users/{ANY_USER}"
    new = f"{folder}/{stem}{extension}"
    step = f"mkdir -p {shlex.quote(folder)} && mv {shlex.quote(old)} {shlex.quote(new)}"
    return (
        f"{named.key}: {old} is no folder, and the sandbox keeps users apart by folders. Write {new}, "
    ).replace(ANY_USER, "${user}") + (
        f"and move each user's data with `{step.replace(ANY_USER, 'USER')}`; {_OR_OFF}."
    )


def _is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def _takes_writes(path: str) -> bool:
    return stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFDIR, stat.S_IFSOCK)
