"""The store of one machine: a SQLite file that all of its gateways and commands share."""

import asyncio
import math
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from trunkline.core.store.database import StoreUnavailable
from trunkline.util import clock
from trunkline.util.files import file_lock

T = TypeVar("T")

FORMAT_VERSION = 1
# How long another process may hold the file, and how long a caller waits in all.
_BUSY_SECONDS, _TIMEOUT_SECONDS = 3, 5
_SWEEP_SECONDS = 60
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE entries (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL);
CREATE INDEX by_expiry ON entries (expires);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class SqliteDatabase:
    """Keeps the store's entries in a SQLite file.

    One thread does all the work, so that the event loop never waits for the disk or for a lock.
    """

    def __init__(self, path: Path) -> None:
        self.place = str(path)
        self._path = path
        self._opening = file_lock(f"{path}.lock", timeout=_BUSY_SECONDS)
        self._thread = ThreadPoolExecutor(1, "store")
        self._connection: sqlite3.Connection | None = None
        self._sweep_at = 0.0

    async def get(self, key: str) -> bytes | None:
        return await self._run(lambda: _entry(self._connect(), key)[0] if self._exists() else None)

    async def compare_and_set(
        self, key: str, old: bytes | None, new: bytes | None, seconds: float, flush: bool
    ) -> bool:
        def change(connection: sqlite3.Connection) -> bool:
            if _entry(connection, key)[0] != old:
                return False
            _put(connection, key, new, clock.wall() + (seconds or math.inf))
            return True

        return await self._write(change, synchronous="FULL" if flush else "NORMAL")

    async def count(self, key: str, seconds: float, amount: int) -> tuple[int, float]:
        def change(connection: sqlite3.Connection) -> tuple[int, float]:
            value, expires = _entry(connection, key)
            total, expires = int(value or 0) + amount, expires or clock.wall() + seconds
            _put(connection, key, b"%d" % total, expires)
            return total, max(0.0, expires - clock.wall())

        # A power cut may lose the last counts, which is better than a call waiting for the disk.
        return await self._write(change, synchronous="NORMAL")

    async def keys(self, prefix: str) -> list[str]:
        def read() -> list[str]:
            query = "SELECT key FROM entries WHERE key >= ? AND key < ? AND expires > ?"
            rows = self._connect().execute(query, (prefix, prefix + "\U0010ffff", clock.wall()))
            return [key for (key,) in rows]

        return await self._run(lambda: read() if self._exists() else [])

    async def delete(self, key: str) -> None:
        await self._write(lambda connection: _put(connection, key, None, 0))

    async def require_durability(self) -> None:
        """Every change is on the disk before it is confirmed."""

    async def close(self) -> None:
        with suppress(StoreUnavailable):
            await self._run(self._disconnect)
        self._thread.shutdown(wait=False)

    async def _write(self, change: Callable[[sqlite3.Connection], T], synchronous: str = "FULL") -> T:
        def transaction() -> T:
            with (connection := self._connect()):
                connection.execute(f"PRAGMA synchronous = {synchronous}")
                connection.execute("BEGIN IMMEDIATE")
                if clock.now() >= self._sweep_at:
                    self._sweep_at = clock.now() + _SWEEP_SECONDS
                    connection.execute("DELETE FROM entries WHERE expires <= ?", (clock.wall(),))
                return change(connection)

        return await self._run(transaction)

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            async with clock.timeout(_TIMEOUT_SECONDS):
                return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(f"Cannot use {self._path}: {str(error) or 'no answer in time'}.") from None

    def _exists(self) -> bool:
        return self._connection is not None or self._path.exists()

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite does not wait for another process that is changing the journal mode.
            with self._opening:
                with suppress(FileExistsError):
                    self._path.touch(mode=0o600, exist_ok=False)
                connection = sqlite3.connect(self._path, timeout=_BUSY_SECONDS, isolation_level=None)
                try:
                    self._prepare(connection)
                except BaseException:
                    connection.close()
                    raise
            self._connection = connection
        return self._connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        [version] = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise StoreUnavailable(f"{self._path} has format version {version}. Upgrade Trunkline.")
        connection.execute("PRAGMA journal_mode = WAL")
        if version == 0:
            connection.executescript(_SCHEMA)

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _entry(connection: sqlite3.Connection, key: str) -> tuple[bytes | None, float]:
    query = "SELECT value, expires FROM entries WHERE key = ? AND expires > ?"
    return connection.execute(query, (key, clock.wall())).fetchone() or (None, 0.0)


def _put(connection: sqlite3.Connection, key: str, value: bytes | None, expires: float) -> None:
    if value is None:
        connection.execute("DELETE FROM entries WHERE key = ?", (key,))
    else:
        connection.execute("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", (key, value, expires))
