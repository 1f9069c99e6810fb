"""The YAML at the top of an agent's, skill's or command's Markdown file.

The clients forgive what YAML does not, such as a colon in a description, so each key is read on its own.
"""

import re
from typing import Any

_HEAD = re.compile(r"\A\ufeff?---[ \t]*\r?\n(.*?)^---", re.S | re.M)
# One tool in a text that lists several, with any condition in brackets.
NAME = re.compile(r"""[^\s,()\[\]"']+(?:\([^)]*\))?""")


def span_of(text: str, key: str) -> tuple[int, int] | None:
    """Return where a top-level key and its value are."""
    head = _HEAD.match(text)
    block = re.compile(rf"^{re.escape(key)}[ \t]*:.*\n(?:(?:[ \t]*\r?\n|#.*\n)*[ \t-].*\n)*", re.M)
    found = head and block.search(text, *head.span(1))
    return found.span() if found else None


def value_of(text: str, key: str) -> Any:
    if (span := span_of(text, key)) is None:
        return None
    import yaml

    block = text[slice(*span)]
    try:
        return yaml.safe_load(block)[key]
    except (yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError):
        return block.partition(":")[2].strip()


def names_in(value: Any) -> list[str]:
    """Return the tools of a list, or of a text that parts them with commas or spaces."""
    if isinstance(value, list):
        return [item for item in value if isinstance(item, str)]
    return NAME.findall(value) if isinstance(value, str) else []
