"""Shows a change to a client's file, asks, and makes it."""

import json
import textwrap

from trunkline.cli.output import agrees
from trunkline.install.plans import Plan
from trunkline.observe.log import printable


def show_servers(plan: Plan, moving: str, staying: str) -> None:
    if plan.moves:
        print(f"\n{moving}")
    for name, remarks in plan.moves.items():
        print(f"  {printable(name)}" + (f": {printable('; '.join(remarks))}" if remarks else ""))
    if plan.stays:
        print(f"\n{staying}")
    for name, reason in plan.stays.items():
        print(f"  {printable(name)}: {printable(reason)}")


def show_rules(plan: Plan) -> None:
    for file, rules in plan.rules.items():
        print(f"\nThese rules are added for the tools' changed names, after those in {printable(file)}:")
        for rule in rules:
            print(f"  {printable(rule)}")


def show_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        print(
            "\n"
            + textwrap.fill(
                f"Note: {printable(warning)}", 100, break_long_words=False, break_on_hyphens=False
            )
        )


def show_entry(plan: Plan) -> None:
    print("\nThe file gets this entry:")
    for name, entry in plan.entry.items():
        print(f"  {name}")
        for key, value in entry.items():
            print(f"    {key}: {json.dumps(value, ensure_ascii=False)}")


def confirm_and_apply(plan: Plan, yes: bool) -> bool:
    plan.require_writable()
    show_rules(plan)
    show_warnings(plan.warnings)
    if not agrees("\nGo ahead?", yes):
        print("Nothing was changed.")
        return False
    backups = plan.apply()
    if backups.exists():
        print(f"\nThe files as they were are in {backups}")
    return True
