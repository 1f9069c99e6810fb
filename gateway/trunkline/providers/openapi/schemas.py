"""From OpenAPI's schemas to JSON Schema 2020-12 that stands on its own.

Descriptions in the wild are often invalid in small ways, and one invalid schema can make a client reject a
whole list. So a keyword is kept only if its value has the right form. The service checks what it is sent.
"""

import json
import re
import warnings
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from trunkline.providers.openapi.documents import Node, References

Schema = dict[str, Any]

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_ONE_SCHEMA = ("items", "additionalProperties", "not", "contains", "propertyNames", "if", "then", "else")
COMBINERS = ("allOf", "anyOf", "oneOf")
_SCHEMA_LISTS = (*COMBINERS, "prefixItems")
# In some descriptions every schema leads to every other, and each tool would carry them all.
_DEFINITION_BYTES = 2**16


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_pattern(value: Any) -> bool:
    return isinstance(value, str) and _compiles(value)


@lru_cache(maxsize=1024)
def _compiles(pattern: str) -> bool:
    """Clients check a pattern with JavaScript's rules or with Python's."""
    import jsonschema_rs

    try:
        jsonschema_rs.Draft202012Validator({"pattern": pattern})
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (ValueError, re.error, OverflowError, RecursionError):
        return False
    return True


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


def types_of(written: Any) -> list[Any]:
    named = written.get("type", []) if isinstance(written, dict) else []
    return named if isinstance(named, list) else [named]


def is_binary(written: Any) -> bool:
    """Tell whether a schema stands for raw bytes, as either version of OpenAPI writes that."""
    if not isinstance(written, dict):
        return False
    media_type = "" if "contentEncoding" in written else str(written.get("contentMediaType", ""))
    is_raw = bool(media_type) and not re.search("^text/|json|xml|yaml|jwt", media_type)
    return is_raw or written.get("format") == "binary" or written.get("type") == "file"


class SchemaConverter:
    """Converts a document's schemas. Each one that is referred to is converted once, and goes in `$defs`."""

    def __init__(self, references: References) -> None:
        self._references = references
        self._names: dict[str, str] = {}
        self._nodes: dict[str, Node] = {}
        self._converted: dict[str, tuple[Schema, list[str], int]] = {}

    def definitions(self, used: set[str]) -> dict[str, Schema]:
        """Return the `$defs` for these names, and for all that they refer to, the nearest first."""
        found: dict[str, Schema] = {}
        waiting, room = deque(sorted(used)), _DEFINITION_BYTES
        while waiting:
            if (name := waiting.popleft()) in found:
                continue
            if room <= 0:
                found[name] = {}
                continue
            if name not in self._converted:
                inner: set[str] = set()
                # This refuses references that go round in a circle.
                self._references.follow(self._nodes[name])
                schema = self.convert(self._nodes[name], inner)
                self._converted[name] = schema, sorted(inner), len(json.dumps(schema))
            found[name], further, size = self._converted[name]
            waiting += further
            room -= size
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
        if "patternProperties" in written:
            # It is not carried over, so this would forbid the members that it allows.
            schema.pop("additionalProperties", None)
        if "array" in types_of(schema):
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
        if written.get("nullable") is True and schema.keys() & {"$ref", *COMBINERS}:
            return {"anyOf": [schema, {"type": "null"}]}
        return schema

    def is_read_only(self, node: Node) -> bool:
        return self._references.follow(node).get("readOnly").value is True

    def _name(self, reference: str, base: str) -> str:
        address, node = self._references.look_up(reference, base)
        if address not in self._names:
            name = re.sub(r"[^\w.-]", "_", unquote(reference).rpartition("/")[2], flags=re.ASCII) or "schema"
            name = f"{name}_{len(self._nodes)}" if name in self._nodes else name
            self._names[address], self._nodes[name] = name, node
        return self._names[address]


def required_of(node: Node) -> list[str]:
    names = (each.value for each in node.get("required").elements())
    return list(dict.fromkeys(name for name in names if isinstance(name, str)))


def _convert_type(written: Schema, schema: Schema) -> None:
    """Carry over the type, and what OpenAPI 3.0 spells in its own way."""
    types = [each for each in _TYPES if each in types_of(written)]
    if written.get("nullable") is True:
        types += ["null"] * (bool(types) and "null" not in types)
        if "enum" in schema and None not in schema["enum"]:
            schema["enum"] = [*schema["enum"], None]
    if types:
        schema["type"] = types[0] if len(types) == 1 else types
    for bound in ("minimum", "maximum"):
        if written.get(exclusive := f"exclusive{bound.title()}") is True and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if is_binary(written):
        schema |= {"type": "string", "format": "binary", "contentEncoding": "base64"}
