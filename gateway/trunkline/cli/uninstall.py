"""`trunkline uninstall`."""

import argparse

from trunkline.cli.changes import confirm_and_apply, show_servers
from trunkline.config.places import state_dir
from trunkline.install.restoring import plan_uninstall
from trunkline.install.targets import resolve_installed


def run(args: argparse.Namespace) -> int:
    if args.config:
        print("Note: --config is not used here; each client's entry knows its config.")
    for target in resolve_installed(args.target):
        plan = plan_uninstall(target)
        print(f"{target.client.title}: {target.path}")
        if not plan.writes:
            print(f"`install` has made no entry there, as far as {state_dir()} shows; nothing to change.")
            continue
        show_servers(plan, "These servers go back:", "These do not:")
        print(f'\nThe "{next(iter(plan.entry))}" entry is removed.')
        if not confirm_and_apply(plan, args.yes):
            return 1
        print("Done. Restart the client.")
    return 0
