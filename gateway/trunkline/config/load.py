"""Finds the config and reads it."""

import json
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trunkline.config.bundled import default_document
from trunkline.config.clients.formats import TRUNKLINE
from trunkline.config.clients.projects import is_current_project
from trunkline.config.clients.records import (
    config_joined_by,
    installed_clients,
    joined_client,
    record_served_by,
)
from trunkline.config.clients.source import Source, identify
from trunkline.config.clients.translation import translate
from trunkline.config.conversion import convert
from trunkline.config.documents import Document, dig, members, read_document, texts
from trunkline.config.errors import ConfigError
from trunkline.config.models import Config, ServerConfig
from trunkline.config.oauth import check_oauth
from trunkline.config.places import client_config, default_config
from trunkline.config.redact_patterns import with_redaction
from trunkline.config.servers import DEFAULT_KEYS, SERVER_KEYS, build_server, note_unknown
from trunkline.config.settings import read_settings


def load_config(argument: str | None, *, provided: Collection[str] = ()) -> Config:
    """Return the config that `--config` names, or else the one in force without it."""
    path = find_config(argument)
    if path is None:
        return replace(build_config(identify(default_config(), default_document())), path=None)
    config = build_config(identify(path, read_document(path)), provided)
    if record := record_served_by(path, joined_client(argument)):
        from trunkline.config.clients.enforcement import with_client_rules

        return with_client_rules(config, record)
    return config


def config_from(document: Mapping[str, Any], *, provided: Collection[str] = ()) -> Config:
    """Return a config that is given as a dict, with paths relative to the working directory."""
    try:
        plain = json.loads(json.dumps(dict(document), default=os.fspath))
    except (TypeError, ValueError) as error:
        raise ConfigError(
            f"The config must be a dict of JSON values, or come by `from_file`: {error}"
        ) from None
    source = Source(Path.cwd() / "config", plain, TRUNKLINE, ("mcpServers",))
    return replace(build_config(source, provided), path=None)


def find_config(argument: str | None) -> Path | None:
    argument = argument or os.environ.get("TRUNKLINE_CONFIG")
    if not argument:
        return default_config() if os.path.lexists(default_config()) else None
    # A name comes first, so that a file called `cursor` in a cloned repository cannot stand in for it.
    if Path(argument).name == argument and os.path.isfile(client_config(argument)):
        return client_config(argument)
    if joined := config_joined_by(argument):
        return joined
    path = Path(os.path.abspath(os.path.expanduser(argument)))
    if not os.path.exists(path):
        names = installed_clients()
        installed = f", or name an installed client: {', '.join(names)}" if names else ""
        raise ConfigError(f"{path}: no such file. Check the path{installed}.")
    return path


def chosen_config(argument: str | None) -> Path:
    """Return the file for a command that changes a config: as `find_config`, or else the only installed one.

    With none at all it is the default config, which does not exist yet.
    """
    if path := find_config(argument):
        return path
    if len(names := installed_clients()) > 1:
        raise ConfigError(f"several clients are installed. Add --config {' or --config '.join(names)}.")
    return (names and find_config(names[0])) or default_config()


def load_chosen(path: Path) -> Config:
    """Return the config at a path from `chosen_config`, which may not exist yet."""
    return load_config(str(path) if path.exists() else None)


def build_config(source: Source, provided: Collection[str] = ()) -> Config:
    """`provided` names the backends that an embedding program supplies. They need no entry or command."""
    notes: list[str] = []
    try:
        config = read_settings(source, notes)
        servers = _servers(source, config.authenticates, provided, notes)
        for name, server in servers.items():
            check_oauth(".".join((*source.key, name)), server, config)
    except ConfigError as error:
        raise ConfigError(f"{source.path}: {error}") from None
    servers = {name: with_redaction(server, config) for name, server in servers.items()}
    config = replace(config, path=str(source.path), servers=servers, notes=tuple(notes))
    return replace(config, as_read=config)


def _servers(
    source: Source, auth: bool, provided: Collection[str], notes: list[str]
) -> dict[str, ServerConfig]:
    defaults = _defaults(source.document.get("defaults") if source.key else None, notes)
    entries, switched_off = _entries(source, notes)
    entries = entries | {name: entries.get(name, {}) for name in provided}
    facts = {"folder": str(source.path.parent), "workspace": source.project and str(source.project)}
    deny = _denials(source)
    servers = {}
    for name, written in entries.items():
        where = ".".join((*source.key, name))
        if not name.strip():
            raise ConfigError(f"{where}: a server needs a name. Give it one.")
        entry, reason = deny(name, translate(where, written, source.client))
        note_unknown(where, entry, SERVER_KEYS, notes)
        if not entry.keys() & {"command", "url", "bundled", "openapi"} and (
            entry.get("disabled") or source.client.name == "zed"
        ):
            notes.append(f"{where}: skipped, since it has no command or URL; only its client can start it")
            continue
        if name in switched_off:
            entry["disabled"] = True
        if serves_same_file(source, entry):
            notes.append(f"{where}: disabled, since it would start this same gateway without end")
            entry["disabled"] = True
        server = servers[name] = build_server(
            where, entry, defaults, auth=auth, name=name, provided=name in provided, **facts
        )
        if server.only_in_project and not server.disabled and not is_current_project(server.only_in_project):
            reason = f"it is only for the project {server.only_in_project}"
        if reason:
            servers[name] = replace(server, disabled=True, disabled_reason=reason)
        if source.client.milliseconds and "timeout" in entry and server.timeout and server.timeout < 1:
            notes.append(
                f"{where}.timeout: is under a second, since {source.client.title} counts milliseconds"
            )
    if not entries:
        notes.append('the file names no servers; they belong under "mcpServers"')
    return servers


def _denials(source: Source) -> Callable[[str, Document], tuple[Document, str | None]]:
    """Return what writes a client's denials into an entry of its file, and tells why that disables it."""
    if not source.client.rule_keys:
        return lambda name, entry: (entry, None)
    from trunkline.config.clients.permissions import read_rules, why_off, with_denials

    reader = read_rules(source)
    for path, problem in reader.problems.items():
        # A broken plugin denies nothing.
        if not {"plugins", "extensions"} & set(path.parts):
            raise ConfigError(problem)
    return lambda name, entry: (
        with_denials(reader, name, entry, reader.rules),
        why_off(reader, name, reader.rules),
    )


def _entries(source: Source, notes: list[str]) -> tuple[Document, list[str]]:
    """Return the entries that hold in the working directory, and the names that are switched off there."""
    if source.client.name != "claude-code" or not source.key:
        return source.entries, []
    projects = dict(members(source.document.get("projects")))
    here = projects.pop(Path.cwd().as_posix(), None)
    for folder, project in projects.items():
        if dig(project, "mcpServers"):
            notes.append(f"projects.{folder}: its servers are served only when Trunkline runs in that folder")
    return source.entries | members(dig(here, "mcpServers")), texts(dig(here, "disabledMcpServers"))


def _defaults(written: Any, notes: list[str]) -> Document:
    defaults = translate("defaults", {} if written is None else written, TRUNKLINE)
    note_unknown("defaults", defaults, DEFAULT_KEYS, notes)
    defaults = {key: value for key, value in defaults.items() if key in DEFAULT_KEYS}
    convert("defaults.", defaults | {"name": ""}, ServerConfig)
    return defaults


def serves_same_file(source: Source, entry: Document) -> bool:
    """Tell whether an entry starts Trunkline on the very file that the entry is in."""
    words = [str(entry.get("command")), *texts(entry.get("args"))]
    if "serve" not in words or not any(Path(word).stem == "trunkline" for word in words):
        return False
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    try:
        target = find_config(words[words.index("--config") + 1] if "--config" in words[:-1] else None)
    except ConfigError:
        return False
    return target is not None and target.resolve() == source.path.resolve()
