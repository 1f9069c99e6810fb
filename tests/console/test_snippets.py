import json
import tomllib

import pytest

from trunkline.config.clients.formats import CLIENTS
from trunkline.config.load import load_config
from trunkline.front.console.snippets import snippets


@pytest.mark.parametrize("client", [one for one in CLIENTS.values() if one.url_key], ids=lambda one: one.name)
def test_a_snippet_reads_back_as_its_clients_file(tmp_path, client):
    url = "https://mcp.example.com/mcp"
    [text] = [one["entry"] for one in snippets(url, needs_key=True) if one["client"] == client.title]
    path = tmp_path / (client.project_files or client.endings)[0]
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    (tomllib if path.suffix == ".toml" else json).loads(text)

    server = load_config(str(path)).servers["trunkline"]
    assert (server.transport, server.url) == ("http", url)
    assert server.headers == {"Authorization": "Bearer YOUR_KEY"}
