"""Edits JSON with comments in place: whatever is not edited keeps its bytes."""

import json
import os
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import json5

_TOKEN = re.compile(
    r"""//[^\r\n]*|/\*.*?\*/|"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'|[{}\[\]:,]|[^\s\ufeff{}\[\]:,"'/]+""",
    re.S,
)
_LARGE = 1 << 16


class Member(NamedTuple):
    """Where one key of an object and its value stand in the text."""

    name: str
    start: int
    value: int
    end: int
    comma: int | None


def source_of(text: str, keys: Sequence[str]) -> str:
    """Return a value as it is written, with its comments."""
    member = _find(text, keys)
    return text[member.value : member.end] if member else ""


def remove(text: str, keys: Sequence[str]) -> str:
    # A name that is written twice has to go twice, or the first would come to life.
    while member := _find(text, keys):
        siblings, _ = _members(text, _opening(text, keys[:-1]))
        text = _without(text, member, siblings)
    return text


def remove_item(text: str, keys: Sequence[str], item: str) -> str:
    """Remove a text from a list."""
    siblings = _children(text, keys)
    return _without(text, next(each for each in siblings if each.name == item), siblings)


def add_after(text: str, keys: Sequence[str], anchor: str, item: str) -> str:
    """Add a text to a list, or a key with the same value to an object, right after another."""
    old = next(each for each in _children(text, keys) if each.name == anchor)
    indent = _indent(text, old.start)
    starts_line = text[: old.start].endswith(f"\n{indent}")
    gap = ("\r\n" if "\r\n" in text else "\n") + indent if starts_line else " "
    value = "" if old.value == old.start else f": {text[old.value : old.end]}"
    return f"{text[: old.end]},{gap}{json.dumps(item, ensure_ascii=False)}{value}{text[old.end :]}"


def _children(text: str, keys: Sequence[str]) -> list[Member]:
    holder = _find(text, keys)
    return _members(text, holder.value)[0] if holder else []


def _without(text: str, member: Member, siblings: list[Member]) -> str:
    if member.comma is not None:
        text = _cut(text, member.comma, member.comma + 1)
    # One that follows another on its line takes the space between them along.
    before = text[: member.start].rstrip(" ")
    text = _cut(text, len(before) if before.endswith(",") else member.start, member.end)
    if member.comma is None and len(siblings) > 1 and (comma := siblings[-2].comma) is not None:
        text = _cut(text, comma, comma + 1)
    return text


def put(text: str, keys: Sequence[str], value: Any, source: str = "") -> str:
    """Set a value, making the objects above it. `source` is how it was once written."""
    if len(keys) > 1 and not source_of(text, keys[:-1]).startswith("{"):
        return put(text, keys[:-1], {keys[-1]: value})
    newline = "\r\n" if "\r\n" in text else "\n"
    step = (re.findall(r"""^[ \t]+(?=["'])""", text, re.M) or ["  "])[0]

    def written(indent: str) -> str:
        return source or json.dumps(value, indent=step, ensure_ascii=False).replace("\n", newline + indent)

    if old := _find(text, keys):
        return text[: old.value] + written(_indent(text, old.start)) + text[old.end :]
    opening = _opening(text, keys[:-1])
    siblings, closing = _members(text, opening)
    outer = _indent(text, opening)
    indent = outer + step
    last = siblings[-1] if siblings else None
    if last and "\n" in text[opening : last.start]:
        indent = _indent(text, last.start)
    # After any comment that trails the last member.
    place = len(text[:closing].rstrip())
    new = f"{newline}{indent}{json.dumps(keys[-1], ensure_ascii=False)}: {written(indent)}"
    new += "," if last and last.comma is not None else ""
    tail = text[place:] if "\n" in text[place:closing] else newline + outer + text[closing:]
    if last and last.comma is None:
        return f"{text[: last.end]},{text[last.end : place]}{new}{tail}"
    return text[:place] + new + tail


def fold(text: str, keep: Container[str]) -> tuple[str, dict[str, str]]:
    """Swap large top-level values for marks, so that edits need not read them again and again."""
    folded = {}
    for member in reversed(_members(text, _opening(text, ()))[0]):
        if member.name not in keep and member.end - member.value > _LARGE:
            mark = f'"{os.urandom(16).hex()}"'
            folded[mark] = text[member.value : member.end]
            text = text[: member.value] + mark + text[member.end :]
    return text, folded


def _tokens(text: str, start: int) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text, start) if token[0][0] != "/")


def _members(text: str, opening: int) -> tuple[list[Member], int]:
    """Return the members of the object that opens there, or a list's items, and where it closes."""
    found = []
    tokens = _tokens(text, opening + 1)
    token = next(tokens)
    while token[0] not in ("}", "]"):
        name = first = last = token
        if text[opening] == "{":
            next(tokens)
            first = last = next(tokens)
        depth = int(first[0] in ("{", "["))
        while depth:
            last = next(tokens)
            depth += (last[0] in ("{", "[")) - (last[0] in ("}", "]"))
        token = next(tokens)
        comma = token.start() if token[0] == "," else None
        found.append(Member(_name(name[0]), name.start(), first.start(), last.end(), comma))
        if comma is not None:
            token = next(tokens)
    return found, token.start()


def _name(token: str) -> str:
    return str(json5.loads(token)) if "\\" in token else token[1:-1] if token[0] in "\"'" else token


def _opening(text: str, keys: Sequence[str]) -> int:
    """Return where the object under these keys opens, or -1."""
    if not keys:
        return next(_tokens(text, 0)).start()
    member = _find(text, keys)
    return member.value if member and text[member.value] == "{" else -1


def _find(text: str, keys: Sequence[str]) -> Member | None:
    opening = _opening(text, keys[:-1])
    siblings = _members(text, opening)[0] if opening >= 0 else []
    return next((member for member in reversed(siblings) if member.name == keys[-1]), None)


def _indent(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _cut(text: str, start: int, end: int) -> str:
    """Remove a span, and its line if nothing else is on it."""
    before, after = text[:start].rstrip(" \t"), text[end:].lstrip(" \t")
    if before.endswith("\n") and after.startswith(("\n", "\r\n")):
        return before + after.partition("\n")[2]
    return text[:start] + (after if before.endswith("\n") else text[end:])
