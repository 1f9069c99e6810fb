"""`trunkline add`."""

import argparse
import os
import sys
from pathlib import Path

from msgspec.structs import replace

from trunkline.app.check import Report
from trunkline.cli.check import facts_of, lines_of
from trunkline.cli.enable import tell_if_hidden
from trunkline.cli.output import agrees, complain, say
from trunkline.config.clients.records import InstallRecord, all_records
from trunkline.config.clients.translation import map_templates
from trunkline.config.documents import Document
from trunkline.config.errors import ConfigError
from trunkline.config.load import chosen_config
from trunkline.config.models import ServerConfig
from trunkline.config.remedies import command_line
from trunkline.config.variables import Reference, rewrite
from trunkline.install.entry import references_needed
from trunkline.install.moving import note_search_path
from trunkline.install.server_edits import editing, read_servers
from trunkline.install.warming import must_run_anyway, start_once, startable
from trunkline.observe.log import printable, start_logging

_NEEDS_ONE = "give either --url URL, or the server's command after --, as in `-- uvx my-server`."


def run(args: argparse.Namespace) -> int:
    start_logging("error")
    name, entry, path = args.name, _entry(args), _path(args.config)
    clients = [record for record in all_records() if record.config == path]
    is_known = name in read_servers(path).entries
    if args.url or args.words:
        may_replace = args.yes or (is_known and _agrees_to_replace(name, path))
        with editing(path) as servers:
            # Another edit may have come first.
            if (is_known := name in servers.entries) and not may_replace:
                complain(f'{path} has a server "{name}" already, which stays. Add --yes to replace it.')
                return 1
            servers.put(name, entry | {"lazy": True} if clients else entry)
            if clients:
                note_search_path(servers.draft, entry)
        say(printable(f"{'Replaced' if is_known else 'Added'} {name} in {path}"))
    elif is_known and entry:
        with editing(path) as servers:
            servers.amend(name, entry)
        say(printable(f"Changed {name} in {path}"))
    else:
        raise ConfigError(_NEEDS_ONE)
    config, _ = startable(path, [name])
    if (server := config.servers.get(name)) is None:
        say("It is not started here: it is disabled, or needs a value that only the client has.")
        return 0
    (report,) = start_once(replace(config, servers={name: server}), None, lambda report: None)
    for line in lines_of(name, facts_of(server, report)):
        say(printable(line))
    if clients and not is_known:
        _keep_running_if_need_be(path, report, clients)
    _tell_of_variables(server, clients)
    tell_if_hidden(path, name)
    if report.state == "failed":
        remove = command_line("remove", name, config=args.config)
        complain(f"{name} stays in the config. Add it again with --yes, or run `{remove}`.")
    return int(report.state == "failed")


def _path(argument: str | None) -> Path:
    # A file that is not there yet is made. A mistyped client's name must not become one.
    if argument and argument.endswith((".json", ".jsonc")):
        return Path(os.path.abspath(os.path.expanduser(argument)))
    return chosen_config(argument)


def _entry(args: argparse.Namespace) -> Document:
    """Return what the command line says about the server, in Trunkline's spelling."""
    if args.url and args.words:
        raise ConfigError(_NEEDS_ONE)
    if args.url and args.env:
        raise ConfigError("--env is for a command. A server at a URL takes --header.")
    if args.url and args.singleton:
        raise ConfigError("--singleton is for a command. A server at a URL has no process here to share.")
    if args.url and not args.url.lower().startswith(("http://", "https://", "${")):
        raise ConfigError("--url: is not a web address. Write it as in https://example.com/mcp.")
    if args.words and args.header:
        raise ConfigError("--header is for --url. A command takes --env.")
    # The gateway will run in whatever folder its client starts it in.
    words = [os.path.abspath(word) if _is_path_here(word) else word for word in args.words]
    headers = _pairs(args.header, ":", '--header "Name: value"')
    entry = {
        "command": words and words[0],
        "args": words[1:],
        "env": _pairs(args.env, "=", "--env NAME=VALUE"),
        "url": args.url,
        "headers": {name: value.strip() for name, value in headers.items()},
        "singleton": args.singleton,
    }
    return map_templates({key: value for key, value in entry.items() if value}, _with_full_paths)


def _with_full_paths(template: str) -> str:
    """In a config, `${file:token}` would mean a file beside that config."""

    def anchor(reference: Reference) -> str:
        is_here = reference.kind == "file" and os.path.isfile(reference.name)
        return (replace(reference, name=os.path.abspath(reference.name)) if is_here else reference).text

    return rewrite(template, anchor)


def _is_path_here(word: str) -> bool:
    """A bare word may be a package or a subcommand, though a file here has its name. `.` is the project."""
    is_file_name = "." in word.strip(".") and os.path.isfile(word)
    is_path = word.startswith(("./", "../", ".\\", "..\\")) or (
        os.path.dirname(word) and os.path.isfile(word)
    )
    return bool(is_file_name or is_path) and os.path.exists(word) and not os.path.isabs(word)


def _pairs(written: list[str], separator: str, form: str) -> dict[str, str]:
    pairs = [each.partition(separator) for each in written]
    if not all(name.strip() and found for name, found, _ in pairs):
        raise ConfigError(f'a name or its "{separator}" is missing. Write {form}.')
    return {name.strip(): value for name, _, value in pairs}


def _agrees_to_replace(name: str, path: Path) -> bool:
    return sys.stdin.isatty() and agrees(printable(f'Replace the "{name}" in {path}?'), False)


def _keep_running_if_need_be(path: Path, report: Report, clients: list[InstallRecord]) -> None:
    if must_run_anyway(report, min(record.client_format.patience for record in clients)):
        with editing(path) as servers:
            servers.keep_running(report.name)


def _tell_of_variables(server: ServerConfig, clients: list[InstallRecord]) -> None:
    if needed := ", ".join(dict.fromkeys(reference.text for reference in references_needed([server]))):
        for record in clients:
            if not record.client_format.passes_environment:
                again = command_line("install", record.file, config=None)
                say(printable(f"So that the client passes on {needed}, run {again} and restart it."))
