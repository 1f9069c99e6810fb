"""Where Trunkline and the clients keep their files."""

import glob
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from trunkline.config.clients.formats import ClientFormat
from trunkline.util.files import file_lock, make_private

if TYPE_CHECKING:
    from filelock import BaseFileLock


def state_dir() -> Path:
    return _home() or platformdirs.user_state_path("trunkline", appauthor=False)


def config_dir() -> Path:
    return _home() or platformdirs.user_config_path("trunkline", appauthor=False)


def default_config() -> Path:
    return config_dir() / "config.json"


def lock_for(job: str) -> "BaseFileLock":
    """Return the lock by which this user's processes take turns at a short job."""
    make_private(folder := state_dir() / "locks")
    return file_lock(folder / job, timeout=60, thread_local=False)


def client_config(name: str) -> Path:
    """Return the config that `install` writes for a client."""
    return config_dir() / "clients" / f"{name}.json"


def user_files(client: ClientFormat) -> list[Path]:
    """Return the files of a client's user-level settings that exist, or else the likeliest one."""
    home = Path.home()
    config = os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME") or home / ".config"
    folders = {
        "HOME": home,
        "CONFIG": config,
        "APP": home / "Library" / "Application Support" if sys.platform == "darwin" else config,
        "LOCAL": os.environ.get("LOCALAPPDATA") or home / "AppData" / "Local",
        "CLAUDE": os.environ.get("CLAUDE_CONFIG_DIR") or home,
        "GEMINI": os.environ.get("GEMINI_CLI_HOME") or home,
        "XDG": os.environ.get("XDG_CONFIG_HOME") or home / ".config",
        "CODEX": os.environ.get("CODEX_HOME") or home / ".codex",
    }
    escaped = {name: glob.escape(os.path.abspath(folder)) for name, folder in folders.items()}
    found = [Path(file) for place in client.user_files for file in sorted(glob.glob(place.format(**escaped)))]
    return found or [Path(place.format(**folders)) for place in client.user_files[:1]]


def _home() -> Path | None:
    home = os.environ.get("TRUNKLINE_HOME")
    return Path(home).expanduser().absolute() if home else None
