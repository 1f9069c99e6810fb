"""An operator's JSON Schema for a tool's arguments."""

import json
from collections.abc import Iterator
from typing import Any

from trunkline.config.argument_schemas import compile_schema
from trunkline.config.models import Config
from trunkline.protocol.errors import Refused

_LONGEST_PROBLEM, _LONGEST_SCHEMA = 300, 2000


class ArgumentRule:
    """Refuses the arguments that break one schema, be it only for a server that ignores case."""

    def __init__(self, schema: Any) -> None:
        self._schema = schema
        self._validator = compile_schema(schema)
        self._names = frozenset(_property_names(schema))
        self._by_fold = {name.casefold(): name for name in sorted(self._names)}

    def check(self, tool: str, arguments: dict[str, Any]) -> None:
        """Raises `Refused`, with a text that tells a model what is allowed."""
        try:
            if not self._validator.is_valid(arguments):
                raise self._refusal(tool, arguments)
            if self._has_lookalike(arguments):
                respelled = self._respelled(arguments)
                if not self._validator.is_valid(respelled):
                    raise self._refusal(tool, respelled)
        except (ValueError, RecursionError):
            raise Refused("The arguments are nested too deeply, or hold half of a \\u pair.") from None

    def _refusal(self, tool: str, arguments: Any) -> Refused:
        problem = ""
        try:
            self._validator.validate(arguments)
        except ValueError as error:
            place = ".".join(map(str, getattr(error, "instance_path", ())))
            problem = _shortened((f"{place}: " if place else "") + getattr(error, "message", ""))
        schema = _shortened(json.dumps(self._schema, ensure_ascii=False), _LONGEST_SCHEMA)
        return Refused(
            f"The gateway does not allow these arguments for {tool}: {problem}. "
            f"They must satisfy this JSON Schema: {schema}",
            cause=f"The arguments do not satisfy {schema}",
        )

    def _has_lookalike(self, value: Any) -> bool:
        if type(value) is dict:
            for key in value:
                if key not in self._names and key.casefold() in self._by_fold:
                    return True
            value = value.values()
        nested = [each for each in value if type(each) is dict or type(each) is list]
        return any(map(self._has_lookalike, nested))

    def _respelled(self, value: Any) -> Any:
        """Return a value as a reader that ignores case, such as Go's, would take it."""
        if type(value) is list:
            return [self._respelled(each) for each in value]
        if type(value) is not dict:
            return value
        members = {}
        for key, each in value.items():
            name = key if key in self._names else self._by_fold.get(key.casefold(), key)
            if name in members:
                raise Refused(f'The argument "{name}" is written twice, in different case. Write it once.')
            members[name] = self._respelled(each)
        return members


def _shortened(text: str, most: int = _LONGEST_PROBLEM) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def _property_names(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        for keyword in ("properties", "required", "dependentRequired", "dependentSchemas", "dependencies"):
            if isinstance(names := schema.get(keyword), dict | list):
                yield from (name for name in names if isinstance(name, str))
        if "propertyNames" in schema:
            yield from _texts_in(schema["propertyNames"])
        schema = list(schema.values())
    for each in schema if isinstance(schema, list) else ():
        yield from _property_names(each)


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts_in(each)


def loose_rules(config: Config) -> Iterator[str]:
    """Describe each rule that a call satisfies by leaving out the argument that it restricts."""
    owners = {f"mcpServers.{name}": each.arguments for name, each in config.servers.items()}
    owners |= {f"roles.{name}": each.arguments for name, each in config.roles.items()}
    for where, rules in owners.items():
        for glob, schema in rules.items():
            if names := ", ".join(dict.fromkeys(_optional(schema))):
                yield (
                    f'{where}.arguments: "{glob}" is satisfied by leaving out {names}, for which the server '
                    'may have a default. Add it to "required".'
                )


def _optional(schema: Any, path: str = "") -> Iterator[str]:
    parts = list(_conjuncts(schema))
    required = {name for part in parts for name in part.get("required", ())}
    for part in parts:
        for name, rule in part.get("properties", {}).items():
            # `false` forbids the argument, and an empty schema only allows it.
            if isinstance(rule, dict) and rule and rule != {"not": {}} and name not in required:
                yield path + name
            else:
                yield from _optional(rule, f"{path}{name}.")


def _conjuncts(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, dict):
        yield schema
        for each in schema.get("allOf", ()):
            yield from _conjuncts(each)
