"""The JSON Schemas of `arguments`: their check, and their compiled form."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from trunkline.config.errors import ConfigError

# JSON Schema's keywords, of drafts 4 to 2020-12: those that hold schemas, maps of schemas, and anything else.
_HOLD_SCHEMAS = """allOf anyOf oneOf not if then else items prefixItems additionalItems unevaluatedItems
    contains additionalProperties unevaluatedProperties propertyNames contentSchema"""
_HOLD_MAPS = "properties patternProperties dependentSchemas dependencies definitions $defs"
_OTHER_KEYWORDS = """type enum const multipleOf minimum maximum exclusiveMinimum exclusiveMaximum minLength
    maxLength pattern format minItems maxItems uniqueItems minContains maxContains minProperties
    maxProperties required dependentRequired contentEncoding contentMediaType title description default
    examples deprecated readOnly writeOnly comment"""


def check_schemas(where: str, rules: Mapping[str, Any]) -> None:
    for glob, schema in rules.items():
        if not isinstance(schema, dict | bool):
            raise ConfigError(f'{where}.{glob}: must be a JSON Schema, as in {{"required": ["path"]}}.')
        try:
            compile_schema(schema)
        except ValueError as error:
            raise ConfigError(
                f"{where}.{glob}: {str(error).splitlines()[0].rstrip('.')}. Write a JSON Schema that refers "
                "only to itself, and whose patterns have no look-around or back-reference."
            ) from None
        for key in _unknown_keywords(schema):
            example = json.dumps({"properties": {key: {"enum": ["a"]}}, "required": [key]})
            raise ConfigError(
                f"{where}.{glob}: {json.dumps(key)} is no keyword of JSON Schema, so it would restrict "
                f"nothing. Correct it, or if it names an argument, write {example}."
            )


def _unknown_keywords(schema: Any) -> Iterator[str]:
    """A validator passes over these, so a rule with a slip in it would allow everything."""
    if isinstance(schema, list):
        for each in schema:
            yield from _unknown_keywords(each)
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in _HOLD_SCHEMAS.split():
            yield from _unknown_keywords(value)
        elif key in _HOLD_MAPS.split() and isinstance(value, dict):
            yield from _unknown_keywords(list(value.values()))
        elif key not in _OTHER_KEYWORDS.split() and not key.startswith(("$", "x-", "//", "_")):
            yield key


def compile_schema(schema: Any) -> Any:
    """Return a validator that fetches nothing, and whose patterns take linear time. Raises `ValueError`.

    Its errors quote no value, since a refusal goes into the audit trail.
    """
    import jsonschema_rs

    return jsonschema_rs.validator_for(
        schema,
        mask="the value",
        offline=True,
        validate_formats=True,
        pattern_options=jsonschema_rs.RegexOptions(),
    )
