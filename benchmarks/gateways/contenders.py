"""How each gateway is started for a set-up, in its fastest documented way, and which set-ups it has."""

import json
import secrets
import shlex
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .accounts import AccountStage
from .config import trunkline_config
from .install import PEERS
from .process import ROOT, TRUNKLINE
from .setup import Setup
from .stage import Stage

_HERE = Path(__file__).parent
_NODE = ["node", "--require", str(_HERE / "loopback.cjs")]
# Node's compiler needs about 6,000 calls to reach full speed.
_NODE_WARM_UP = 6
PROGRAMS = {
    "mcp-hub": [*_NODE, str(PEERS / "mcp-hub/node_modules/mcp-hub/dist/cli.js")],
    "supergateway": [*_NODE, str(PEERS / "supergateway/node_modules/supergateway/dist/index.js")],
    "mcp-proxy": [str(PEERS / "mcp-proxy/bin/mcp-proxy")],
    "FastMCP": [str(PEERS / "fastmcp/bin/fastmcp")],
}


@dataclass(frozen=True)
class Contender:
    name: str
    command: Callable[[Stage], list[str]]
    has: Callable[[Setup], bool] = lambda _: True
    # The set-up that it really runs when a row asks for one.
    adapt: Callable[[Setup], Setup] = lambda setup: setup
    # Where its HTTP front speaks the older SSE transport, if it is used that way.
    sse_path: str | None = None
    # Seconds of calls that are not counted.
    warm_up: float = 0.5


def _settings(stage: Stage) -> dict[str, Any]:
    return {**asdict(stage.setup), "port": stage.port, "server": stage.server_entry()}


def _embedded(stage: Stage, python: str, library: str) -> list[str]:
    stage.variables["PYTHONPATH"] = str(ROOT)
    return [python, "-P", str(_HERE / "embedded.py"), library, json.dumps(_settings(stage))]


def _trunkline(stage: Stage) -> list[str]:
    if stage.setup.front == "python":
        return _embedded(stage, sys.executable, "trunkline")
    front = ["--http", str(stage.port)] if stage.setup.front == "http" else []
    return [*TRUNKLINE, "serve", "--config", trunkline_config(stage), *front]


def _asgi(stage: Stage) -> list[str]:
    stage.variables["PYTHONPATH"] = str(ROOT)
    return [sys.executable, "-m", "benchmarks.server.asgi", str(stage.port)]


def _direct(stage: Stage) -> list[str]:
    back = stage.setup.back
    return stage.server_command if back == "stdio" else [*stage.server_command, back, str(stage.port)]


def _without_a_gateway(setup: Setup) -> Setup:
    front = "stdio" if setup.back == "stdio" else "http"
    return Setup(front, setup.server_era, setup.back, setup.server_era, tools=setup.tools)


def _mcp_hub(stage: Stage) -> list[str]:
    # With a fresh marketplace list in its cache, it does not fetch one.
    marketplace = {"registry": {"servers": [{"id": "none"}]}, "lastFetchedAt": time.time() * 1000}
    stage.write(".local/share/mcp-hub/cache/registry.json", marketplace)
    config = stage.write("config.json", {"mcpServers": {"s0": stage.server_entry()}})
    return [*PROGRAMS["mcp-hub"], "--port", str(stage.port), "--config", config]


def _supergateway(stage: Stage) -> list[str]:
    server = "exec " + shlex.join(stage.server_command)
    return [*PROGRAMS["supergateway"], "--logLevel", "none", "--stdio", server, "--port", str(stage.port)]


def _supergateway_streamable(stage: Stage) -> list[str]:
    if stage.setup.front == "stdio":
        return [*PROGRAMS["supergateway"], "--logLevel", "none", "--streamableHttp", stage.server_url()]
    # Without --stateful it starts the server anew for every request.
    return [*_supergateway(stage), "--outputTransport", "streamableHttp", "--stateful"]


def _mcp_proxy(stage: Stage) -> list[str]:
    command = [*PROGRAMS["mcp-proxy"], "--log-level", "ERROR"]
    if stage.setup.front == "stdio":
        return [*command, "--transport", "streamablehttp", stage.server_url()]
    return [*command, "--host", "127.0.0.1", "--port", str(stage.port), "--", *stage.server_command]


def _fastmcp(stage: Stage) -> list[str]:
    python = str(PEERS / "fastmcp/bin/python")
    if stage.setup.front == "python":
        return _embedded(stage, python, "fastmcp")
    settings = _settings(stage)
    if stage.setup.auth == "sign-in":
        stage.accounts = AccountStage(stage)
        settings["provider"] = stage.accounts.provider.settings
    if stage.setup.cache == "redis":
        settings["redis"] = stage.redis_url()
    if stage.setup.auth == "keys":
        settings["key"] = stage.credential = secrets.token_urlsafe()
    if stage.setup.auth == "jwt":
        settings["jwt"] = stage.identity_provider()
    return [python, "-P", str(_HERE / "fastmcp_proxy.py"), json.dumps(settings)]


def _is_plain(setup: Setup) -> bool:
    return setup == setup.plain() and setup.front != "python"


def _is_legacy(setup: Setup) -> bool:
    return _is_plain(setup) and setup.client_era == setup.server_era == "legacy"


def _changes_transport(setup: Setup) -> bool:
    return (setup.front == "stdio") != (setup.back == "stdio")


def _fronts_stdio(setup: Setup) -> bool:
    return _is_legacy(setup) and (setup.front, setup.back) == ("http", "stdio")


def _mcp_hub_has(setup: Setup) -> bool:
    return _is_legacy(setup) and setup.front == "http"


def _supergateway_has(setup: Setup) -> bool:
    eras = ("legacy", "modern") if setup.front == "http" else ("legacy",)
    return _is_plain(setup) and _changes_transport(setup) and setup.client_era == setup.server_era in eras


def _fastmcp_has(setup: Setup) -> bool:
    lacks = setup.sandbox or setup.singleton or setup.front_only or setup.auth == "account"
    return not lacks and setup.guards in ((), ("rate",))


def _can_be_off(setup: Setup) -> bool:
    return setup != setup.plain() and not (
        setup.search or setup.openapi or setup.function or setup.front_only
    )


OURS = Contender("Trunkline", _trunkline)
DIRECT = Contender("direct", _direct, lambda s: _is_plain(s) and not s.tls, _without_a_gateway, warm_up=0.1)
PLAIN = Contender("Trunkline, feature off", _trunkline, _can_be_off, Setup.plain)
ASGI = Contender("empty ASGI server", _asgi, lambda s: s.front_only)
PEER_GATEWAYS = [
    Contender("mcp-hub", _mcp_hub, _mcp_hub_has, sse_path="/mcp", warm_up=_NODE_WARM_UP),
    Contender("supergateway", _supergateway_streamable, _supergateway_has, warm_up=_NODE_WARM_UP),
    # Much faster than its Streamable HTTP front: a bare pipe that sends every reply to every client.
    Contender("supergateway SSE", _supergateway, _fronts_stdio, sse_path="/sse", warm_up=_NODE_WARM_UP),
    Contender("mcp-proxy", _mcp_proxy, lambda s: _is_legacy(s) and _changes_transport(s) and not s.progress),
    # It relays progress only on this front, which is otherwise no faster.
    Contender("mcp-proxy SSE", _mcp_proxy, lambda s: _fronts_stdio(s) and s.progress, sse_path="/sse"),
    Contender("FastMCP", _fastmcp, _fastmcp_has),
]
