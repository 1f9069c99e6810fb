"""The keys that guard a server: their checks, and the compiled forms of their patterns and schemas."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from trunkline.config.errors import ConfigError
from trunkline.config.models import Config, ServerConfig
from trunkline.config.rates import check_rate
from trunkline.config.variables import written_host

# JSON Schema's keywords, of drafts 4 to 2020-12: those that hold schemas, maps of schemas, and anything else.
_HOLD_SCHEMAS = """allOf anyOf oneOf not if then else items prefixItems additionalItems unevaluatedItems
    contains additionalProperties unevaluatedProperties propertyNames contentSchema"""
_HOLD_MAPS = "properties patternProperties dependentSchemas dependencies definitions $defs"
_OTHER_KEYWORDS = """type enum const multipleOf minimum maximum exclusiveMinimum exclusiveMaximum minLength
    maxLength pattern format minItems maxItems uniqueItems minContains maxContains minProperties
    maxProperties required dependentRequired contentEncoding contentMediaType title description default
    examples deprecated readOnly writeOnly comment"""


def check_guards(where: str, server: ServerConfig) -> None:
    check_rate(f"{where}.rate", server.rate)
    check_schemas(f"{where}.arguments", server.arguments)
    check_patterns(f"{where}.redact", server.redact)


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


def check_patterns(where: str, patterns: bool | tuple[str, ...] | None) -> None:
    if not isinstance(patterns, tuple) or not patterns:
        return
    import re2

    for pattern in patterns:
        try:
            is_empty = compile_pattern(pattern).search(b"")
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            raise ConfigError(
                f"{where}: {pattern!r} is no pattern ({cause}). Write it in RE2's syntax, which takes linear "
                "time and so has no look-around or back-reference."
            ) from None
        if is_empty:
            raise ConfigError(f"{where}: {pattern!r} matches the empty text. Write + in place of *.")


@lru_cache(maxsize=512)
def compile_pattern(pattern: str) -> Any:
    """Return an RE2 expression over UTF-8, in which `^` and `$` hold at each line."""
    import re2

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    return re2.compile(f"(?m){pattern}".encode(), options)


def with_redaction(server: ServerConfig, config: Config) -> ServerConfig:
    """Join the top-level `redact` and a server's own. The result is all of its patterns, or False."""
    chosen = next((each for each in (server.redact, config.redact) if each is not None), config.authenticates)
    if chosen is False:
        return replace(server, redact=False)
    lists = [each for each in (config.redact, server.redact) if isinstance(each, tuple)]
    return replace(server, redact=tuple(dict.fromkeys(pattern for each in lists for pattern in each)))


def lasting_name(server: ServerConfig) -> str:
    """Name a server in the store: the same for all gateways, and after an edit of its arguments or keys."""
    host = written_host(server)
    program = server.bundled or os.path.basename(server.command or "") or re.sub(r":\d+$", "", host)
    return hashlib.sha256(json.dumps([server.name, program]).encode()).hexdigest()[:24]
