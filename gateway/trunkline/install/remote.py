"""The entry for a team's gateway."""

import itertools
from pathlib import Path

import httpx

from trunkline.config.documents import Document
from trunkline.config.errors import ConfigError
from trunkline.config.gateway_url import gateway_endpoint, gateway_key
from trunkline.config.variables import escape
from trunkline.install.editing import Draft
from trunkline.install.entry import gateway_entry
from trunkline.install.plans import Plan
from trunkline.install.sharing import BRIDGED
from trunkline.util.network import system_certificates
from trunkline.version import __version__

_PATIENCE = 15


def remote_entry(plan: Plan, url: str, config: Draft, config_path: Path) -> Document:
    """Return the entry that reaches `url`. If that takes a bridge, its one server is put into `config`."""
    client = plan.target.client
    server: Document = {"url": escape(gateway_endpoint(url))}
    key = gateway_key()
    reads_key_from_variable = client.name == "codex" or not client.expands_nothing
    if client.url_key and (not key or reads_key_from_variable):
        if key:
            server["headers"] = {"Authorization": "Bearer ${TRUNKLINE_KEY}"}
            plan.warnings.append(
                f"The key is not written down. Set TRUNKLINE_KEY where {client.title} starts."
            )
        config.remove(("mcpServers", BRIDGED))
        return server
    # The client's own file is not private, so the key goes into the bridge's.
    if key:
        server["headers"] = {"Authorization": f"Bearer {escape(key)}"}
    config.put(("mcpServers", BRIDGED), server | {"prefix": ""})
    # The team's gateway has already fitted the names.
    config.put(("maxNameLength",), 128)
    return gateway_entry(client, config_path, ())


def try_gateway(url: str) -> str | None:
    """Greet a team's gateway with the key. Return a note for the person, or raise `ConfigError`."""
    url, key = gateway_endpoint(url), gateway_key()
    headers = {"Accept": "application/json, text/event-stream"}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    params = {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "trunkline", "version": __version__},
    }
    greeting = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    try:
        with httpx.Client(headers=headers, timeout=_PATIENCE, verify=system_certificates()) as client:
            with client.stream("POST", url, json=greeting) as response:
                lines = itertools.islice(response.iter_lines(), 50) if response.is_success else ()
                greeted = any('"protocolVersion"' in line for line in lines)
            if session := response.headers.get("mcp-session-id"):
                client.delete(url, headers={"Mcp-Session-Id": session})
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        cause = str(error) or type(error).__name__
        raise ConfigError(
            f"{url}: cannot be reached ({cause}), and nothing was changed. Check the address."
        ) from None
    status = response.status_code
    if greeted:
        return None
    if status == 401 and not key and "resource_metadata" in response.headers.get("www-authenticate", ""):
        return "The gateway will have you sign in. If you were given a key, set TRUNKLINE_KEY instead."
    if status in (401, 403):
        problem, remedy = (
            ("refuses the key in TRUNKLINE_KEY", "Check the key")
            if key
            else ("asks for a key", "Set TRUNKLINE_KEY")
        )
    else:
        problem, remedy = f"does not answer as an MCP server (HTTP {status})", "Check the address"
    raise ConfigError(f"{url}: {problem}, and nothing was changed. {remedy}, and run this again.")
