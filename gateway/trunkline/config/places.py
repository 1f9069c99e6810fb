"""Where Trunkline keeps its files."""

import os
from pathlib import Path

import platformdirs


def state_dir() -> Path:
    return _home() or platformdirs.user_state_path("trunkline", appauthor=False)


def config_dir() -> Path:
    return _home() or platformdirs.user_config_path("trunkline", appauthor=False)


def client_config(name: str) -> Path:
    """Return the config that `install` writes for a client."""
    return config_dir() / "clients" / f"{name}.json"


def _home() -> Path | None:
    home = os.environ.get("TRUNKLINE_HOME")
    return Path(home).expanduser().absolute() if home else None
