"""The audit trail: one JSON line for each call, written by a thread so that no call waits for a disk."""

import logging
import re
import threading
from collections import deque
from datetime import UTC, datetime
from typing import Any

from msgspec import UNSET, Struct

from trunkline.config.errors import ConfigError
from trunkline.config.models import AuditConfig
from trunkline.observe.audit_file import AuditFile, LossMarker
from trunkline.observe.masking import mask_credentials
from trunkline.observe.recent import CallDetails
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
_NO_DETAILS = CallDetails()


class _Line(Struct, gc=False, rename="camel", omit_defaults=True):
    """One line of the trail, without the optional members that are unknown."""

    v: int
    time: datetime
    user: str
    method: str
    name: str
    server: str | None
    outcome: str
    ms: float
    cache_hit: bool
    cause: str | None = None
    call_id: str | None = None
    credential: str | None = None
    client: str | None = None
    address: str | None = None
    arguments: Any = UNSET
    result: Any = UNSET


class Audit:
    """Takes each call's line on the event loop, and has a thread write it."""

    def __init__(self, config: AuditConfig) -> None:
        self.config = config
        try:
            self._file = AuditFile(config.path)
        except OSError as error:
            raise ConfigError(
                f"Cannot open the audit file {config.path}: {error.strerror}. "
                'Create its folder, or point "audit" at a place that Trunkline may write to.'
            ) from None
        self._lines: deque[bytes] = deque()
        # Lines that are masked and ready, and that the file has not taken yet.
        self._batch = bytearray()
        # Each total has one writer, the event loop or the thread, so none needs a lock.
        self._queued_bytes = self._taken_bytes = 0
        self._dropped = self._reported = 0
        self._marker = LossMarker(config.path)
        # Lines that earlier gateways lost, and the count that the marker holds.
        self._inherited = self._marked = 0
        self._failure: str | None = None
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._run, name="audit", daemon=True)
        self._writer.start()

    @property
    def waiting(self) -> int:
        """The bytes of the lines that are not written yet."""
        return self._queued_bytes - self._taken_bytes + len(self._batch)

    @property
    def problem(self) -> str | None:
        """Why lines are not reaching the file, if they are not."""
        if self._failure is None and self._queued_bytes - self._taken_bytes > MAX_WAITING_BYTES:
            return "The audit file does not keep up, and lines are being dropped."
        return self._failure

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
        details: CallDetails = _NO_DETAILS,
    ) -> None:
        if self._queued_bytes - self._taken_bytes > MAX_WAITING_BYTES:
            self._dropped += 1
            return
        if "@" in name:
            name = _URI_CREDENTIALS.sub("***@", name, count=1)
        if len(name) > MAX_NAME_LENGTH:
            name = wire.readable(name, MAX_NAME_LENGTH)
        entry = _Line(
            FORMAT_VERSION,
            datetime.now(UTC),
            user,
            method,
            name,
            server,
            outcome,
            int(seconds * 1e6) / 1000,
            cache_hit,
            details.cause,
            details.id,
            details.credential,
            details.client,
            details.address,
        )
        if self.config.arguments:
            entry.arguments = arguments
        if self.config.results:
            entry.result = result
        # A payload keeps its sender's line breaks, which are only white space to JSON.
        line = wire.encode(entry).replace(b"\n", b" ").replace(b"\r", b" ") + b"\n"
        self._queued_bytes += len(line)
        self._lines.append(line)

    def close(self) -> None:
        """Write what is waiting, unless the disk takes longer than `CLOSE_SECONDS`."""
        self._closing.set()
        self._writer.join(CLOSE_SECONDS)
        if self._writer.is_alive() and (lost := self._unwritten()):
            log.error("The audit file %s takes no lines: %d are lost", self.config.path, lost)
            marker = LossMarker(self.config.path)
            marker.set(lost - self._marked, avoid_audit_disk=True)
            marker.release()

    def _run(self) -> None:
        self._inherited = self._marker.collect()
        closing = False
        while not closing:
            closing = self._closing.wait(FLUSH_SECONDS)
            try:
                self._flush()
            except OSError as error:
                if not self._failure:
                    log.error("Cannot write the audit file %s: %s", self.config.path, error.strerror)
                self._failure = f"The audit file cannot be written: {error.strerror}."
            else:
                if self._failure:
                    log.info("The audit file %s is written again", self.config.path)
                    self._inherited += self._marker.collect()
                self._failure = None
            if self._failure or self._marked:
                self._marked = self._unwritten() if self._failure else 0
                self._marker.set(self._marked)
        if self._failure:
            log.error("%d audit lines are lost; the next start records their number", self._marked)
        self._marker.release()
        self._file.close()

    def _unwritten(self) -> int:
        dropped = self._dropped + self._inherited - self._reported
        return len(self._lines) + self._batch.count(b"\n") + dropped

    def _flush(self) -> None:
        self._write_batch()
        taken = b"".join([self._lines.popleft() for _ in range(len(self._lines))])
        # A payload's bytes were never checked, and one bad byte would stop a reader of the whole file.
        self._batch += mask_credentials(taken.decode(errors="replace")).encode()
        self._taken_bytes += len(taken)
        self._write_batch()
        if dropped := self._dropped + self._inherited - self._reported:
            count = {"v": FORMAT_VERSION, "time": datetime.now(UTC), "dropped": dropped}
            self._file.append(bytearray(wire.encode(count) + b"\n"))
            self._reported += dropped
            log.error("The audit file could not keep up: %d lines were dropped", dropped)

    def _write_batch(self) -> None:
        if self._batch:
            self._file.append(self._batch)
