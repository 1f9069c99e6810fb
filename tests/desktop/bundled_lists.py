"""Asks the bundled servers for the lists that ship with the package.

After a change to one of them: python -m tests.desktop.bundled_lists
"""

import asyncio
import os
import tempfile

from trunkline.app.check import await_start
from trunkline.app.terminal import terminal_gateway
from trunkline.config.bundled import DEFAULT_SERVERS, unbundle
from trunkline.config.load import config_from
from trunkline.core.listing import Listing, ServerInfo
from trunkline.protocol.wire import encode
from trunkline.upstream.snapshots import SHIPPED


async def live_lists():
    """Return each file's content. As ordinary entries, the servers have nothing that stands in."""
    entries = {name: unbundle(name, {"bundled": name}) for name in DEFAULT_SERVERS}
    servers = {name: {"command": each["command"], "args": each["args"]} for name, each in entries.items()}
    found = {}
    async with terminal_gateway(config_from({"mcpServers": servers})) as gateway:
        for backend in gateway.catalog.mcp_servers:
            assert await await_start(backend.pool.shared) is None
            said, items = backend.pool.shared.listing.server_info, backend.pool.shared.listing.items
            # Without the version, which changes at each release.
            listing = Listing(
                ServerInfo(said.revision, said.capabilities, said.instructions), dict(sorted(items.items()))
            )
            found[backend.name] = encode(listing) + b"\n"
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TRUNKLINE_HOME"]:
        for name, content in asyncio.run(live_lists()).items():
            (SHIPPED / f"{name}.json").write_bytes(content)
