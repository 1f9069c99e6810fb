"""`install CLIENT --config NAME`, `--url`, and options that cannot be followed."""

import json

import pytest

from tests.install.stand_in import save, servers_in
from tests.support.gateway import trunkline
from tests.support.programs import free_port
from tests.support.scripted import entry

pytestmark = pytest.mark.anyio

X, Y = {"command": "x"}, {"command": "y"}


def test_a_teams_gateway_and_its_key_are_tried_first(gateways):
    servers = {"a": entry(scope="user")}
    config = gateways.write(
        {"auth": {"keys": "k.json"}, "roles": {"dev": {"allow": ["*"]}}, "mcpServers": servers}
    )
    key = trunkline("key", "add", "ann", "--role", "dev", "--config", config).stdout.strip()
    url, path = gateways.http(config).url, save("cursor", {})
    for address, given, problem in (
        (f"http://127.0.0.1:{free_port()}", key, "cannot be reached"),
        (url, "tlk_wrong", "refuses the key"),
        (url, "", "asks for a key"),
        (url.replace("/mcp", "/nothing"), key, "does not answer as an MCP server"),
    ):
        done = trunkline("install", "cursor", "--yes", "--url", address, env={"TRUNKLINE_KEY": given})
        assert done.returncode and problem in done.stderr and not servers_in("cursor", path)
    done = trunkline("install", "cursor", "--yes", "--url", url, env={"TRUNKLINE_KEY": key})
    assert "Done" in done.stdout and json.dumps(url) in path.read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--url", "http://127.0.0.1:1"], "--url: needs a client"),
        (["--config", "cursor"], "--config: needs a client"),
    ],
)
def test_no_option_is_ignored(words, message):
    done = trunkline("install", *words)
    assert done.returncode == 2 and message in done.stderr
