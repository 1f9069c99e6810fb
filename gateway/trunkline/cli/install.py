"""`trunkline install`."""

import argparse

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TimeElapsedColumn

from trunkline.app.check import Report
from trunkline.app.diagnostics import listed_for_client_rules, too_many_tools
from trunkline.cli.changes import confirm_and_apply, show_entry, show_rules, show_servers, show_warnings
from trunkline.cli.output import count
from trunkline.config.clients.enforcement import with_client_rules
from trunkline.config.clients.formats import CLIENTS
from trunkline.config.clients.records import installed_clients
from trunkline.config.errors import ConfigError
from trunkline.config.load import find_config
from trunkline.config.places import client_config, default_config
from trunkline.config.remedies import command_line
from trunkline.install.choosing import candidates_in
from trunkline.install.installing import plan_install
from trunkline.install.lookup import ENTRY_NAMES
from trunkline.install.plans import Plan
from trunkline.install.remote import try_gateway
from trunkline.install.targets import Target, files_found, resolve
from trunkline.install.warming import must_run_anyway, start_once, startable
from trunkline.observe.log import printable, start_logging


def run(args: argparse.Namespace) -> int:
    if not args.target:
        if args.url or args.config or args.yes:
            option = "--url" if args.url else "--config" if args.config else "--yes"
            raise ConfigError(f"{option}: needs a client or its file. `trunkline install` alone shows them.")
        _show_clients()
        return 0
    if args.url is not None and args.config:
        raise ConfigError(
            "--url and --config: the entry serves either a team's gateway or a config. Give one."
        )
    shared = find_config(args.config) if args.config else None
    note = try_gateway(args.url) if args.url is not None else None
    for target in resolve(args.target):
        plan = plan_install(target, args.url, shared)
        plan.warnings += filter(None, [note])
        print(f"{target.client.title}: {target.path}")
        show_servers(plan, f"These servers move to {plan.config}:", "These stay where they are:")
        if not plan.writes:
            is_installed = plan.entry or target.record
            print(
                "\nAlready installed; nothing to change." if is_installed else _nothing_to_move(args.target)
            )
            _show_listed_tools(plan, None)
            show_warnings(plan.warnings)
            continue
        show_entry(plan)
        if not confirm_and_apply(plan, args.yes):
            return 1
        try:
            reports = _start_servers(plan)
            if not args.url:
                _apply_findings(plan, reports)
                _show_listed_tools(plan, reports)
        finally:
            # Whoever interrupts the wait for a slow server has to know that the change is made.
            print(
                f"\nDone. Restart the client. To undo: {command_line('uninstall', args.target, config=None)}"
            )
    return 0


def _nothing_to_move(target: str) -> str:
    join = command_line("install", target, config=next(iter(installed_clients()), str(default_config())))
    return f"\nThere is no server to move. For an entry all the same, `trunkline add` one, and run:\n  {join}"


def _apply_findings(plan: Plan, reports: list[Report]) -> None:
    """Only the running servers show which names get shortened, and for which a lazy start is worse."""
    client = plan.target.client
    eager = [
        each.name for each in reports if each.name in plan.arrivals and must_run_anyway(each, client.patience)
    ]
    tools = {report.name: report.own_tools for report in reports}
    second = plan_install(Target(plan.target.path, client), tools=tools, eager=eager)
    if second.writes and not second.moves:
        second.apply(back_up=False)
        show_rules(second)
        if eager:
            print(
                f"\nThese start with the gateway, and not at their first call: {printable(', '.join(eager))}"
            )
    show_warnings([warning for warning in second.warnings if warning not in plan.warnings])


def _show_listed_tools(plan: Plan, reports: list[Report] | None) -> None:
    """Say which tools stay listed under `discovery`. Without reports, it starts the servers if need be."""
    if not plan.config or not plan.config.exists() or not (record := plan.record):
        return
    config = startable(plan.config)[0]
    if config.discoveries == {"list"}:
        return
    config = with_client_rules(config, record)
    if any(server.client_rules for server in config.servers.values()):
        show_warnings(
            [
                f"{report.name}: {warning}"
                for report in (_start_servers(plan) if reports is None else reports)
                if report.name in config.servers
                for warning in listed_for_client_rules(config, report.name, report.own_tools)
            ]
        )


def _show_clients() -> None:
    found = files_found()
    if not found:
        print(f"No client's config was found. Name its file, or one of: {', '.join(CLIENTS)}")
    for client, path, argument in found:
        try:
            names = [each.name for each in candidates_in(Target(path, client).source)]
        except ConfigError as error:
            print(f"{client.title}: {error}\n")
            continue
        others = sum(name not in ENTRY_NAMES for name in names)
        servers = count(others, "server")
        state = (
            servers if others == len(names) else f"Trunkline and {servers}" if others else "Trunkline only"
        )
        print(f"{client.title}: {state}\n  {path}\n  trunkline install {argument}\n")


def _start_servers(plan: Plan) -> list[Report]:
    if not plan.config or not plan.config.exists():
        return []
    start_logging("error")
    config, waiting = startable(plan.config, plan.arrivals)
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
        name = plan.config.stem if plan.config == client_config(plan.config.stem) else str(plan.config)
        print(f"The entry is in place all the same. For details: {command_line('check', config=name)}")
    for warning in too_many_tools(config, sum(report.tools for report in reports), [plan.target.client]):
        print(warning)
    return reports
