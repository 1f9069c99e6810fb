"""The entry for a team's gateway."""

import os
from pathlib import Path

from trunkline.config.documents import Document
from trunkline.config.gateway_url import gateway_endpoint
from trunkline.config.variables import escape
from trunkline.install.editing import Draft
from trunkline.install.entry import gateway_entry
from trunkline.install.plans import Plan


def remote_entry(plan: Plan, url: str, config: Draft, config_path: Path) -> Document:
    """Return the entry that reaches `url`. If that takes a bridge, its one server is put into `config`."""
    client = plan.target.client
    server: Document = {"url": escape(gateway_endpoint(url))}
    key = os.environ.get("TRUNKLINE_KEY", "").strip()
    if not key:
        plan.warnings.append("If the gateway asks for a key, set TRUNKLINE_KEY and run this again.")
    if client.url_key and (not key or client.forward_key or not client.expands_nothing):
        if key:
            server["headers"] = {"Authorization": "Bearer ${TRUNKLINE_KEY}"}
            plan.warnings.append(
                f"The key is not written down. Set TRUNKLINE_KEY where {client.title} starts."
            )
        return server
    # The client's own file is not private, so the key goes into the bridge's.
    if key:
        server["headers"] = {"Authorization": f"Bearer {escape(key)}"}
    config.put(("mcpServers", "team"), server | {"prefix": ""})
    # The team's gateway has already fitted the names.
    config.put(("maxNameLength",), 128)
    return gateway_entry(client, config_path, ())
