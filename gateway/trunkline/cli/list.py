"""`trunkline list`."""

import argparse
import shutil

from trunkline.app import loop
from trunkline.app.commands import list_everything
from trunkline.cli.output import complain, plain, say, say_json
from trunkline.config.load import load_config
from trunkline.config.remedies import command_line, installed_hint
from trunkline.observe.log import printable, start_logging

_SECTIONS = {
    "tools": ("Tools", "name"),
    "prompts": ("Prompts", "name"),
    "resources": ("Resources", "uri"),
    "resourceTemplates": ("Resource templates", "uriTemplate"),
}


def run(args: argparse.Namespace) -> int:
    start_logging("error")
    lists, failures = loop.run(list_everything(load_config(args.config)))
    if args.json:
        say_json(lists)
    else:
        for kind, (title, key) in _SECTIONS.items():
            _section(title, [(item[key], item.get("description") or "") for item in plain(lists[kind])])
    for name, failure in failures.items():
        complain(f"{name} failed: {failure}")
    if failures:
        complain(f"For details: {command_line('check', config=args.config)}")
    elif not any(map(plain, lists.values())):
        complain(f"Nothing is offered. To see why: {command_line('check', config=args.config)}")
    if hint := installed_hint(args.config):
        complain(hint)
    return 0


def _section(title: str, rows: list[tuple[str, str]]) -> None:
    if not rows:
        return
    width = min(max(len(name) for name, _ in rows), 48)
    room = max(shutil.get_terminal_size((120, 24)).columns - width - 4, 20)
    say(f"{title} ({len(rows)})")
    for name, description in rows:
        summary = description.strip().partition("\n")[0]
        summary = summary if len(summary) <= room else summary[: room - 1] + "…"
        say(printable(f"  {name:<{width}}  {summary}").rstrip())
