"""`trunkline install`."""

import argparse

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

from trunkline.app.check import Report
from trunkline.app.diagnostics import too_many_tools
from trunkline.cli.changes import confirm_and_apply, show_entry, show_servers
from trunkline.cli.output import count
from trunkline.config.clients.formats import CLIENTS
from trunkline.config.errors import ConfigError
from trunkline.config.remedies import command_line
from trunkline.install.installing import plan_install
from trunkline.install.lookup import ENTRY_NAMES
from trunkline.install.plans import Plan
from trunkline.install.targets import Target, files_found, resolve
from trunkline.install.warming import start_once, startable
from trunkline.observe.log import printable, start_logging


def run(args: argparse.Namespace) -> int:
    if not args.target:
        _show_clients()
        return 0
    for target in resolve(args.target):
        plan = plan_install(target, args.url)
        print(f"{target.client.title}: {target.path}")
        show_servers(plan, f"These servers move to {plan.config}:", "These stay where they are:")
        if not plan.writes:
            print(
                "\nAlready installed; nothing to change." if plan.entry else "\nThere is no server to move."
            )
            continue
        show_entry(plan)
        if not confirm_and_apply(plan, args.yes):
            return 1
        try:
            _start_servers(plan)
        finally:
            # Whoever interrupts the wait for a slow server has to know that the change is made.
            print(
                f"\nDone. Restart the client. To undo: {command_line('uninstall', args.target, config=None)}"
            )
    return 0


def _show_clients() -> None:
    found = files_found()
    if not found:
        print(f"No client's config was found. Name its file, or one of: {', '.join(CLIENTS)}")
    for client, path, argument in found:
        try:
            names = list(Target(path, client).source.entries)
        except ConfigError as error:
            print(f"{client.title}: {error}\n")
            continue
        others = sum(name not in ENTRY_NAMES for name in names)
        servers = count(others, "server")
        state = (
            servers if others == len(names) else f"Trunkline and {servers}" if others else "Trunkline only"
        )
        print(f"{client.title}: {state}\n  {path}\n  trunkline install {argument}\n")


def _start_servers(plan: Plan) -> None:
    if not plan.config or not plan.config.exists():
        return
    start_logging("error")
    config, waiting = startable(plan.config)
    print("\nStarting each server once, so that the client's first list is complete:")
    for name in waiting:
        print(f"  later   {printable(name)}: it needs a value that the editor asks you for")
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = (SpinnerColumn(), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=len(config.servers))

        def on_done(report: Report) -> None:
            outcome = report.error or count(report.tools, "tool")
            lines = "\n          ".join(map(printable, [f"{report.name}: {outcome}", *report.stderr[-3:]]))
            console.print(f"  {'failed' if report.error else 'ok':7} {lines}")
            progress.advance(task)

        reports = start_once(config, plan.target.source.project, on_done)
    if any(report.error for report in reports):
        print(f"The entry is in place all the same. For details: {command_line('check', config=plan.name)}")
    for warning in too_many_tools(config, sum(report.tools for report in reports), [plan.target.client]):
        print(warning)
