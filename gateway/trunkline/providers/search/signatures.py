"""The short form of a tool in a search's reply: enough to choose it, and mostly enough to call it."""

import json
from collections.abc import Mapping
from typing import Any

from trunkline.providers.search.keywords import tool_text

# In bytes, so that a reply costs about the same in every script.
_DESCRIPTION_BYTES = 110
_SIGNATURE_CHARACTERS = 130
_ENUM_CHARACTERS = 44


def brief(tool: Mapping[str, Any]) -> dict[str, Any]:
    """Return a definition's name, the signature of its arguments, and its description's first sentence."""
    text = tool_text(tool)
    summary = " ".join((text.summary or text.title).split())
    if len(encoded := summary.encode()) > _DESCRIPTION_BYTES:
        summary = encoded[:_DESCRIPTION_BYTES].decode(errors="ignore").rstrip() + "…"
    return {
        "name": tool.get("name"),
        "signature": _signature(tool.get("inputSchema")),
        "description": summary,
    }


def _signature(schema: Any) -> str:
    """Required arguments come first, and an ellipsis stands for those that have no room."""
    properties, listed = _member(schema, "properties", dict), _member(schema, "required", list)
    required = dict.fromkeys(name for name in listed if isinstance(name, str))
    parts: list[str] = []
    for name in required | properties:
        part = f"{name}{'' if name in required else '?'}: {_type(properties.get(name))}"
        if len(", ".join([*parts, part])) > _SIGNATURE_CHARACTERS:
            parts.append("…")
            break
        parts.append(part)
    return f"({', '.join(parts)})"


def _type(schema: Any, depth: int = 2) -> str:
    if not isinstance(schema, dict) or depth < 0:
        return "any"
    if values := _member(schema, "enum", list):
        words = [
            each if isinstance(each, str) else json.dumps(each, ensure_ascii=False)
            for each in values[:_ENUM_CHARACTERS]
        ]
        choice = "|".join(f"'{word}'" if word in values else word for word in words)
        return (
            choice if len(choice) <= _ENUM_CHARACTERS else choice[:_ENUM_CHARACTERS].rpartition("|")[0] + "|…"
        )
    kind = schema.get("type")
    if kind == "array":
        item = _type(schema.get("items"), depth - 1)
        return f"({item})[]" if "|" in item else f"{item}[]"
    if isinstance(kind, str):
        return kind
    options = _member(schema, "anyOf", list) or _member(schema, "oneOf", list)
    options = options or [{"type": each} for each in _member(schema, "type", list)[:4]]
    kinds = dict.fromkeys(_type(option, depth - 1) for option in options[:4])
    return "|".join(each for each in kinds if each != "null") or "any"


def _member(schema: Any, key: str, kind: type) -> Any:
    value = schema.get(key) if isinstance(schema, dict) else None
    return value if isinstance(value, kind) else kind()
