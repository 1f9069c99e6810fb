"""docs/migrating.md: its two bridges run, and each setting in its tables loads."""

import json
import re

import pytest

from tests.docs.runner import Guide
from tests.support.programs import ROOT, free_port, need
from trunkline.config.conversion import keys_of
from trunkline.config.load import load_config
from trunkline.config.models import ServerConfig

PAGE = (ROOT / "docs" / "migrating.md").read_text(encoding="utf-8")
LOCAL, _, REMOTE = PAGE.partition("## A remote server")
SETTINGS = [
    (entry, setting)
    for entry, text in (({"command": "sh"}, LOCAL), ({"url": "https://example.com/mcp"}, REMOTE))
    for setting in re.findall(r'`("\w+": [^`]+)`', text)
]


def test_the_migration_guide(tmp_path, gateways):
    need("mcp-server-time")
    port = str(free_port())
    with Guide("migrating.md", tmp_path, replace={"8000": port, "/path/to/": ""}) as guide:
        guide.follow()
        assert "remote__get_current_time" in guide.run("trunkline list --config client.json")
        for path in ("sse", "servers/time/mcp", "servers/time/sse"):
            config = gateways.write({"mcpServers": {"a": {"url": f"http://127.0.0.1:{port}/{path}"}}})
            assert "a__get_current_time" in guide.run(f"trunkline list --config {config}")


@pytest.mark.parametrize(("entry", "setting"), SETTINGS, ids=[setting for _, setting in SETTINGS])
def test_each_setting_loads(gateways, entry, setting):
    members = json.loads(f"{{{setting}}}")
    if members.keys() <= keys_of(ServerConfig):
        config = {"mcpServers": {"a": ({"command": "sh"} if "args" in members else entry) | members}}
    else:
        config = {"mcpServers": {"a": entry}} | members
    assert not load_config(str(gateways.write(config))).notes
