import json

import pytest

from trunkline.config.load import load_config


@pytest.fixture
def read(tmp_path):
    """Save a config, given as data, text or bytes, and load it."""

    def read(content, name="config.json"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(str(path))

    return read


@pytest.fixture
def server(read):
    """Load one server's entry, in a config with `auth` if its settings need it."""

    def server(**entry):
        auth = {"auth": {"keys": "keys.json"}} if "${user}" in json.dumps(entry) else {}
        return read({"mcpServers": {"s": entry}, **auth}).servers["s"]

    return server
