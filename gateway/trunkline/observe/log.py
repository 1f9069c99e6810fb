"""The log on standard error. A reader that falls behind loses lines; it never holds up a call."""

import atexit
import json
import logging
import os
import queue
import re
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from trunkline.observe.masking import mask_credentials
from trunkline.protocol.wire import readable

logger = logging.getLogger("trunkline")

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")
_BACKLOG = 2000
_LONGEST = 4000


def printable(text: str) -> str:
    """Escape whatever could start a forged line or steer a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], readable(text))


def visible(text: str) -> str:
    """For what a person must judge: also escape marks that are invisible, or turn the direction of text."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def redact(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


class _Formatter(logging.Formatter):
    """Keeps a record to one bounded line, without credentials."""

    def format(self, record: logging.LogRecord) -> str:
        return mask_credentials(super().format(record))

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(readable(super().formatMessage(record), _LONGEST))


class _JsonFormatter(logging.Formatter):
    """Writes a record as one JSON object, without credentials."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": moment.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": mask_credentials(readable(record.getMessage(), _LONGEST)),
        }
        if call_id := getattr(record, "call_id", None):
            line["callId"] = call_id
        if record.exc_info:
            line["exception"] = mask_credentials(self.formatException(record.exc_info))
        return json.dumps(line)


class _Writer(logging.Handler):
    """Hands lines to a thread that writes them to standard error."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str | None] = queue.Queue(_BACKLOG)
        self._thread = threading.Thread(target=self._write, daemon=True)
        self._thread.start()
        atexit.register(self._finish)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            self._lines.put_nowait(self.format(record) + "\n")

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            with suppress(OSError):
                os.write(2, line.encode(errors="backslashreplace"))

    def _finish(self) -> None:
        with suppress(queue.Full):
            self._lines.put(None, timeout=0.5)
        self._thread.join(0.5)


def start_logging(level: str, *, as_json: bool = False) -> None:
    handler = _Writer()
    as_text = _Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_JsonFormatter() if as_json else as_text)
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logger.setLevel(level.upper())


class Allowance:
    """Lets so many lines a second into the log, so that one server cannot crowd out the others."""

    def __init__(self, per_second: int) -> None:
        self._per_second = self._left = per_second
        self._since = 0.0

    def take(self) -> bool:
        now = time.monotonic()
        if now - self._since >= 1:
            self._since, self._left = now, self._per_second
        self._left -= 1
        return self._left >= 0
