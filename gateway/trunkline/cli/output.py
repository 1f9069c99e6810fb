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
    print(text)


def say_json(value: Any) -> None:
    say(json.dumps(plain(value), indent=2, ensure_ascii=False))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def agrees(question: str, yes: bool) -> bool:
    """Ask, unless `--yes` has answered."""
    try:
        return yes or input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        print("\nThere is nobody to ask. Add --yes to go ahead.")
        return False


def complain(text: str) -> None:
    sys.stdout.flush()
    print(f"trunkline: {printable(text)}", file=sys.stderr)
