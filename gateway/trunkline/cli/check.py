"""`trunkline check`."""

import argparse
from typing import Any

import msgspec

from trunkline.access.argument_rules import loose_rules
from trunkline.access.roles import misspelled_rules
from trunkline.app import loop
from trunkline.app.check import Report, check_servers
from trunkline.app.diagnostics import confinement_problems, missing_files, short_credentials, too_many_tools
from trunkline.app.services import service_problems
from trunkline.cli.output import count, say, say_json
from trunkline.config.clients.formats import CLIENTS
from trunkline.config.launch.prepare import problems
from trunkline.config.load import load_config
from trunkline.config.models import ServerConfig
from trunkline.config.remedies import installed_hint
from trunkline.observe.log import printable, start_logging

_NOUNS = {"prompts": "prompt", "resources": "resource", "resourceTemplates": "template"}


def run(args: argparse.Namespace) -> int:
    start_logging("error")
    config = load_config(args.config)
    reports = {} if args.no_start else {report.name: report for report in loop.run(check_servers(config))}
    tools = sum(report.tools for report in reports.values())
    warnings = [*config.notes, *missing_files(config), *misspelled_rules(config)]
    warnings += [*loose_rules(config), *short_credentials(config)]
    warnings += too_many_tools(config, tools, CLIENTS.values())
    if not args.no_start:
        warnings += loop.run(service_problems(config))
    servers = {name: facts_of(server, reports.get(name)) for name, server in config.servers.items()}
    if args.json:
        say_json({"config": config.path, "servers": servers, "warnings": warnings})
    else:
        say(printable(f"Config: {config.path or 'the built-in default'}"))
        if hint := installed_hint(args.config):
            say(printable(hint))
        for name, facts in servers.items():
            for line in lines_of(name, facts):
                say(printable(line))
        if len(reports) > 1:
            say(f"In all: {_tools(tools, sum(report.tokens for report in reports.values()))}")
        for warning in warnings:
            say(printable(f"Warning: {warning}"))
    return int(any(report.state == "failed" for report in reports.values()))


def facts_of(server: ServerConfig, report: Report | None) -> dict[str, Any]:
    facts = {"transport": server.transport, "disabled": server.disabled}
    if server.disabled:
        reason = {"warnings": [server.disabled_reason]} if server.disabled_reason else {}
        return {**facts, "state": "disabled", **reason}
    hidden = [f"hidden: {reason}" for reason in server.hidden_tools.values()]
    if report is None:
        return {
            **facts,
            "state": "not started",
            "problems": problems(server) + confinement_problems(server),
        } | ({"warnings": hidden} if hidden else {})
    return {**facts, **msgspec.to_builtins(report), "warnings": [*report.warnings, *hidden]}


def _tools(tools: int, tokens: int) -> str:
    return f"{count(tools, 'tool')} (about {count(tokens, 'token')})"


def lines_of(name: str, facts: dict[str, Any]) -> list[str]:
    head = f"{name} ({facts['transport']}): {facts['state']}"
    details = [*facts.get("problems", []), *facts.get("warnings", [])]
    if facts["state"] == "ready":
        head += f" in {facts['startSeconds']:.2f} s, protocol {facts['protocol']}"
        others = (count(facts[kind], noun) for kind, noun in _NOUNS.items())
        details.insert(0, ", ".join([_tools(facts["tools"], facts["tokens"]), *others]))
        if facts["notCached"]:
            details.append(
                f"not marked read-only, so the `cache` wildcard skips: {', '.join(facts['notCached'])}"
            )
    elif facts["state"] == "failed":
        details += [
            facts["error"],
            *(f"| {line}" for line in facts["stderr"]),
            *filter(None, [facts["remedy"]]),
        ]
    elif facts["state"] == "skipped":
        details.append("its settings name the caller, so it starts only for a user of the HTTP front")
    return [head, *(f"    {detail}" for detail in details)]
