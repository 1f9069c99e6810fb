"""The audit trail: one JSON line for each call, written by a thread so that no call waits for a disk."""

import logging
import os
import re
import threading
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from io import FileIO
from typing import Any

from trunkline.config.errors import ConfigError
from trunkline.config.models import AuditConfig
from trunkline.protocol import wire

log = logging.getLogger("trunkline")

FORMAT_VERSION = 1
FLUSH_SECONDS = 0.25
# What may wait for a stalled disk: about 400,000 lines. Later ones are counted and dropped.
MAX_WAITING_BYTES = 64 << 20
# A refused name is whatever the caller sent, and must not be able to fill the disk.
MAX_NAME_LENGTH = 2048
CLOSE_SECONDS = 5

_URI_CREDENTIALS = re.compile(r"(?<=://)[^/?#]*@")
# API keys, even cut short, and JWTs, which a URI or a payload may quote. Each pattern starts with fixed
# text, which is quick to look for. A JWT is tried only at the start of a word, so the search is linear.
_CREDENTIALS = (
    re.compile(r"tlk_[0-9a-f]{16,}"),
    re.compile(
        r"eyJ(?:(?<![\w-]eyJ)|(?<=\\[nrt]eyJ)|(?<=%[0-9A-F]{2}eyJ))[\w-]++\.[\w-]++\.[\w-]*", re.ASCII
    ),
)


class Audit:
    def __init__(self, config: AuditConfig) -> None:
        self._config = config
        try:
            self._file = self._open()
        except OSError as error:
            raise ConfigError(
                f"Cannot open the audit file {config.path}: {error.strerror}. "
                'Create its folder, or point "audit" at a place that Trunkline may write to.'
            ) from None
        self._lines: deque[bytes] = deque()
        # The lines being written, and how many of their bytes are in the file.
        self._batch, self._sent = b"", 0
        # Each total has one writer, the event loop or the thread, so none needs a lock.
        self._queued_bytes = self._written_bytes = 0
        self._dropped = self._reported = 0
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._run, name="audit", daemon=True)
        self._writer.start()

    def record(
        self,
        user: str,
        method: str,
        name: str,
        server: str | None,
        outcome: str,
        seconds: float,
        cache_hit: bool,
        arguments: Any = None,
        result: Any = None,
    ) -> None:
        if self._queued_bytes - self._written_bytes > MAX_WAITING_BYTES:
            self._dropped += 1
            return
        if "@" in name:
            name = _URI_CREDENTIALS.sub("***@", name, count=1)
        entry = {
            "v": FORMAT_VERSION,
            "time": datetime.now(UTC),
            "user": user,
            "method": method,
            "name": name[:MAX_NAME_LENGTH],
            "server": server,
            "outcome": outcome,
            "ms": int(seconds * 1e6) / 1000,
            "cacheHit": cache_hit,
        }
        if self._config.arguments:
            entry["arguments"] = arguments
        if self._config.results:
            entry["result"] = result
        # A payload keeps its sender's line breaks, which are only white space to JSON.
        line = wire.encode(entry).replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"
        self._queued_bytes += len(line)
        self._lines.append(line)

    def close(self) -> None:
        """Write what is waiting, unless the disk takes longer than `CLOSE_SECONDS`."""
        self._closing.set()
        self._writer.join(CLOSE_SECONDS)

    def _open(self) -> FileIO:
        return FileIO(self._config.path, "a", opener=lambda path, flags: os.open(path, flags, 0o600))

    def _run(self) -> None:
        failing = closing = False
        while not closing:
            closing = self._closing.wait(FLUSH_SECONDS)
            try:
                self._flush()
                failing = False
            except OSError as error:
                if not failing:
                    log.error("Cannot write the audit file %s: %s", self._config.path, error.strerror)
                failing = True
        self._file.close()

    def _flush(self) -> None:
        if not (self._batch or self._lines) and self._dropped == self._reported:
            return
        # Before any write, since a full disk gets a deleted file's room back only once that is closed.
        if self._follow_rotation() or not os.fstat(self._file.fileno()).st_size:
            # A line that a failed write has torn starts over, now that its beginning is gone.
            self._sent = self._batch.rfind(b"\n", 0, self._sent) + 1
        self._write()
        batch = b"".join([self._lines.popleft() for _ in range(len(self._lines))])
        taken = len(batch)
        if dropped := self._dropped - self._reported:
            self._reported += dropped
            log.error("The audit file could not keep up: %d lines were dropped", dropped)
            batch += wire.encode({"v": FORMAT_VERSION, "time": datetime.now(UTC), "dropped": dropped}) + b"\n"
        # A payload's bytes were never checked, and one bad byte would stop a reader of the whole file.
        text = batch.decode(errors="replace")
        for credential in _CREDENTIALS:
            # The first letters stay: they tell the kind, and the `t` may belong to a JSON escape.
            text = credential.sub(lambda found: f"{found[0][:3]}***", text)
        self._batch = text.encode()
        self._written_bytes += taken
        self._write()

    def _write(self) -> None:
        while self._sent < len(self._batch):
            self._sent += self._file.write(memoryview(self._batch)[self._sent :])
        self._batch, self._sent = b"", 0

    def _follow_rotation(self) -> bool:
        """Open the file again if its name now stands for another, and return whether it did."""
        with suppress(FileNotFoundError):
            if os.path.samestat(os.stat(self._config.path), os.fstat(self._file.fileno())):
                return False
        rotated, self._file = self._file, self._open()
        rotated.close()
        return True
