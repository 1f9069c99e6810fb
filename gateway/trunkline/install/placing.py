"""Puts Trunkline's entry into a client's file, and takes it out."""

import math
from typing import Any

from msgspec.structs import replace

from trunkline.config.clients.formats import KeyPath
from trunkline.config.clients.records import InstallRecord
from trunkline.config.documents import Document, dig, members, texts
from trunkline.install.editing import Draft
from trunkline.install.plans import Plan

# Gemini CLI starts no server that this list leaves out.
_ALLOWED = ("mcp", "allowed")
_CODEX_STARTUP = 10


def write_entry(
    plan: Plan, record: InstallRecord, file: Draft, entry: Document, has_entry: bool
) -> InstallRecord:
    keys = (*plan.target.source.key, record.entry)
    startup = max((_startup(moved.original) for moved in record.moved.values()), default=0)
    if startup > _CODEX_STARTUP:
        entry["startup_timeout_sec"] = math.ceil(startup)
    plan.entry = {record.entry: entry}
    old = members(dig(file.document, *keys)) if has_entry else {}
    if ("command" in old) == ("command" in entry):
        entry = old | {key: _merged(key, old.get(key), value) for key, value in entry.items()}
    file.put(keys, entry)
    allowed = texts(dig(file.document, *_ALLOWED))
    if not allowed or record.entry in allowed:
        return record
    file.add_after(_ALLOWED, allowed[-1], record.entry)
    return replace(record, allowed=True)


def remove_entry(file: Draft, key: KeyPath, record: InstallRecord) -> None:
    file.remove((*key, record.entry))
    # An empty list would allow every server.
    if record.allowed and set(texts(dig(file.document, *_ALLOWED))) - {record.entry}:
        file.remove_item(_ALLOWED, record.entry)


def _startup(original: Document) -> float:
    waits = ((original.get("startup_timeout_sec"), 1), (original.get("startup_timeout_ms"), 1000))
    return next((wait / unit for wait, unit in waits if isinstance(wait, int | float)), 0)


def _merged(key: str, theirs: Any, ours: Any) -> Any:
    """What a person has added to the entry since it was written stays."""
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return ours | theirs if key == "tools" else theirs | ours
    if isinstance(theirs, list) and isinstance(ours, list) and key not in ("command", "args"):
        return theirs + [item for item in ours if item not in theirs]
    if isinstance(theirs, int | float) and isinstance(ours, int | float):
        return max(theirs, ours)
    return ours
