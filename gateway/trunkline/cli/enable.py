"""`trunkline enable`."""

import argparse
from pathlib import Path

from trunkline.cli.output import complain, say
from trunkline.config.load import chosen_config, load_chosen
from trunkline.install.server_edits import editing
from trunkline.observe.log import printable


def run(args: argparse.Namespace) -> int:
    with editing(path := chosen_config(args.config)) as servers:
        servers.switch(args.name, on=True)
    say(printable(f"Enabled {args.name} in {path}"))
    tell_if_hidden(path, args.name)
    return 0


def tell_if_hidden(path: Path, name: str) -> None:
    server = load_chosen(path).servers.get(name)
    if server and server.disabled_reason:
        complain(f"in this folder {name} is hidden: {server.disabled_reason}")
