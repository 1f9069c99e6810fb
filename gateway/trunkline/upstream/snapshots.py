"""Snapshots: a server's listing on disk, so that it can be listed before it has started."""

import hashlib
import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from trunkline.config.bundled import DEFAULT_SERVERS
from trunkline.config.models import ServerConfig
from trunkline.config.places import lock_for, state_dir
from trunkline.core.listing import Failure, Listing
from trunkline.observe.log import logger
from trunkline.protocol.wire import decode, encode
from trunkline.util import clock
from trunkline.util.files import write_atomically

SHIPPED = Path(__file__).with_name("bundled_lists")
_RENEW_AFTER = 24 * 3600
_CLAIM_LASTS = 600
# Every edit of a config, and every new value of a caller's header, leaves a snapshot behind.
_MOST_SNAPSHOTS = 2000
# Users may arrive by the hundred, so their folder is scanned only once in so many writes.
_SCAN_EVERY = 100
_personal_writes = itertools.count()


class Snapshot(msgspec.Struct):
    """What is kept on disk of one instance between runs."""

    format: Literal[1] = 1
    # None while the server has been started but has never answered.
    listing: Listing | None = None
    # It did not survive a `server/discover`.
    initialize_first: bool = False
    # Why its latest run failed, until one works.
    failure: Failure | None = None


_snapshot = msgspec.json.Decoder(Snapshot)


def _path(key: str, personal: bool) -> Path:
    # Apart, so that many users' snapshots never push out those that serve everyone.
    folder = "personal-snapshots" if personal else "snapshots"
    return state_dir() / folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def load_snapshot(key: str, *, personal: bool = False) -> Snapshot | None:
    """A snapshot is only a copy, so a damaged one counts as none."""
    # The first release kept both kinds in one folder.
    return _read(_path(key, personal)) or (load_snapshot(key) if personal else None)


def _read(path: Path) -> Snapshot | None:
    with suppress(OSError, ValueError, msgspec.DecodeError, RecursionError):
        return decode(_snapshot, path.read_bytes())
    return None


class LatestSnapshot:
    """Names the snapshot that an entry of a config ran with last, whatever its settings were.

    An edit such as a new version gives a server another snapshot, and is when its tools change most.
    """

    def __init__(self, entry: str, on_tools: Callable[[Listing | None, Listing], None]) -> None:
        self._note = state_dir() / "latest-snapshots" / _path(entry, personal=False).stem
        self._on_tools = on_tools

    def tools_listed(self, before: Listing | None, after: Listing) -> None:
        """Pass on a change of tools. A first list is a change from the one under the earlier settings."""
        if "tools" in after.items and not (before and "tools" in before.items):
            with suppress(OSError, ValueError):
                earlier = _read(state_dir() / "snapshots" / self._note.read_text())
                before = (earlier and earlier.listing) or before
        self._on_tools(before, after)

    def set(self, key: str) -> None:
        """It may wait for the disk, so call it in a thread."""
        name = _path(key, personal=False).name.encode()
        with suppress(OSError):
            if self._note.exists() and self._note.read_bytes() == name:
                self._note.touch()
            else:
                write_atomically(self._note, name)
                _remove_oldest(self._note.parent)


def shipped_listing(config: ServerConfig) -> Listing | None:
    """Return the lists that come with a bundled server, unless its entry has arguments of its own."""
    if config.bundled not in DEFAULT_SERVERS or config.args[-1] != config.bundled:
        return None
    return decode(msgspec.json.Decoder(Listing), (SHIPPED / f"{config.bundled}.json").read_bytes())


def claim_renewal(key: str) -> bool:
    """Tell whether a snapshot is old, by its file's time, and it falls to this gateway to renew it."""

    def is_old() -> bool:
        return clock.wall() - path.stat().st_mtime > _RENEW_AFTER

    path = _path(key, personal=False)
    with suppress(OSError):
        if is_old():
            with lock_for("snapshots"):
                if is_old():
                    # Should this gateway end first, another takes over after a while.
                    os.utime(path, (clock.wall() - _RENEW_AFTER + _CLAIM_LASTS,) * 2)
                    return True
    return False


def mark_renewed(key: str, *, personal: bool) -> None:
    with suppress(OSError):
        os.utime(_path(key, personal), (clock.wall(),) * 2)


def save_snapshot(key: str, snapshot: Snapshot, *, personal: bool = False) -> None:
    path = _path(key, personal)
    try:
        write_atomically(path, encode(snapshot))
    except OSError as error:
        logger.warning("Cannot save a snapshot: %s. Set TRUNKLINE_HOME to a writable folder.", error)
    if not personal or next(_personal_writes) % _SCAN_EVERY == 0:
        _remove_oldest(path.parent)


def _remove_oldest(folder: Path) -> None:
    # Another gateway may be removing the same files.
    with suppress(OSError):
        if len(files := list(folder.iterdir())) > _MOST_SNAPSHOTS:
            for file in sorted(files, key=lambda file: file.stat().st_mtime)[: -_MOST_SNAPSHOTS * 9 // 10]:
                file.unlink()
