"""`trunkline enable`."""

import argparse
from pathlib import Path

from trunkline.cli.output import complain, say
from trunkline.config.clients.records import all_records
from trunkline.config.load import chosen_config, load_chosen, load_config
from trunkline.install.server_edits import editing
from trunkline.observe.log import printable


def run(args: argparse.Namespace) -> int:
    with editing(path := chosen_config(args.config)) as servers:
        servers.switch(args.name, on=True)
    say(printable(f"Enabled {args.name} in {path}"))
    tell_if_hidden(path, args.name)
    return 0


def tell_if_hidden(path: Path, name: str) -> None:
    """Each client of a shared config has rules of its own."""
    joined = [record.name for record in all_records() if record.shared and record.config == path]
    servers = (config.servers.get(name) for config in (load_chosen(path), *map(load_config, joined)))
    for reason in dict.fromkeys(each.disabled_reason for each in servers if each and each.disabled_reason):
        complain(f"in this folder {name} is hidden: {reason}")
