"""`trunkline ui`: open the console of a running gateway."""

import argparse
import os
import sys
import webbrowser

from trunkline.app import loop
from trunkline.config.errors import ConfigError
from trunkline.config.load import find_config
from trunkline.core.control import ControlError, Registration, ask_all
from trunkline.observe.log import printable


def run(args: argparse.Namespace) -> int:
    gateway = loop.run(_choose(args))
    print(loop.run(_new_link(gateway, own_account=False)), flush=True)
    print("This link works once, within two minutes.", file=sys.stderr)
    if not args.no_browser:
        # Other accounts can read a browser's command line.
        webbrowser.open(loop.run(_new_link(gateway, own_account=True)))
    return 0


async def _new_link(gateway: Registration, *, own_account: bool) -> str:
    try:
        return str(await gateway.ask("ui", ownAccount=own_account))
    except ControlError as error:
        raise ConfigError(f"The gateway with pid {gateway.pid} cannot open its console: {error}.") from None


async def _choose(args: argparse.Namespace) -> Registration:
    only = find_config(args.config) if args.config or os.environ.get("TRUNKLINE_CONFIG") else None
    running = {
        gateway: status
        for gateway, status in (await ask_all("status")).items()
        if args.pid in (None, gateway.pid) and (only is None or gateway.serves(only))
    }
    if not running:
        which = f" with pid {args.pid}" if args.pid else f" with the config {only}" if only else ""
        raise ConfigError(f"No gateway is running{which}. Start your client, or `trunkline serve`.")
    lines = {gateway: printable(_describe(gateway, status)) for gateway, status in running.items()}
    if len({gateway.config for gateway in running}) > 1:
        raise ConfigError("\n".join(["Several gateways are running. Choose one:", *lines.values()]))
    # Each window of a client has a gateway of its own. The latest is most likely the one in use.
    latest = max(running, key=lambda gateway: gateway.path.stat().st_mtime if gateway.path.exists() else 0)
    if others := [line for gateway, line in lines.items() if gateway != latest]:
        print(f"Opening the latest, pid {latest.pid}. The others:", *others, sep="\n", file=sys.stderr)
    return latest


def _describe(gateway: Registration, status: object) -> str:
    facts = [status.get("client"), status.get("folder")] if isinstance(status, dict) else [str(status)]
    return f"  trunkline ui --pid {gateway.pid}   " + ", ".join(filter(None, [gateway.config, *facts]))
