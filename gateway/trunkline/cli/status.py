"""`trunkline status`."""

import argparse
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from trunkline.app import loop
from trunkline.cli.output import count, say, say_json
from trunkline.config.clients.records import all_records, entry_words
from trunkline.config.errors import ConfigError
from trunkline.config.load import find_config
from trunkline.config.remedies import command_line
from trunkline.core.control import Registration, ask_all
from trunkline.install.targets import Target
from trunkline.observe.log import printable

_STATES = {"stopped": "idle", "backoff": "failed, and will be tried again"}


def run(args: argparse.Namespace) -> int:
    only = find_config(args.config) if args.config else None
    held = {
        holder.pid: server
        for holder, answer in loop.run(ask_all("status", "singleton.*")).items()
        if isinstance(answer, dict)
        for server in answer["servers"].values()
    }
    gateways = [
        _described(registration, answer, held)
        for registration, answer in loop.run(ask_all("status")).items()
        if only is None or registration.serves(only)
    ]
    problems = list(_broken_entries())
    if args.json:
        say_json({"gateways": gateways, "problems": problems})
        return 0
    if not gateways:
        say("No gateway is running. `trunkline logs` shows what the last ones did.")
    for line in [*(line for each in gateways for line in _lines(each)), *(f"Problem: {p}" for p in problems)]:
        say(printable(line))
    return 0


def _described(registration: Registration, answer: Any, held: dict[int, Any]) -> dict[str, Any]:
    """`held` has what each singleton's holder says of its server."""
    known = {"pid": registration.pid, "config": registration.config, "memory": _memory([registration.pid])}
    if isinstance(answer, Exception):
        return known | {"error": str(answer), "servers": {}}
    for server in answer["servers"].values():
        if shared := held.get(server["singleton"]):
            server.update({key: shared[key] for key in ("state", "error", "failedAt", "pids")})
        server["memory"] = _memory(_with_descendants(server["pids"]))
    return known | dict(answer)


def _with_descendants(pids: list[int]) -> Iterator[int]:
    for pid in pids:
        yield pid
        with suppress(psutil.Error):
            yield from (child.pid for child in psutil.Process(pid).children(recursive=True))


def _memory(pids: Iterable[int]) -> int:
    """Return the resident bytes of the processes."""
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total


def _megabytes(size: int) -> str | None:
    return f"{size / 2**20:,.0f} MB" if size else None


def _lines(gateway: dict[str, Any]) -> Iterator[str]:
    client = "on HTTP" if gateway.get("transport") == "http" else gateway.get("client")
    folder = gateway.get("folder") and f"in {gateway['folder']}"
    facts = (gateway.get("error"), client, folder, _megabytes(gateway["memory"]))
    yield f"Gateway {gateway['pid']}: {', '.join(filter(None, facts))}"
    yield f"  Config: {gateway['config'] or 'the built-in default'}"
    if problem := gateway.get("configError"):
        yield f"      its last edit is not in force: {problem}"
    for name, server in gateway["servers"].items():
        state = _STATES.get(server["state"], server["state"])
        tools = server["tools"] and count(server["tools"], "tool")
        shared = server.get("singleton") and "shared"
        yield f"  {name}: {', '.join(filter(None, (state, tools, _megabytes(server['memory']), shared)))}"
        if server["reason"]:
            yield f"      hidden: {server['reason']}"
        if server["error"]:
            cause, *output = server["error"].splitlines()
            yield f"      {'' if server['failedAt'] else 'last error: '}{cause}"
            yield from (f"      | {line}" for line in output)
        yield from (f"      {tool} is hidden: {why}" for tool, why in server["hiddenTools"].items())
        yield from (f"      hidden: {why}" for why in server.get("hiddenByRules", ()))


def _broken_entries() -> Iterator[str]:
    """Yield why an installed entry cannot start, which its client would not say."""
    try:
        records = all_records()
    except ConfigError as error:
        yield str(error)
        return
    for record in records:
        if record.url or not os.path.isfile(record.file):
            continue
        try:
            entries = Target(Path(record.file)).source.entries
        except ConfigError as error:
            yield str(error)
            continue
        record = record.with_entry_in(entries)
        words = entry_words(entries.get(record.entry))
        if words and os.path.isabs(words[0]) and not os.path.exists(words[0]):
            yield (
                f'the "{record.entry}" entry in {record.file} starts {words[0]}, which is gone. '
                f"To mend it, run {command_line('install', record.file, config=None)}"
            )
