"""Prints what servers wrote without letting it steer the terminal."""

import json
import sys
from typing import Any

from trunkline.observe.log import printable
from trunkline.protocol.wire import encode


def plain(value: Any) -> Any:
    """Decode a value that holds raw payloads."""
    return json.loads(encode(value))


def say(text: str) -> None:
    if sys.stdout.isatty():
        text = "\n".join(map(printable, text.splitlines()))
    sys.stdout.buffer.write(f"{text}\n".encode(errors="backslashreplace"))


def say_json(value: Any) -> None:
    say(json.dumps(plain(value), indent=2, ensure_ascii=False))


def complain(text: str) -> None:
    print(f"trunkline: {printable(text)}", file=sys.stderr)
