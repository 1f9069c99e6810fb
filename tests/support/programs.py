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
_ports = iter(range(20_000 + os.getpid() % 40 * 250, 32_768))
_claims, _MOST_CLAIMS = [], 32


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
    """Return a port that nothing listens on, and that nothing takes while the test needs it.

    The system hands out its own ports to any `bind` or `connect`, also between two starts of a test's server.
    These lie below that range. Other test processes pass over one for as long as its UDP twin is bound.
    """
    for port in _ports:
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _MOST_CLAIMS:
            _claims.pop(0).close()
        return port
    raise AssertionError("no port is free")
