"""Several clients on one config: joining it, and what each takes along when it leaves."""

from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from trunkline.config.clients.formats import TRUNKLINE
from trunkline.config.clients.records import InstallRecord, all_records
from trunkline.config.clients.source import identify
from trunkline.config.documents import Document, is_toml, read_bytes, read_document
from trunkline.config.errors import ConfigError
from trunkline.config.load import build_config
from trunkline.config.models import Config
from trunkline.config.places import client_config
from trunkline.config.remedies import command_line
from trunkline.install.editing import Draft
from trunkline.install.entry import references_needed
from trunkline.install.plans import Plan
from trunkline.install.targets import Target

# The name of a team's gateway in the config of a bridge to it.
BRIDGED = "team"


def join(target: Target, record: InstallRecord, config: Path, installed: bool) -> InstallRecord:
    """Return the record of a client that uses `config` from now on."""
    if installed and record.config.resolve() == config.resolve():
        return record
    if installed:
        raise ConfigError(
            f'{target.path}: its "{record.entry}" entry serves {record.url or record.config}. Run '
            f"`{command_line('uninstall', str(target.path), config=None)}` first, and then this again."
        )
    source = identify(config, read_document(config))
    if source.client is not TRUNKLINE or source.key != ("mcpServers",) or is_toml(config):
        raise ConfigError(
            f"{config}: is {source.client.title}'s own file, which Trunkline does not add to. "
            "Install that client, and give its name to --config."
        )
    joined = build_config(source)
    record = replace(record, shared=str(config), foreign=list(joined.servers))
    others = other_clients(record)
    fitted = {
        each.foreign_limit if each.shared else each.client_format.room_for(each.entry) for each in others
    }
    if "maxNameLength" not in source.document or joined.max_name_length in fitted:
        record = replace(record, foreign_limit=joined.max_name_length)
    if any(other.url for other in others):
        raise ConfigError(f"{config}: is the bridge to a team's gateway. Give this client the same --url.")
    return record


def other_clients(record: InstallRecord) -> list[InstallRecord]:
    config = record.config.resolve()
    return [each for each in all_records() if each.config.resolve() == config and each.name != record.name]


def warn_other_clients(record: InstallRecord, config: Config, arrivals: Collection[str]) -> list[str]:
    """Return a warning for each other client whose entry does not yet pass on the new servers' variables."""
    servers = [config.servers[name] for name in arrivals]
    if not references_needed(servers) and not any(isinstance(s.inherit_env, tuple) for s in servers):
        return []
    return [
        f"The new servers use variables. Run `{command_line('install', other.file, config=None)}` "
        "again, so that its entry hands them over."
        for other in other_clients(record)
        if not other.client_format.passes_environment
    ]


def withhold_inputs(record: InstallRecord, config: Config, entry: Document) -> list[str]:
    """Take VS Code's inputs out of an entry that would pass them on unfilled, and return warnings."""
    warnings = []
    for name, server in config.servers.items():
        if record.client != "vscode" and name not in record.moved and not server.disabled:
            for reference in references_needed([server]):
                if reference.kind not in ("env", "built-in"):
                    entry["env"].pop(reference.carrier, None)
                    warnings.append(
                        f'"{name}" needs {reference.text}, which only VS Code can ask for. '
                        "Give it a ${secret:NAME} instead, with `trunkline secret set` and `trunkline add`."
                    )
    return warnings


def belongs_to_others(record: InstallRecord) -> set[str]:
    """Return the servers of a config that this client does not get when it leaves."""
    if record.url:
        return {BRIDGED}
    theirs = {*record.foreign, *(name for other in other_clients(record) for name in other.moved)}
    return theirs - record.moved.keys()


def leave(plan: Plan, record: InstallRecord) -> None:
    """Remove the config if this is its last client. Otherwise one that joined takes out what it brought."""
    others = other_clients(record)
    if not others and record.config == client_config(record.config.stem):
        plan.write(record.config, None)
        return
    needed = {*record.foreign, *(name for other in others for name in other.moved)}
    if record.shared and record.config.exists():
        config = Draft(record.config, read_bytes(record.config))
        for name in record.moved.keys() - needed:
            config.remove(("mcpServers", name))
        if config.edited:
            plan.write(record.config, config.finish())
    for other in others:
        if not record.shared:
            foreign = list(dict.fromkeys([*other.foreign, *record.moved]))
            plan.write(other.path, msgspec.json.encode(replace(other, foreign=foreign)))
        plan.warnings.append(f"{other.file} goes on using {record.config}.")
