"""Snapshots: a server's listing on disk, so that it can be listed before it has started."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from trunkline.config.places import state_dir
from trunkline.core.listing import Listing
from trunkline.observe.log import logger
from trunkline.protocol.wire import decode, encode
from trunkline.util.files import write_atomically

# Every edit of a config, and every new value of a caller's header, leaves a snapshot behind.
_MOST_SNAPSHOTS = 2000


class Snapshot(msgspec.Struct):
    format: Literal[1] = 1
    # None while the server has been started but has never answered.
    listing: Listing | None = None
    # It did not survive a `server/discover`.
    initialize_first: bool = False


_snapshot = msgspec.json.Decoder(Snapshot)


def _path(key: str) -> Path:
    return state_dir() / "snapshots" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def load_snapshot(key: str) -> Snapshot | None:
    """A snapshot is only a copy, so a damaged one counts as none."""
    with suppress(OSError, ValueError, msgspec.DecodeError, RecursionError):
        return decode(_snapshot, _path(key).read_bytes())
    return None


def save_snapshot(key: str, snapshot: Snapshot) -> None:
    try:
        write_atomically(_path(key), encode(snapshot))
    except OSError as error:
        logger.warning("Cannot save a snapshot: %s. Set TRUNKLINE_HOME to a writable folder.", error)
    # Another gateway may be removing the same files.
    with suppress(OSError):
        if len(files := list(_path(key).parent.iterdir())) > _MOST_SNAPSHOTS:
            for file in sorted(files, key=lambda file: file.stat().st_mtime)[: -_MOST_SNAPSHOTS * 9 // 10]:
                file.unlink()
