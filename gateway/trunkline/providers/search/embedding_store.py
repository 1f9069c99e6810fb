"""Keeps tools' vectors between starts, for all gateways of one user of the machine."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from trunkline.config.places import state_dir
from trunkline.observe.log import logger
from trunkline.util.files import make_private

# About 2 kB each. The oldest go first.
_MOST_VECTORS = 50_000


class EmbeddingStore:
    """A cache in SQLite. Where it cannot be used, vectors are made anew."""

    def __init__(self) -> None:
        self._path = state_dir() / "search" / "embeddings.sqlite"
        self._has_failed = False

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        try:
            with self._transaction() as database:
                marks = ",".join("?" * len(keys))
                return dict(database.execute(f"SELECT key, vector FROM vectors WHERE key IN ({marks})", keys))
        except (OSError, sqlite3.Error) as error:
            self._report(error)
            return {}

    def write(self, vectors: Mapping[bytes, bytes]) -> None:
        if not vectors:
            return
        try:
            with self._transaction() as database:
                database.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", vectors.items())
                database.execute(
                    "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MOST_VECTORS]
                )
        except (OSError, sqlite3.Error) as error:
            self._report(error)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        make_private(self._path.parent)
        with closing(sqlite3.connect(self._path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            yield database

    def _report(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            logger.warning(
                "searchModel: cannot keep embeddings in %s (%s), so each start makes them anew."
                " Delete that file, or make its folder writable.",
                self._path,
                error,
            )
