"""The one entry that a client is left with."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from trunkline.config.clients.formats import ClientFormat
from trunkline.config.documents import Document
from trunkline.config.errors import ConfigError
from trunkline.config.models import ServerConfig
from trunkline.config.places import state_dir
from trunkline.config.variables import Reference, escape, references_of


def gateway_entry(client: ClientFormat, config: Path, servers: Iterable[ServerConfig]) -> Document:
    """Return the entry, in Trunkline's spelling, that serves a config to a client."""
    _refuse_cached_environment()
    servers = [server for server in servers if not server.disabled]
    env = {}
    # The client may not have the variables that chose the state folder in this shell.
    if os.environ.get("TRUNKLINE_HOME") or os.environ.get("XDG_STATE_HOME"):
        env["TRUNKLINE_HOME"] = escape(str(state_dir()))
    needed = references_needed(servers)
    for reference in needed:
        if reference.is_workspace:
            env |= {reference.carrier: "${workspaceFolder}"} if client.knows_workspace else {}
        elif reference.kind != "env" or not (client.passes_environment or client.expands_nothing):
            env[reference.carrier] = replace(reference, default=None).text
    named = [
        name for server in servers if isinstance(server.inherit_env, tuple) for name in server.inherit_env
    ]
    longest = max((server.timeout or 0 for server in servers), default=0)
    return {
        # Not resolved: the link is what makes it this environment's Python.
        "command": escape(os.path.abspath(sys.executable)),
        "args": ["-P", "-m", "trunkline", "serve", "--config", escape(str(config))],
        "env": env,
        "inheritEnv": list(dict.fromkeys([*named, *(ref.name for ref in needed if ref.kind == "env")])),
        "timeout": longest if longest > client.patience else None,
    }


def references_needed(servers: Iterable[ServerConfig]) -> list[Reference]:
    """Return the references in servers' settings whose values have to come from the client."""
    return [
        reference
        for server in servers
        for reference in references_of(server)
        if (reference.is_workspace or reference.kind not in ("built-in", "file", "secret", "header"))
        and not (reference.name == "PORT" and server.command and server.url)
    ]


def _refuse_cached_environment() -> None:
    # `uvx` and `pipx run` keep their environments in caches, which carry this mark.
    if any(os.path.exists(folder / "CACHEDIR.TAG") for folder in Path(sys.prefix).parents):
        raise ConfigError(
            f"Trunkline is running from a cache ({sys.prefix}), so an entry that points there would stop "
            "working. Install it for good, with `uv tool install` or `pipx install`, and run this again."
        )
