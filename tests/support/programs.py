"""Programs that some tests need and a fresh machine may lack."""

import os
import shutil
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# `tests/tools/install` puts the published servers and clients here.
TOOLS = ROOT / ".tools"
_TOOL_FOLDERS = [
    TOOLS / folder
    for folder in ("node/bin", "node_modules/.bin", "servers/bin", "linters/bin", "clients/node_modules/.bin")
]


def tools_path():
    """PATH, with the installed test tools first."""
    return os.pathsep.join([*map(str, _TOOL_FOLDERS), os.environ["PATH"]])


def need(program):
    """Return a program's path. Without it the test is skipped, or fails in CI."""
    __tracebackhide__ = True  # So that the summary names the test, and not this line.
    return shutil.which(program, path=tools_path()) or missing(program)


def missing(what):
    __tracebackhide__ = True
    reason = f"{what} is not installed; see docs/development.md"
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
