"""The published servers whose tools are searched, and their installation."""

import os
import subprocess
import sys
from pathlib import Path

TOOLS = Path(__file__).parents[2] / ".tools"
FOLDER = TOOLS / "search"
_PROGRAMS = [TOOLS / "node/bin", FOLDER / "node_modules/.bin", FOLDER / "sdk1/bin", FOLDER / "sdk2/bin"]
PATH = os.pathsep.join([*map(str, _PROGRAMS), os.environ["PATH"]])

_NPM = """
    @hubspot/mcp-server@0.4.0
    @modelcontextprotocol/server-filesystem@2026.8.31
    @modelcontextprotocol/server-github@2025.4.8
    @modelcontextprotocol/server-gitlab@2025.4.25
    @modelcontextprotocol/server-google-maps@0.6.2
    @modelcontextprotocol/server-memory@2026.8.31
    @modelcontextprotocol/server-slack@2025.4.25
    @notionhq/notion-mcp-server@2.5.2
    @playwright/mcp@0.0.88
    airtable-mcp-server@1.14.0
    firecrawl-mcp@3.26.0
    mcp-server-kubernetes@4.1.7
"""
# A venv for each major version of the SDK.
_PYPI = {
    "sdk1": "mcp==1.30.0 fastmcp==3.4.18 mcp-atlassian==0.23.1 redis-mcp-server==0.5.0",
    "sdk2": "mcp==2.4.1 fastmcp==4.2.12 excel-mcp-server==2.2.2 mcp-server-git==2026.10.19 "
    "mcp-server-time==2026.10.19 office-word-mcp-server==1.1.11",
}

# The servers insist on credentials, and list their tools without using them.
_DUMMY = "dummy"
_ATLASSIAN = {
    f"{product}_{name}": value
    for product in ("JIRA", "CONFLUENCE")
    for name, value in {"URL": "http://127.0.0.1", "PERSONAL_TOKEN": _DUMMY}.items()
}
SERVERS = {
    "airtable": {"command": "airtable-mcp-server", "env": {"AIRTABLE_API_KEY": _DUMMY}},
    "atlassian": {"command": "mcp-atlassian", "env": _ATLASSIAN | {"TOOLSETS": "all"}},
    "excel": {"command": "excel-mcp-server", "args": ["stdio"]},
    "filesystem": {"command": "mcp-server-filesystem", "args": ["."]},
    "firecrawl": {"command": "firecrawl-mcp", "env": {"FIRECRAWL_API_KEY": _DUMMY}},
    "git": {"command": "mcp-server-git"},
    "github": {"command": "mcp-server-github"},
    "gitlab": {"command": "mcp-server-gitlab", "env": {"GITLAB_PERSONAL_ACCESS_TOKEN": _DUMMY}},
    "hubspot": {"command": "mcp-hubspot", "env": {"PRIVATE_APP_ACCESS_TOKEN": _DUMMY}},
    "kubernetes": {"command": "mcp-server-kubernetes"},
    "maps": {"command": "mcp-server-google-maps", "env": {"GOOGLE_MAPS_API_KEY": _DUMMY}},
    "memory": {"command": "mcp-server-memory"},
    "notion": {"command": "notion-mcp-server", "env": {"NOTION_TOKEN": _DUMMY}},
    "playwright": {"command": "playwright-mcp", "args": ["--caps", "vision,pdf,storage,network,devtools"]},
    "redis": {"command": "redis-mcp-server"},
    "slack": {"command": "mcp-server-slack", "env": {"SLACK_BOT_TOKEN": _DUMMY, "SLACK_TEAM_ID": _DUMMY}},
    "time": {"command": "mcp-server-time"},
    "word": {"command": "word_mcp_server"},
}


def install():
    """Install the servers, unless these very versions are there."""
    stamp, versions = FOLDER / ".installed", repr((_NPM, _PYPI))
    if stamp.exists() and stamp.read_text() == versions:
        return
    FOLDER.mkdir(parents=True, exist_ok=True)
    npm_options = "--no-save --no-package-lock --ignore-scripts --omit=optional --no-audit --loglevel=error"
    commands = [["npm", "install", "--prefix", FOLDER, *npm_options.split(), *_NPM.split()]]
    for venv, packages in _PYPI.items():
        commands.append([sys.executable, "-m", "venv", "--clear", FOLDER / venv])
        commands.append([FOLDER / venv / "bin/pip", "install", "--quiet", *packages.split()])
    for command in commands:
        subprocess.run(command, check=True, stdout=sys.stderr, env=os.environ | {"PATH": PATH})
    stamp.write_text(versions)
