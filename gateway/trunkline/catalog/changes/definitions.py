"""Compares what a server says of its tools and of itself, as far as a model or a guard goes by it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from msgspec import Raw, Struct

from trunkline.cache.keys import key_of
from trunkline.protocol.counting import TooManyValues
from trunkline.protocol.wire import encode, fields_of, freeze, readable, text_of, value_of

# By subject: a tool's name after `TOOL`, or `INSTRUCTIONS`.
Definitions = dict[str, Raw]
TOOL, INSTRUCTIONS = "tool:", "instructions"
# The others differ between protocol revisions, or hold what servers change at will.
_COVERED = ("name", "title", "description", "inputSchema", "outputSchema", "annotations", INSTRUCTIONS)
_ABSENT = object()


class Difference(Struct):
    """One value that differs, as JSON text. None means that it is absent."""

    path: str
    before: str | None
    after: str | None


class ToolChange(Struct):
    """A change to one tool, or to a server's instructions."""

    # The same for the same change, and for no other.
    id: str
    server: str
    # Whose list it is, where each user has their own.
    user: str
    # None for the instructions.
    tool: str | None
    # "unmatched" says that a rule which named this tool matches none now.
    kind: Literal["added", "changed", "removed", "unmatched"]
    # In seconds since the epoch.
    time: float
    differences: list[Difference]
    # Whether it waits for approval.
    withheld: bool = False

    @property
    def summary(self) -> str:
        subject = "its instructions" if self.tool is None else f"the tool {readable(self.tool, 200)}"
        places = ", ".join(each.path[:100] for each in self.differences[:5])
        if self.kind == "unmatched":
            rule = self.differences[0].before
            return f"{places} has {rule}, which no longer matches any tool; was {subject} renamed?"
        return f"{self.kind} {subject}" + (f": {places}" if self.kind == "changed" and self.tool else "")


def subject_of(tool: Raw) -> str:
    try:
        return TOOL + (text_of(fields_of(tool).get("name")) or "")
    except TooManyValues:
        return TOOL


def of_instructions(text: str) -> Raw:
    return freeze({INSTRUCTIONS: text})


def definitions_of(tools: Iterable[Raw], instructions: str | None) -> Definitions:
    """Of two tools with one name the first counts, as it does in the catalog."""
    definitions = {INSTRUCTIONS: of_instructions(instructions)} if instructions else {}
    for tool in tools:
        definitions.setdefault(subject_of(tool), tool)
    return definitions


def is_same(one: Raw | None, other: Raw) -> bool:
    return one is not None and (one == other or key_of(_covered(one)) == key_of(_covered(other)))


def _covered(definition: Raw | None) -> dict[str, Any]:
    try:
        fields = fields_of(definition)
    except TooManyValues:
        return {"definition": definition}
    return {key: fields[key] for key in _COVERED if key in fields}


def describe(
    server: str, user: str, subject: str, before: Raw | None, after: Raw | None, time: float
) -> ToolChange:
    old, new = _covered(before), _covered(after)
    differences = []
    for key in {**old, **new}:
        if key_of(old.get(key)) != key_of(new.get(key)):
            was, now = (value_of(each[key]) if key in each else _ABSENT for each in (old, new))
            found = list(_differences(key, was, now))
            # Decoding hides some, such as a key that is written twice.
            differences += found or [Difference(key, *(_as_written(each.get(key)) for each in (old, new)))]
    return ToolChange(
        key_of(server, user, subject, old, new)[:16],
        server,
        user,
        subject.removeprefix(TOOL) if subject != INSTRUCTIONS else None,
        "added" if before is None else "removed" if after is None else "changed",
        time,
        differences,
    )


def changes_between(
    server: str, user: str, before: Mapping[str, Raw], after: Mapping[str, Raw], time: float
) -> Iterator[ToolChange]:
    for subject in {**before, **after}:
        if subject not in after or not is_same(before.get(subject), after[subject]):
            yield describe(server, user, subject, before.get(subject), after.get(subject), time)


def _differences(path: str, before: Any, after: Any, depth: int = 0) -> Iterator[Difference]:
    if isinstance(before, dict) and isinstance(after, dict) and depth < 16:
        for key in {**before, **after}:
            inner = before.get(key, _ABSENT), after.get(key, _ABSENT)
            yield from _differences(f"{path}.{key}", *inner, depth + 1)
    elif (texts := [_text(before), _text(after)])[0] != texts[1]:
        yield Difference(readable(path), *texts)


def _text(value: Any) -> str | None:
    return None if value is _ABSENT else readable(json.dumps(value, ensure_ascii=False, sort_keys=True))


def _as_written(value: Any) -> str | None:
    return None if value is None else encode(value).decode(errors="replace")
