"""Three gateways before the same servers: a plain one on each front, and a team's with its features on."""

import asyncio
import ctypes
import json
import os
import re
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.gateways.accounts import AccountStage
from benchmarks.gateways.process import ROOT, SERVER, TRUNKLINE, Process, free_port, run
from benchmarks.load.transports import Failure
from tests.support.scripted import LEGACY, entry

# No call to these may fail. A reload is no excuse.
HEALTHY = ("legacy", "modern", "remote", "reloaded", "private", "single")
VICTIMS = ("killed", "frozen", "restarted")
HASTY_TIMEOUT = 3
# The seconds that a connected account's token lasts. It is refreshed at half of them.
_TOKEN_LIFE = 60
_SET_CHILD_SUBREAPER = 36
_GUARDS = {
    "scope": "shared",
    "pin": True,
    "arguments": {"echo": {"properties": {"token": {"type": "string"}}, "required": ["token"]}},
    "rate": "100000000/day",
    "maxConcurrent": 64,
    "sandbox": {"read": [str(ROOT)]},
}
# To a REST client, the remote test server is one operation with a JSON body.
_BODY = {"type": "object", "properties": {"id": {}, "method": {}, "params": {}}}
_POST = {"operationId": "post", "requestBody": {"content": {"application/json": {"schema": _BODY}}}}
_DESCRIPTION = {"openapi": "3.1.0", "paths": {"/mcp": {"post": _POST}}}


def until(condition: Callable[[], Any], what: str) -> Any:
    deadline = time.monotonic() + 60
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise Failure(f"waited in vain until {what}")
        time.sleep(0.05)
    return found


def descendants(process: psutil.Process, role: str | None = None) -> list[psutil.Process]:
    found = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            if child.status() != psutil.STATUS_ZOMBIE and role in (None, child.environ().get("ROLE")):
                found.append(child)
    return found


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Stage:
    """Starts, reconfigures and ends the processes of a soak."""

    def __init__(self, home: Path) -> None:
        # Orphans now come to this process, where they can be counted.
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
        self._home = home
        self._config = home / "config.json"
        self._team_config = home / "team.json"
        self._window_config = home / "window.json"
        self._stand_ins = ExitStack()
        self.accounts = AccountStage(self._stand_ins, connects=True)
        self.accounts.authority.lifetime = _TOKEN_LIFE
        self.audit = home / "audit.jsonl"
        self._ports = {"remote": free_port(), "restarted": free_port()}
        self._remotes: dict[str, Process] = {}
        self._edition = 0
        self.limits = {"hungAfter": 5, "sessionIdle": 10}
        self.gateways: dict[str, Process] = {}

    def start(self) -> None:
        for name in self._ports:
            self.start_remote(name)
        (self._home / "rest.json").write_text(json.dumps(_DESCRIPTION))
        self.save()
        serve = [*TRUNKLINE, "serve", "--config", str(self._config)]
        self.gateways["stdio"] = Process(serve, self._home, piped=True)
        self.gateways["http"] = Process([*serve, "--http", "0"], self._home)
        self.url = until(lambda: re.search(r"Listening on (\S+)", self.log()), "the gateway listens")[1]
        self.key = self.add_key("ann")
        port = free_port()
        # Nothing listens at the collector's address.
        traced = ["env", f"OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:{free_port()}", *TRUNKLINE]
        self.gateways["team"] = Process(
            [*traced, "serve", "--config", str(self._team_config), "--http", str(port)], self._home
        )
        self.team_url = f"http://127.0.0.1:{port}/mcp"
        until(lambda: _listens(port), "the team's gateway listens")

    def start_window(self) -> Process:
        return Process([*TRUNKLINE, "serve", "--config", str(self._window_config)], self._home, piped=True)

    def holder(self) -> int:
        """Return the id of the process that holds the `singleton` server, which has come to this one."""
        gateways = [gateway.popen.pid for gateway in self.gateways.values()]
        [pid] = {server.ppid() for server in descendants(psutil.Process(), "single")}.difference(gateways)
        return int(pid)

    def team_command(self, *arguments: str) -> str:
        return run([*TRUNKLINE, *arguments, "--config", str(self._team_config)], self._home)

    def add_key(self, user: str) -> str:
        return self.team_command("key", "add", user, "--role", "staff").strip()

    def log(self) -> str:
        return (self._home / "log").read_text(errors="replace")

    def start_remote(self, name: str) -> None:
        """Start a remote server, killing the one that runs."""
        if name in self._remotes:
            self._remotes[name].popen.kill()
            self._remotes[name].popen.wait()
        era, style = ("modern", "json") if name == "remote" else ("legacy", "stream")
        self._remotes[name] = Process([*SERVER, era, "1", style, str(self._ports[name])], self._home)
        until(lambda: _listens(self._ports[name]), f"{name} listens")

    def save(self) -> None:
        """Write the config as an editor does, with new settings for `reloaded`, `replaced` and `worker`."""

        def child(role: str, era: str = "legacy", **settings: Any) -> dict[str, Any]:
            return {"command": SERVER[0], "args": [SERVER[1], era, "1"], "env": {"ROLE": role}, **settings}

        self._edition += 1
        servers = {
            "legacy": child("legacy"),
            "modern": child("modern", "modern"),
            "reloaded": child(f"reloaded {self._edition}"),
            "private": child("private", scope="session"),
            "single": child("single", singleton=True),
            "killed": child("killed"),
            "frozen": child("frozen", "modern", timeout=0.5),
            "asker": entry(LEGACY),
            "hasty": entry(LEGACY, timeout=HASTY_TIMEOUT),
            "replaced": entry(LEGACY, label=str(self._edition)),
            "worker": entry(LEGACY, label=str(self._edition)),
            **{name: {"url": f"http://127.0.0.1:{port}/mcp"} for name, port in self._ports.items()},
        }
        rest = {"openapi": "rest.json", "baseUrl": f"http://127.0.0.1:{self._ports['remote']}"}
        own = {"url": self.accounts.authority.url, "scope": "user", "oauth": self.accounts.oauth}
        only_for_team = {"rest": rest, "own": own, "careful": child("careful", confirm=["echo"])}
        role = {"allow": ["*"], "rate": "100000000/day"}
        team = {
            "mcpServers": {name: servers[name] for name in HEALTHY + VICTIMS} | only_for_team,
            "defaults": _GUARDS,
            "auth": {"keys": "keys.json", "signIn": self.accounts.provider.settings},
            "roles": {"staff": role | {"admin": True}, "dev": role},
            "toolsets": {"agents": {"allow": ["remote__*"], "discovery": "code"}},
            "redact": [r"\bAKIA[0-9A-Z]{16}\b"],
            "audit": "team-audit.jsonl",
        }
        plain = {"mcpServers": servers, "audit": str(self.audit)}
        window = {"mcpServers": {"single": servers["single"]}}
        for path, config in ((self._config, plain), (self._team_config, team), (self._window_config, window)):
            draft = self._home / "draft"
            draft.write_text(json.dumps({**config, "limits": self.limits}))
            os.replace(draft, path)

    async def reload(self) -> None:
        """Save the config, and wait until the HTTP gateway has started a server from it or a later one."""
        self.save()
        edition = self._edition

        def is_applied() -> bool:
            return any(
                self.children("http", f"reloaded {each}") for each in range(edition, self._edition + 1)
            )

        await asyncio.to_thread(until, is_applied, "the config applies")

    def children(self, front: str, role: str) -> list[psutil.Process]:
        return descendants(psutil.Process(self.gateways[front].popen.pid), role)

    def stop(self) -> int:
        """End the HTTP gateways in good order and kill the other. Return how many processes they left."""
        for process in self._remotes.values():
            process.popen.kill()
        for front, process in self.gateways.items():
            (process.popen.kill if front == "stdio" else process.popen.terminate)()
        with suppress(Failure):
            until(lambda: not descendants(psutil.Process()), "all have ended")
        left = descendants(psutil.Process())
        for process in left:
            process.kill()
        self._stand_ins.close()
        return len(left)
