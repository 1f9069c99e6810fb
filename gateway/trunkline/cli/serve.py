"""`trunkline serve`."""

import argparse

from trunkline.app import loop
from trunkline.app.serve import serve
from trunkline.catalog.endpoints import narrow_to_toolset
from trunkline.config.load import load_config
from trunkline.observe.log import start_logging


def run(args: argparse.Namespace) -> int:
    start_logging(args.log_level, as_json=args.log_format == "json")
    loop.run(serve(narrow_to_toolset(load_config(args.config), args.toolset), args.http))
    return 0
