"""Starts each server once, so that the client's first list is complete."""

import os
from collections.abc import Callable, Container
from contextlib import chdir
from pathlib import Path

from msgspec.structs import replace

from trunkline.app.check import Report, check_servers
from trunkline.app.loop import run
from trunkline.config.clients.projects import is_current_project
from trunkline.config.clients.source import identify
from trunkline.config.documents import read_document
from trunkline.config.launch.environment import is_basic
from trunkline.config.load import build_config
from trunkline.config.models import Config, ServerConfig
from trunkline.install.entry import references_needed


def startable(path: Path, new: Container[str] = ()) -> tuple[Config, list[str]]:
    """Return the config with the servers that can start, and the names of those that need the editor.

    Servers of other projects are among them if they are `new`.
    """
    config = build_config(identify(path, read_document(path)))
    enabled = {
        name: replace(server, disabled=False, disabled_reason=None)
        for name, server in config.servers.items()
        if not server.disabled or (name in new and server.disabled_reason and os.path.isdir(_project(server)))
    }
    waiting = [
        name
        for name, server in enabled.items()
        if any(
            r.kind not in ("env", "built-in") and r.carrier not in os.environ
            for r in references_needed([server])
        )
    ]
    return replace(config, servers={n: server for n, server in enabled.items() if n not in waiting}), waiting


def start_once(config: Config, folder: Path | None, on_done: Callable[[Report], None]) -> list[Report]:
    # This shell has every server's secrets. Under their carriers' names each reaches only its own server.
    for reference in references_needed(config.servers.values()):
        if reference.kind == "env" and reference.name in os.environ:
            os.environ[reference.carrier] = os.environ[reference.name]
            if not is_basic(reference.name) and not _is_inherited(config, reference.name):
                del os.environ[reference.name]
    groups: dict[str, dict[str, ServerConfig]] = {}
    for name, server in config.servers.items():
        is_elsewhere = server.only_in_project and not is_current_project(server.only_in_project)
        groups.setdefault(_project(server) if is_elsewhere else str(folder or Path.cwd()), {})[name] = server
    reports = []
    for place, servers in groups.items():
        with chdir(place):
            reports += run(check_servers(replace(config, servers=servers), on_done))
    return reports


def must_run_anyway(report: Report, patience: float) -> bool:
    """Tell whether a server cannot be lazy: it offers nothing to call, or its first call would time out."""
    offers = report.tools + report.prompts + report.resources + report.resource_templates
    return report.state == "ready" and (not offers or (report.start_seconds or 0) > min(patience, 60) / 2)


def _project(server: ServerConfig) -> str:
    return os.path.expanduser(server.only_in_project or "")


def _is_inherited(config: Config, name: str) -> bool:
    return any(isinstance(s.inherit_env, tuple) and name in s.inherit_env for s in config.servers.values())
