"""`trunkline backend`."""

import argparse

from trunkline_backends.main import main


def run(args: argparse.Namespace) -> int:
    main([args.name, *args.options])
    return 0
