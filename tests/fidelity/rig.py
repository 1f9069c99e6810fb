"""The pairings of client, front and server that the fidelity tests run over."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager

from tests.support.gateway import DEADLINE, Gateways, trunkline
from tests.support.programs import tools_path
from tests.support.scripted import LEGACY, MODERN, entry, listening

ERAS = {"legacy": LEGACY, "modern": MODERN}
FRONTS = ("stdio", "http")
CLIENTS = [f"{era}-{front}" for era in ERAS for front in FRONTS]
# The older SSE transport has no modern form.
SERVERS = [*(f"{era}-{transport}" for era in ERAS for transport in ("stdio", "http", "json")), "legacy-sse"]


class SharedGateways(Gateways):
    def stdio(self, config, *arguments, env=None):
        home = self.folder / f"home-{next(self._numbers)}"
        home.mkdir()
        return super().stdio(
            config, *arguments, env={"HOME": str(home), "TRUNKLINE_HOME": str(home), **(env or {})}
        )


def start(gateways, client, servers, **config):
    """Return a gateway with the front that one of CLIENTS uses, and that client's revision."""
    era, front = client.split("-")
    return getattr(gateways, front)({"mcpServers": servers, **config}), ERAS[era]


@contextmanager
def reachable(transport, revision, **options):
    """A config entry for a scripted server on any transport."""
    if transport == "stdio":
        yield entry(revision, **options)
    else:
        with listening(transport, revision, **options) as url:
            yield {"url": url}


@contextmanager
def every_server(**options):
    """Config entries for all of SERVERS, each labelled with its name."""
    with ExitStack() as stack:
        entries = {}
        for name in SERVERS:
            era, transport = name.split("-")
            server = stack.enter_context(reachable(transport, ERAS[era], label=name, **options))
            entries[name] = {**server, "roots": True}
        yield entries


def with_users(gateways, servers, **role):
    """Return an HTTP gateway with two users of one role, and each user's headers."""
    roles = {"all": {"allow": ["*"], **role}}
    config = gateways.write({"mcpServers": servers, "auth": {"keys": "keys.json"}, "roles": roles})
    keys = [
        trunkline("key", "add", user, "--role", "all", "--config", config).stdout for user in ("ada", "bob")
    ]
    return gateways.http(config), *({"Authorization": f"Bearer {key.strip()}"} for key in keys)


def catalog(folder, name="catalog", **lists):
    """Save more things for a scripted server to list, and return the value of its `catalog` option."""
    path = folder / f"{name}.json"
    path.write_text(json.dumps(lists))
    return str(path)


def run_node(*command):
    """Run a program that needs Node, and return the JSON that it prints."""
    env = {**os.environ, "PATH": tools_path()}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def tool_named(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def payload(result):
    """A result without what the modern era adds to every result."""
    kept = {
        key: value
        for key, value in result.items()
        if key not in ("resultType", "ttlMs", "cacheScope", "_meta")
    }
    meta = {
        key: value
        for key, value in result.get("_meta", {}).items()
        if key != "io.modelcontextprotocol/serverInfo"
    }
    return kept | ({"_meta": meta} if meta else {})


class Route:
    """One client's way to one server, under the names that the gateway gives it."""

    def __init__(self, client, server):
        self.client, self.server = client, server
        self.modern_server = server.startswith("modern")

    def name(self, original):
        return f"{self.server}__{original}"

    def uri(self, original):
        return f"{self.server}+{original}"

    def call(self, tool, arguments=None, **options):
        return self.client.call(self.name(tool), arguments, **options)

    def report(self, tool, /, **arguments):
        return self.client.report(self.name(tool), **arguments)
