"""`trunkline check`."""

import argparse
from typing import Any

import msgspec

from trunkline.access.roles import misspelled_rules
from trunkline.app import loop
from trunkline.app.survey import Report, survey
from trunkline.cli.output import say, say_json
from trunkline.config.clients import tool_limits
from trunkline.config.launch import problems
from trunkline.config.load import load_config
from trunkline.config.models import Config, ServerConfig
from trunkline.observe.log import printable, start_logging


def run(args: argparse.Namespace) -> int:
    start_logging("error")
    config = load_config(args.config)
    reports = {} if args.no_start else {report.name: report for report in loop.run(survey(config))}
    warnings = [*config.notes, *_too_many_tools(config, sum(report.tools for report in reports.values()))]
    warnings += misspelled_rules(config)
    servers = {name: _facts(server, reports.get(name)) for name, server in config.servers.items()}
    if args.json:
        say_json({"config": config.path, "servers": servers, "warnings": warnings})
    else:
        say(f"Config: {config.path or 'the built-in default'}")
        for name, facts in servers.items():
            for line in _lines(name, facts):
                say(printable(line))
        for warning in warnings:
            say(printable(f"Warning: {warning}"))
    return int(any(report.state == "failed" for report in reports.values()))


def _facts(server: ServerConfig, report: Report | None) -> dict[str, Any]:
    facts = {"transport": server.transport, "disabled": server.disabled}
    if server.disabled:
        return {**facts, "state": "disabled"}
    if report is None:
        return {**facts, "state": "not started", "problems": problems(server)}
    remedy = _remedy(report.error) if report.error else None
    return {**facts, **msgspec.to_builtins(report), "remedy": remedy}


def _remedy(error: str) -> str | None:
    """Most causes name their own remedy. These two cannot."""
    if error.startswith("its process"):
        return "Run its command in a terminal. If it works there, it may need `env` or `inheritEnv`."
    if error.startswith(("cannot connect", "it answered HTTP 5", "the HTTP request")):
        return "Check its `url`, that the server is up, and any proxy variables."
    return None


def _too_many_tools(config: Config, tools: int) -> list[str]:
    exceeded = [f"{client} ({limit})" for client, limit in tool_limits().items() if tools > limit]
    if not exceeded or config.discovery == "search":
        return []
    return [
        f"{tools} tools exceed the limit of {', '.join(exceeded)}."
        ' Use `include`, `exclude` or "discovery": "search".'
    ]


def _lines(name: str, facts: dict[str, Any]) -> list[str]:
    head = f"{name} ({facts['transport']}): {facts['state']}"
    details = [*facts.get("problems", []), *facts.get("warnings", [])]
    if facts["state"] == "ready":
        head += f" in {facts['startSeconds']:.2f} s, protocol {facts['protocol']}"
        counts = "{tools} tools (about {tokens:,} tokens), {prompts} prompts"
        counts += ", {resources} resources, {resourceTemplates} templates"
        details.insert(0, counts.format(**facts))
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
