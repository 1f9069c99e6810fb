"""The lasting home and temp folder of each confined instance."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path
from urllib.parse import quote

from trunkline.config.places import state_dir
from trunkline.core.caller import Caller
from trunkline.upstream.sandbox.protected import HOMES

# Without these, programs keep their files and package caches under HOME.
_ELSEWHERE = ("XDG_", "NPM_CONFIG_CACHE", "UV_CACHE_DIR", "UV_TOOL_DIR", "PIP_CACHE_DIR")
# Programs that are installed in the account's real home, and would look for themselves in the new one.
_INSTALLED = {
    "PYTHONUSERBASE": ".local",
    "ASDF_DATA_DIR": ".asdf",
    "VOLTA_HOME": ".volta",
    "RUSTUP_HOME": ".rustup",
    "PLAYWRIGHT_BROWSERS_PATH": ".cache/ms-playwright",
}


def instance_folders(server: str, owner: Caller) -> tuple[Path, Path]:
    """Return the home and the temp folder."""
    if owner.user:
        name = _file_name(owner.user)
    else:
        # Without `auth`, other values of a header are other people's.
        name = "@" + (_digest(repr(sorted(owner.headers.items()))) if owner.headers else "shared")
    folder = state_dir() / HOMES / _file_name(server) / name
    return folder / "home", folder / "tmp"


def environment(env: dict[str, str], own: Collection[str], home: Path, temp: Path) -> dict[str, str]:
    """Return a child's environment, pointed at its folders. The variables that are its `own` stay."""
    installed = {name: os.path.expanduser(f"~/{place}") for name, place in _INSTALLED.items()}
    return (
        {name: place for name, place in installed.items() if os.path.isdir(place)}
        | {name: value for name, value in env.items() if not name.upper().startswith(_ELSEWHERE)}
        | {"HOME": str(home), **dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(temp))}
        | {name: env[name] for name in own}
    )


def _file_name(name: str) -> str:
    # No two names meet, even where the file system ignores case.
    plain = quote(name, safe="", errors="surrogatepass")
    if plain == name.lower() and len(plain) <= 64 and not plain.startswith("."):
        return plain
    return f"{plain[:40].lstrip('.')}+{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]
