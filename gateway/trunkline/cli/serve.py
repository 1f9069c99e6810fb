"""`trunkline serve`."""

import argparse

from trunkline.app import loop
from trunkline.app.serve import serve
from trunkline.config.load import load_config
from trunkline.observe.log import start_logging


def run(args: argparse.Namespace) -> int:
    start_logging(args.log_level)
    loop.run(serve(load_config(args.config), args.http))
    return 0
