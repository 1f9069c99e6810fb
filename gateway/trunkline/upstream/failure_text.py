"""Puts a server's failure in words: from an HTTP body, a JSON value or its last output."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from trunkline.observe.log import logger, printable, redact

# Enough for a few sentences and a link, and little enough to give to a model.
_LONGEST = 600
# How much of a body is searched. A page's text may follow a long style sheet.
_SEARCHED = 2**16
_TELLING_KEYS = ("message", "error_description", "detail", "title", "error", "errors")
_IDLE_KEYS = ("jsonrpc", "id", "stack", "timestamp")
_EVENT_DATA = re.compile(r"^data: ?(.*)", re.MULTILINE)
# Each alternative also ends at the end of the text, so that nothing is searched twice.
_MARKUP = re.compile(r"<(script|style)\b.*?(?:</\1>|\Z)|<[!?/a-z][^>]*>?", re.DOTALL | re.IGNORECASE)

_LAST_LINES, _MESSAGE_LINES = 10, 6
# A frame of a stack trace from Node, Java or .NET, Python, Go, Ruby and Rust.
_FRAME = re.compile(r'\s+(at |\.\.\. \d+ |File "|\S+\.go:\d|from \S+:\d|\d+: \S+::)|goroutine \d')
_HEADLINE = re.compile(
    r"(Uncaught |Caused by: |Unhandled exception\. )?[\w.$]*(Error|Exception)\b"
    r"|panic: |fatal error: |thread .* panicked|\S+\.rb:\d+:in "
)


def words_of_body(body: bytes, secrets: Iterable[str], charset: str = "utf-8") -> str:
    """Return the message in JSON, an event stream, a web page or plain text."""
    try:
        text = body[:_SEARCHED].decode(charset, "replace")
    except (LookupError, ValueError):
        text = body[:_SEARCHED].decode(errors="replace")
    text = text.removeprefix("\ufeff").strip()
    if text.startswith(("event:", "data:", "id:")):
        text = "\n".join(_EVENT_DATA.findall(text))
    with suppress(ValueError, RecursionError):
        text = ": ".join(dict.fromkeys(_texts(json.loads(text))))
    if text.startswith("<"):
        from html import unescape

        text = " ".join(dict.fromkeys(unescape(part).strip() for part in _MARKUP.sub("\0", text).split("\0")))
    return bounded(text, secrets)


def bounded(text: str, secrets: Iterable[str]) -> str:
    """Return one short line. Secrets go first, since a cut would leave a piece that is not recognised."""
    line = printable(" ".join(redact(text, secrets).split()))
    return line if len(line) <= _LONGEST else line[:_LONGEST] + "…"


def report_internal_error(server: str, error: Exception) -> str:
    """Log a fault of the gateway's own, and return the cause to give as the server's failure."""
    logger.error("%s: internal error; please report it", server, exc_info=error)
    return f"the gateway hit an internal error ({type(error).__name__})"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, list):
        for member in value:
            yield from _texts(member)
    elif isinstance(value, dict):
        for key in sorted(value, key=lambda key: key not in _TELLING_KEYS):
            if key not in _IDLE_KEYS:
                yield from _texts(value[key])


def gist_of_output(lines: list[str]) -> list[str]:
    """Return a process's last few lines. A stack trace gives its message first, and two frames at most."""
    frames = [number for number, line in enumerate(lines) if _FRAME.match(line)]
    headlines = [number for number, line in enumerate(lines) if _HEADLINE.match(line)]
    if not frames:
        return lines[-_LAST_LINES:]
    if not headlines:
        # An error's class may have any name. Its message then stands above the frames.
        starts = [number for number in frames if number - 1 not in frames]
        headlines = [max(starts[-1] - 1, 0)]
    start = headlines[-1]
    surplus = {number for number in frames if number < start} | {*[n for n in frames if n > start][2:]}
    # Python's heading would announce frames that are left out.
    surplus |= {number for number, line in enumerate(lines[:start]) if line.startswith("Traceback (")}
    kept = [(number, line) for number, line in enumerate(lines) if number not in surplus]
    message = [line for number, line in kept if number >= start]
    before = [line for number, line in kept if number < start]
    # The trace may be an old one, so the very last lines have their place too.
    return message[:_MESSAGE_LINES] + (before + message[_MESSAGE_LINES:])[_MESSAGE_LINES - _LAST_LINES :]
