"""Edits TOML in place, by whole statements.

tomlkit counts the comments above a table as part of the table before it, and would delete them with that one.
"""

import re
import tomllib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import tomlkit

from trunkline.config.documents import dig

_KEY = re.compile(r"""\A(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^="'])+""")


class Statement(NamedTuple):
    """Where one table header or assignment stands in the text."""

    text: str
    # The full key that it sets or opens; None for a comment or a blank line.
    keys: tuple[str, ...] | None
    is_header: bool = False


def source_of(text: str, keys: Sequence[str]) -> str:
    """Return a table as it is written, with its comments, if that text can stand on its own."""
    statements = list(_statements(text))
    own = [statements[number] for number in _span(statements, keys)]
    source = "".join(statement.text for statement in own)
    whole = own and own[0].is_header and dig(_parse(source), *keys) == dig(_parse(text), *keys)
    return source if whole else ""


def remove(text: str, keys: Sequence[str]) -> str:
    statements = list(_statements(text))
    gone = set(_span(statements, keys))
    if not gone and keys[-1] in (siblings := dig(_parse(text), *keys[:-1]) or {}):
        return _spell_out(text, keys[:-1], {name: v for name, v in siblings.items() if name != keys[-1]})
    # The blank line that set a table apart goes with it.
    gone |= {n - 1 for n in gone if n and statements[n].is_header and not statements[n - 1].text.strip()}
    return "".join(statement.text for number, statement in enumerate(statements) if number not in gone)


def put(text: str, keys: Sequence[str], value: Any, source: str = "") -> str:
    """Set a table, or a value in one. `source` is how a table was once written."""
    if not isinstance(value, dict) and isinstance(dig(_parse(text), *keys[:-1]), dict):
        document = table = tomlkit.parse(text)
        for key in keys[:-1]:
            table = table[key]
        table[keys[-1]] = value
        return tomlkit.dumps(document)
    text = remove(text, keys)
    if any(s.keys == tuple(keys[:-1]) and not s.is_header for s in _statements(text)):
        text = _spell_out(text, keys[:-1], dig(_parse(text), *keys[:-1]))
    return _append(text, source or _table(keys, value))


def _spell_out(text: str, keys: Sequence[str], value: dict[str, Any]) -> str:
    """Replace an inline table, which can be neither added to nor cut by lines, with an ordinary one."""
    return _append(remove(text, keys), _table(keys, value))


def _table(keys: Sequence[str], value: Any) -> str:
    for key in reversed(keys):
        value = {key: value}
    return tomlkit.dumps(value)


def _append(text: str, table: str) -> str:
    newline = "\r\n" if "\r\n" in text else "\n"
    gap = newline * (1 if text.endswith("\n") else 2) if text.strip() else ""
    return text + gap + table.replace("\r\n", "\n").rstrip("\n").replace("\n", newline) + newline


def _span(statements: list[Statement], keys: Sequence[str]) -> Iterator[int]:
    """Yield the numbers of the statements under a key, and of the comments inside its tables."""
    between: list[int] = []
    inside = False
    for number, statement in enumerate(statements):
        if statement.keys is None:
            between.append(number)
            continue
        ours = statement.keys[: len(keys)] == tuple(keys)
        if ours:
            yield from (*(between if inside else ()), number)
        between, inside = [], ours


def _statements(text: str) -> Iterator[Statement]:
    table: tuple[str, ...] = ()
    pending = ""
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        pending += line
        try:
            value = _parse(pending)
        except tomllib.TOMLDecodeError:
            continue  # A string or an array that runs over several lines.
        if not value:
            yield Statement(pending, None)
        elif pending.lstrip("\ufeff \t").startswith("["):
            table = _keys(value)
            yield Statement(pending, table, is_header=True)
        else:
            yield Statement(pending, table + _keys(_parse(_KEY.findall(pending)[0] + "= 0")))
        pending = ""


def _keys(value: Any) -> tuple[str, ...]:
    return (*value, *_keys(*value.values())) if isinstance(value, dict) and value else ()


# Every edit reads the whole file again, statement by statement. No caller changes the result.
@lru_cache(maxsize=4096)
def _parse(text: str) -> dict[str, Any]:
    return tomllib.loads(text.removeprefix("\ufeff"))
