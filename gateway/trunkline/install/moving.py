"""Translates one server of a client's file into an entry of Trunkline's config, or refuses to."""

import os
from collections.abc import Container
from pathlib import Path

from msgspec.structs import replace

from trunkline.config.clients.permissions import with_denials
from trunkline.config.clients.readers.base import RuleReader
from trunkline.config.clients.rules import Rule
from trunkline.config.clients.source import Source
from trunkline.config.clients.translation import map_templates, translate
from trunkline.config.documents import Document, dig, members, texts
from trunkline.config.errors import ConfigError
from trunkline.config.launch.commands import find_command, runs_a_shell
from trunkline.config.load import serves_same_file
from trunkline.config.servers import SERVER_KEYS, build_server, note_unknown
from trunkline.config.variables import Reference, env_file_path, escape, rewrite
from trunkline.install.editing import Draft
from trunkline.install.entry import references_needed
from trunkline.install.protections import what_is_dropped, why_it_stays
from trunkline.protocol.names import mend_name


class Stays(Exception):
    """The server cannot move, for the reason given."""


def move(
    source: Source,
    reader: RuleReader,
    denials: list[Rule],
    name: str,
    written: object,
    carried: dict[str, str],
) -> tuple[Document, list[str]]:
    """Return a server's entry for Trunkline's config, and remarks on what changes for it.

    `carried` maps the variables of the gateway's entry to what they stand for, and gets this server's.
    """
    try:
        entry = translate(name, _as_the_client_reads(source, written), source.client)
        entry = with_denials(reader, name, entry, denials)
        if reason := why_it_stays(source, entry):
            raise Stays(reason)
        if not entry.keys() & {"command", "url", "bundled"}:
            raise Stays(f"it has no command or URL, so only {source.client.title} can start it")
        if serves_same_file(source, entry):
            raise Stays("it is a Trunkline that serves this very file, and would start itself without end")
        note_unknown(name, entry, SERVER_KEYS, [])
        remarks = what_is_dropped(source, entry, SERVER_KEYS)
        server = build_server(name, entry, {}, auth=False, name=name)
    except ConfigError as error:
        raise Stays(str(error).rstrip(".")) from None
    if server.unsupported or not name.strip():
        raise Stays(server.unsupported or "it has no name")
    for reference in references_needed([server]):
        if (
            not reference.is_workspace
            and carried.setdefault(reference.carrier, reference.name) != reference.name
        ):
            raise Stays(
                "one of its inputs differs from another only in case or punctuation; rename that input"
            )
    # Codex waits for a required server, so its first call is not to wait again.
    if not entry.get("required"):
        entry.setdefault("lazy", True)
    entry = _anchored(source, {key: value for key, value in entry.items() if key in SERVER_KEYS})
    if server.command and not source.client.forward_key:
        # The client gives the gateway what it used to give each server.
        entry.setdefault("inheritEnv", True)
    if entry.get("transport") == ("http" if "url" in entry else "stdio"):
        del entry["transport"]
    return entry, remarks


def mended_prefix(name: str, taken: Container[str]) -> Document:
    """Return the `prefix` for a name such as `my.server`, each of whose tools would otherwise get a hash."""
    prefix = mend_name(name)
    return {} if prefix == name or prefix in taken else {"prefix": prefix}


def note_search_path(config: Draft, entry: Document) -> None:
    """Add the folders in which this shell finds the entry's command to the config's `searchPath`."""
    paths = texts(dig(config.document, "defaults", "searchPath"))
    if folders := [folder for folder in _folders_needed(entry) if folder not in paths]:
        config.put(("defaults", "searchPath"), paths + folders)


def _folders_needed(entry: Document) -> list[str]:
    """Return the folders of this shell's PATH that a command needs, for a client with a shorter one."""
    if "command" not in entry:
        return []
    # An fnm shell's folder is a link that is gone tomorrow.
    shell = [
        os.path.realpath(folder) if "fnm_multishells" in folder else folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder)
    ]
    try:
        _, path = find_command(entry["command"], {"PATH": os.defpath}, None, shell)
    except ConfigError:
        return []
    return [folder for folder in path.split(os.pathsep) if folder not in os.defpath.split(os.pathsep)]


def _as_the_client_reads(source: Source, written: object) -> object:
    if not isinstance(written, dict) or not source.client.expands_nothing:
        return written
    # A `${…}` here is for the server's own shell or parser.
    return map_templates(written, escape)


def _anchored(source: Source, entry: Document) -> Document:
    """Return an entry that means the same from a config in another folder."""
    folder, project = str(source.path.parent), str(source.project or "")
    expands_bare = source.client.variable in ("${NAME}", "$NAME")

    def anchor(reference: Reference) -> str:
        if reference.kind == "file":
            return replace(reference, name=str(Path(folder, os.path.expanduser(reference.name)))).text
        if reference.is_workspace and project and not {"{", "}"} & set(project):
            return replace(reference, default=project).text
        if reference.bare and not expands_bare and is_own(reference):
            # mcp-remote and its like fill these in themselves, which keeps the secret off the command line.
            return escape(reference.text)
        return reference.text

    def is_own(reference: Reference) -> bool:
        return reference.text not in str(members(entry.get("env")).get(reference.name, reference.text))

    def leave_to_the_shell(reference: Reference) -> str:
        return escape(reference.text) if reference.bare and reference.kind == "env" else reference.text

    args = texts(entry.get("args"))
    # A file of no known client may have been written for Trunkline, which does fill these in.
    if args and source.client.variable and not expands_bare and runs_a_shell(entry.get("command"), args):
        entry = entry | {"args": [rewrite(arg, leave_to_the_shell) for arg in args]}
    entry = map_templates(entry, lambda template: rewrite(template, anchor))
    if isinstance(file := entry.get("envFile"), str) and not file.startswith(("${", "~")):
        entry["envFile"] = str(env_file_path(file, folder, project))
    return entry
