"""`trunkline logs`."""

import argparse
import sys
import time

from trunkline.cli.output import complain
from trunkline.observe.history import WRITE_EVERY, Entry, HistoryReader
from trunkline.observe.log import printable


def run(args: argparse.Namespace) -> int:
    # A running gateway has by then written what happened just before this command.
    time.sleep(WRITE_EVERY)
    reader = HistoryReader()
    entries = reader.read()
    if not _show(entries, args.server) and not args.follow:
        known = ", ".join(sorted({entry.server for entry in entries} - {""}))
        about = f' about "{args.server}"' if args.server else ""
        more = f"There are lines about {known}." if known else "Gateways log here while they serve a client."
        complain(f"nothing has been logged{about} yet. {more} `trunkline check` tries each server now.")
    while args.follow:
        sys.stdout.flush()
        time.sleep(WRITE_EVERY)
        _show(reader.read(), args.server)
    return 0


def _show(entries: list[Entry], server: str | None) -> bool:
    wanted = [entry for entry in entries if server in (None, entry.server)]
    for entry in wanted:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.time))
        print(printable(f"{when} {entry.pid} {entry.level} {entry.text}"))
    return bool(wanted)
