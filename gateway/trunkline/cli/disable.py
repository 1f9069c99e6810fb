"""`trunkline disable`."""

import argparse

from trunkline.cli.output import say
from trunkline.config.load import chosen_config
from trunkline.install.server_edits import editing
from trunkline.observe.log import printable


def run(args: argparse.Namespace) -> int:
    with editing(path := chosen_config(args.config)) as servers:
        servers.switch(args.name, on=False)
    say(printable(f"Disabled {args.name} in {path}"))
    return 0
