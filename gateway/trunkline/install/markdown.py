"""Edits a list of tools in a Markdown file's frontmatter in place: its comments and its style stay."""

import re
from typing import NamedTuple

import yaml

from trunkline.config.clients import frontmatter


class Item(NamedTuple):
    """Where one tool stands in the text, with its value if it has one."""

    name: str
    start: int
    end: int


def add_after(text: str, key: str, anchor: str, item: str) -> str:
    """Add a tool right after another, written in the same way. Both have the same `(…)`, if any."""
    items, has_own_lines = _items(text, key)
    if (old := next((each for each in items if each.name == anchor), None)) is None:
        return text
    new = text[old.start : old.end].replace(anchor.partition("(")[0], item.partition("(")[0], 1)
    if has_own_lines:
        start, end = _lines(text, old)
        newline = "\r\n" if text[:end].endswith("\r\n") else "\n"
        return text[:end] + text[start : old.start] + new + newline + text[end:]
    is_spaced = len(items) > 1 and "," not in text[items[0].end : items[1].start]
    return text[: old.end] + (" " if is_spaced else ", ") + new + text[old.end :]


def remove_item(text: str, key: str, item: str) -> str:
    """Undo `add_after`. The only tool stays, since a key without a value grants them all."""
    items, has_own_lines = _items(text, key)
    number = next((number for number, each in enumerate(items) if each.name == item), None)
    if number is None or len(items) == 1:
        return text
    if has_own_lines:
        start, end = _lines(text, items[number])
    elif number:
        start, end = items[number - 1].end, items[number].end
    else:
        start, end = items[0].start, items[1].start
    return text[:start] + text[end:]


def has_item(text: str, key: str, item: str) -> bool:
    value = frontmatter.value_of(text, key)
    return item in (value if isinstance(value, dict) else frontmatter.names_in(value))


def _items(text: str, key: str) -> tuple[list[Item], bool]:
    """Return the tools under a key, and whether each has its own lines."""
    if (span := frontmatter.span_of(text, key)) is None:
        return [], False
    offset, block = span[0], text[slice(*span)]

    def item(first: yaml.Node, last: yaml.Node) -> Item:
        # A nested block ends only where the next key begins.
        while isinstance(last, yaml.MappingNode) and not last.flow_style:
            last = last.value[-1][1]
        return Item(str(first.value), offset + first.start_mark.index, offset + last.end_mark.index)

    try:
        value = yaml.compose(block, yaml.SafeLoader).value[0][1]
    except (yaml.YAMLError, RecursionError):
        start, end = block.index(":") + 1, len(block)
    else:
        if isinstance(value, yaml.CollectionNode):
            pairs = (each if isinstance(each, tuple) else (each, each) for each in value.value)
            return [item(*pair) for pair in pairs], not value.flow_style
        start, end = value.start_mark.index, value.end_mark.index
    names = frontmatter.NAME.finditer(text, offset + start, offset + end)
    return [Item(name[0], *name.span()) for name in names if not re.fullmatch("[|>][+-]?", name[0])], False


def _lines(text: str, item: Item) -> tuple[int, int]:
    return text.rfind("\n", 0, item.start) + 1, text.index("\n", item.end) + 1
