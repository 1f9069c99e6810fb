import json

import pytest

from tests.support.gateway import trunkline


@pytest.fixture
def run(gateways):
    """Run a command on a config of these servers and settings, and expect an exit status."""

    def run(*words, servers, status=0, env=None, **settings):
        ended = trunkline("--config", gateways.write({"mcpServers": servers, **settings}), *words, env=env)
        assert ended.returncode == status, ended.stdout + ended.stderr
        assert "Traceback" not in ended.stderr
        return ended

    return run


@pytest.fixture
def catalog(tmp_path):
    """Save more tools for a scripted server, and return the value of its `catalog` option."""

    def catalog(*tools):
        path = tmp_path / "catalog.json"
        path.write_text(json.dumps({"tools": [{"inputSchema": {"type": "object"}, **t} for t in tools]}))
        return str(path)

    return catalog
