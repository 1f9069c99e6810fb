"""These tests need Windows Python. On Linux: tests/tools/wine -m pytest tests/windows"""

import sys

import pytest

if sys.platform != "win32":
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def application_data(home, monkeypatch):
    monkeypatch.setenv("APPDATA", str(home / "AppData" / "Roaming"))
    monkeypatch.setenv("LOCALAPPDATA", str(home / "AppData" / "Local"))


@pytest.fixture(params=["stdio", "http"])
def serve(request, gateways):
    """Starts a gateway on each front in turn."""
    return getattr(gateways, request.param)
