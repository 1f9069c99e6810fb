"""`trunkline call`."""

import argparse
import json
import re
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from trunkline.app import loop
from trunkline.app.commands import call_tool
from trunkline.cli.output import complain, plain, say, say_json
from trunkline.config.documents import dig, texts
from trunkline.config.load import load_config
from trunkline.config.remedies import installed_hint
from trunkline.observe.log import start_logging
from trunkline.protocol.errors import NotFound, RpcError
from trunkline.protocol.wire import Fields


def run(args: argparse.Namespace) -> int:
    start_logging("error")
    if mistake := _mistake(args.tool, args.pairs):
        complain(mistake)
        return 2
    given = dict(pair.split("=", 1) for pair in args.pairs)
    try:
        config = load_config(args.config)
        result = plain(loop.run(call_tool(config, args.tool, partial(_arguments, given), complain)))
    except RpcError as error:
        complain(str(error))
        if isinstance(error, NotFound) and (hint := installed_hint(args.config)):
            complain(hint)
        return 1
    if args.json:
        say_json(result)
    elif isinstance(blocks := result.get("content"), list) and blocks:
        for block in blocks:
            say(_describe(block))
    elif "structuredContent" in result:
        say_json(result["structuredContent"])
    return 1 if result.get("isError") is True else 0


def _mistake(tool: str, pairs: list[str]) -> str | None:
    keys = set()
    for pair in pairs:
        key, equals, _ = pair.partition("=")
        if not (key and equals):
            return f"{pair!r} is not an argument. Write KEY=VALUE, such as name=Alice."
        if key in keys:
            return f"""{key} is given twice. Write a list as JSON, such as {key}='["a", "b"]'."""
        keys.add(key)
    try:
        "".join([tool, *pairs]).encode()
    except UnicodeError:
        return "An argument is not valid UTF-8, and JSON can carry nothing else. Convert it first."
    return None


def _arguments(given: dict[str, str], schema: Any) -> Fields:
    return {key: _value(text, dig(schema, "properties", key)) for key, text in given.items()}


def _value(text: str, schema: Any) -> Any:
    types = _types(schema)
    if types - {"null"} == {"string"} or text in texts(dig(schema, "enum")):
        return text
    value: Any = text
    with suppress(msgspec.DecodeError, RecursionError):
        msgspec.json.decode(text, type=msgspec.Raw)
        # Raw keeps every digit. In valid JSON a line break is only white space, and it would end a frame.
        value = msgspec.Raw(" ".join(re.split(r"[\r\n]", text)).strip())
    is_whole = value is not text and text.lstrip().startswith(("[", "null"))
    return [_value(text, dig(schema, "items"))] if types - {"null"} == {"array"} and not is_whole else value


def _types(schema: Any) -> set[str]:
    if not isinstance(schema, dict):
        return set()
    own = schema.get("type")
    choices = schema.get("anyOf") or schema.get("oneOf")
    named = {kind for kind in (own if isinstance(own, list) else [own]) if isinstance(kind, str)}
    return named.union(*map(_types, choices if isinstance(choices, list) else []))


def _describe(block: Any) -> str:
    match block:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": uri} | {"type": "resource", "resource": {"uri": uri}}:
            return f"[resource {uri}]"
        case {"type": "image" | "audio" as kind, "mimeType": media}:
            return f"[{kind}, {media}; --json prints its data]"
    return json.dumps(block)
