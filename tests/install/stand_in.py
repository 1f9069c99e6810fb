"""Plays a client: writes a file in its format, and starts the entry that `install` leaves there."""

import json
import os
import re
import tomllib
from contextlib import asynccontextmanager

import json5
import tomlkit

from tests.support.clients import connect
from tests.support.scripted import command
from trunkline.config.clients.formats import CLIENTS
from trunkline.config.load import load_config
from trunkline.config.places import user_files
from trunkline.install.installing import plan_install
from trunkline.install.restoring import plan_uninstall
from trunkline.install.targets import Target

KEYS = {"vscode": "servers", "zed": "context_servers", "codex": "mcp_servers", "opencode": "mcp"}
# How each client writes a variable, for those that have them.
VARIABLES = {"claude-code": "${%s}", "gemini": "${%s}", "opencode": "{env:%s}"}
VARIABLES |= dict.fromkeys(("cursor", "vscode", "cline", "windsurf"), "${env:%s}")


def scripted(client, **env):
    words = command()
    if client == "opencode":
        return {"type": "local", "command": words, "environment": env}
    return {"command": words[0], "args": words[1:], "env": env}


def save(client, servers, path=None, **settings):
    path = path or user_files(CLIENTS[client])[0]
    path.parent.mkdir(parents=True, exist_ok=True)
    document = {"theme": "dark", **settings, KEYS.get(client, "mcpServers"): servers}
    if client == "codex":
        path.write_text("# my note\n" + tomlkit.dumps(document))
    else:
        path.write_text(
            "// my note\n" * (client in ("vscode", "zed", "gemini", "opencode"))
            + json.dumps(document, indent=2)
        )
    return path


def load(path):
    return (tomllib if path.suffix == ".toml" else json5).loads(path.read_text("utf-8"))


def servers_in(client, path):
    return load(path).get(KEYS.get(client, "mcpServers"), {})


def behind(plan):
    return load_config(str(plan.config)).servers


def edit(path, change):
    document = load(path)
    change(document)
    path.write_text(json.dumps(document))


def install(path, url=None, shared=None):
    plan = plan_install(Target(path), url, shared)
    plan.apply()
    return plan


def uninstall(path):
    plan = plan_uninstall(Target(path))
    plan.apply()
    return plan


@asynccontextmanager
async def launched(client, path, name="trunkline", **variables):
    """Start the entry under a bare PATH. `variables` are the client's, and its inputs."""
    entry = servers_in(client, path)[name]
    words = entry["command"] if client == "opencode" else [entry["command"], *entry["args"]]
    env = {"PATH": "/usr/bin:/bin", "HOME": os.environ["HOME"]}
    env |= (
        variables
        if client in ("claude-code", "opencode")
        else {n: variables[n] for n in entry.get("env_vars", ())}
    )
    for key, value in entry.get("env", entry.get("environment", {})).items():
        env[key] = re.sub(r"\$?\{(?:\w+:)?([\w-]+)\}", lambda found: variables[found[1]], value)
    async with connect(
        ["env", "-i", *(f"{key}={value}" for key, value in env.items()), *words]
    ) as connection:
        yield connection
