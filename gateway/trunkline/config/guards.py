"""The keys that guard a server: their checks, and the compiled forms of their patterns and schemas."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from trunkline.config.errors import ConfigError
from trunkline.config.models import Config, ServerConfig
from trunkline.config.rates import parse_rate


def check_guards(where: str, server: ServerConfig) -> None:
    try:
        if server.rate is not None:
            parse_rate(server.rate)
    except ConfigError as error:
        raise ConfigError(f"{where}.rate: {error}") from None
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
    host = re.split(r"[/?#]", (server.url or "").split("://")[-1])[0].rpartition("@")[2]
    program = server.bundled or os.path.basename(server.command or "") or re.sub(r":\d+$", "", host)
    return hashlib.sha256(json.dumps([server.name, program]).encode()).hexdigest()[:24]
