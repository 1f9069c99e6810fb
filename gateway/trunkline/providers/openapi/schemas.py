"""From OpenAPI's schemas to JSON Schema 2020-12 that stands on its own.

Descriptions in the wild are often invalid in small ways, and one invalid schema can make a client reject a
whole list. So a keyword is kept only if its value has the right form. The service checks what it is sent.
"""

import math
import re
import warnings
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from trunkline.providers.openapi.documents import Node, References

Schema = dict[str, Any]

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_ONE_SCHEMA = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_pattern(value: Any) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return isinstance(value, str) and bool(re.compile(value))
    except (re.error, OverflowError, RecursionError):
        return False


_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_KEYWORDS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(
        ("description", "format", "contentEncoding", "contentMediaType"), lambda v: type(v) is str
    ),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **dict.fromkeys(_COUNTS, lambda value: type(value) is int and value >= 0),
    **dict.fromkeys(("uniqueItems", "deprecated"), lambda value: value is True),
    **dict.fromkeys(("default", "const"), lambda value: True),
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "enum": lambda value: isinstance(value, list) and bool(value),
    "pattern": _is_pattern,
}


def is_binary(schema: Schema) -> bool:
    return schema.get("format") == "binary"


class SchemaConverter:
    """Converts a document's schemas. Each one that is referred to is converted once, and goes in `$defs`."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._names: dict[str, str] = {}
        self._nodes: dict[str, Node] = {}
        self._converted: dict[str, tuple[Schema, set[str]]] = {}

    def definitions(self, used: set[str]) -> dict[str, Schema]:
        """Return the `$defs` for these names, and for all that they refer to."""
        found: dict[str, Schema] = {}
        waiting = sorted(used)
        while waiting:
            if (name := waiting.pop()) in found:
                continue
            if name not in self._converted:
                inner: set[str] = set()
                self._converted[name] = self.convert(self._references.follow(self._nodes[name]), inner), inner
            found[name], inner = self._converted[name]
            waiting += sorted(inner)
        return found

    def convert(self, node: Node, used: set[str]) -> Schema:
        """Return a schema for a request. The names of the `$defs` that it needs are added to `used`."""
        written = node.value
        if not isinstance(written, dict):
            return {"not": {}} if written is False else {}
        schema = {key: value for key, value in written.items() if key in _KEYWORDS and _KEYWORDS[key](value)}
        if reference := node.text("$ref"):
            used.add(name := self._name(reference, node.base))
            schema["$ref"] = f"#/$defs/{name}"
        _convert_type(written, schema)
        for key in _ONE_SCHEMA:
            if isinstance(value := written.get(key), dict | bool):
                schema[key] = value if isinstance(value, bool) else self.convert(node.get(key), used)
        for key in _SCHEMA_LISTS:
            if key in written and (members := node.get(key).elements()):
                schema[key] = [self.convert(member, used) for member in members]
        if schema.get("type") == "array":
            # Some models' APIs refuse an array without it.
            schema.setdefault("items", {})
        if "properties" in written or "required" in written:
            properties = node.get("properties").members()
            hidden = {name for name, each in properties.items() if self.is_read_only(each)}
            if kept := {
                name: self.convert(each, used) for name, each in properties.items() if name not in hidden
            }:
                schema["properties"] = kept
            if required := [name for name in required_of(node) if name not in hidden]:
                schema["required"] = required
        if written.get("nullable") is True and schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}:
            return {"anyOf": [schema, {"type": "null"}]}
        return schema

    def is_read_only(self, node: Node) -> bool:
        return self._references.follow(node).get("readOnly").value is True

    def _name(self, reference: str, base: str) -> str:
        address, node = self._references.look_up(reference, base)
        if address not in self._names:
            name = re.sub(r"[^\w.-]", "_", unquote(address).rpartition("/")[2], flags=re.ASCII) or "schema"
            name = f"{name}_{len(self._nodes)}" if name in self._nodes else name
            self._names[address], self._nodes[name] = name, node
        return self._names[address]


def required_of(node: Node) -> list[str]:
    names = (each.value for each in node.get("required").elements())
    return list(dict.fromkeys(name for name in names if isinstance(name, str)))


def _convert_type(written: Schema, schema: Schema) -> None:
    """Carry over the type, and what OpenAPI 3.0 spells in its own way."""
    named = written.get("type")
    types = [each for each in _TYPES if each in (named if isinstance(named, list) else [named])]
    if written.get("nullable") is True:
        types += ["null"] * (bool(types) and "null" not in types)
        if "enum" in schema and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
    if types:
        schema["type"] = types[0] if len(types) == 1 else types
    for bound in ("minimum", "maximum"):
        if written.get(exclusive := f"exclusive{bound.title()}") is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    is_raw = schema.get("contentMediaType") == "application/octet-stream" and "contentEncoding" not in schema
    if is_raw or is_binary(schema) or named == "file":
        schema |= {"type": "string", "format": "binary", "contentEncoding": "base64"}
