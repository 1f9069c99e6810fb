"""Trunkline's config for a set-up."""

from pathlib import Path
from typing import Any

from .accounts import AccountStage
from .process import TRUNKLINE, run
from .stage import Stage

_AMPLE = "10000000/minute"
_TOKEN_RULE = {"properties": {"token": {"type": "string", "pattern": "^t"}}, "required": ["token"]}
# One with a literal part, and one without.
_PATTERNS = [r"\bAKIA[0-9A-Z]{16}\b", "[a-f]{32}"]
GUARDS: dict[str, dict[str, Any]] = {
    "redact": {"env": {"API_TOKEN": "b7Qm2xKd9RfT4hLw8ZpC3vNy"}, "redact": _PATTERNS},
    "pin": {"pin": True},
    "confirm": {"confirm": ["echo"]},
    "confirm-others": {"confirm": ["find_*"]},
    "arguments": {"arguments": {"echo": _TOKEN_RULE}},
    "rate": {"rate": _AMPLE},
    "concurrent": {"maxConcurrent": 64},
    # Half of the callers wait for a place.
    "queue": {"maxConcurrent": 16},
}
EVERY_GUARD = ("redact", "pin", "confirm-others", "arguments", "rate", "concurrent")


def _server(stage: Stage) -> dict[str, Any]:
    setup = stage.setup
    server = stage.server_entry()
    server |= {key: True for key in ("lazy", "sandbox", "singleton") if getattr(setup, key)}
    for guard in setup.guards:
        server |= GUARDS[guard]
    if setup.rules:
        server["redact"] = [rf"\bKEY{n}-[0-9A-Z]{{16}}\b" for n in range(setup.rules)]
        server["arguments"] = {f"other{n}_*": _TOKEN_RULE for n in range(1, setup.rules)}
        server["arguments"]["echo"] = _TOKEN_RULE
    if setup.cache:
        server["cache"] = {"echo": 3600}
    if setup.auth:
        server["scope"] = "user"
    if setup.auth == "account":
        server["oauth"] = stage.accounts.oauth
    return server


def _access(stage: Stage) -> dict[str, Any]:
    if stage.accounts:
        return {"auth": {"signIn": stage.accounts.provider.settings}, "roles": {"dev": {"allow": ["*"]}}}
    denied = ["s0__find_*", *(f"s0__other{n}_*" for n in range(1, stage.setup.rules))]
    return {
        "auth": {"keys": "keys.json"} if stage.setup.auth == "keys" else {"jwt": stage.identity_provider()},
        "roles": {"dev": {"allow": ["s0__*"], "deny": denied, "rate": _AMPLE}},
        "audit": "audit.jsonl",
    }


def trunkline_config(stage: Stage) -> str:
    """Write the config, start what it names, and return its path."""
    setup = stage.setup
    if setup.auth in ("sign-in", "account"):
        stage.accounts = AccountStage(stage, connects=setup.auth == "account")
    server = _server(stage)
    config: dict[str, Any] = {"mcpServers": {f"s{n}": server for n in range(setup.servers)}}
    if setup.search or setup.code:
        config["discovery"] = "code" if setup.code else "search"
    if setup.cache == "redis":
        config["redis"] = stage.redis_url()
    if setup.plugin:
        (stage.home / "policy.py").write_bytes(Path(__file__).with_name("policy.py").read_bytes())
        config["plugins"] = ["policy:require_token"]
    if setup.auth:
        config |= _access(stage)
    path = stage.write("config.json", config)
    if setup.auth == "keys":
        add = [*TRUNKLINE, "key", "add", "ada", "--role", "dev", "--config", path]
        stage.credential = run(add, stage.home).strip()
    return path
