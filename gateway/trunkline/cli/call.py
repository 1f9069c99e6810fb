"""`trunkline call`."""

import argparse
import json
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from trunkline.app import loop
from trunkline.app.trial import call_tool
from trunkline.cli.output import complain, plain, say, say_json
from trunkline.config.load import load_config
from trunkline.observe.log import start_logging
from trunkline.protocol.errors import RpcError
from trunkline.protocol.wire import Fields


def run(args: argparse.Namespace) -> int:
    start_logging("error")
    if loose := [pair for pair in args.pairs if "=" not in pair]:
        complain(f"{loose[0]!r} is not an argument. Write KEY=VALUE, such as name=Alice.")
        return 2
    texts = dict(pair.split("=", 1) for pair in args.pairs)
    try:
        result = plain(loop.run(call_tool(load_config(args.config), args.tool, partial(_arguments, texts))))
    except RpcError as error:
        complain(str(error))
        return 1
    if args.json:
        say_json(result)
    elif isinstance(blocks := result.get("content"), list) and blocks:
        for block in blocks:
            say(_describe(block))
    elif "structuredContent" in result:
        say_json(result["structuredContent"])
    return 1 if result.get("isError") is True else 0


def _arguments(texts: dict[str, str], schema: Any) -> Fields:
    properties = (schema or {}).get("properties") or {}
    return {key: _value(text, properties.get(key)) for key, text in texts.items()}


def _value(text: str, schema: Any) -> Any:
    types = _types(schema)
    if "string" in types and (types <= {"string", "null"}):
        return text
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=msgspec.Raw)
    return [text] if "array" in types and "string" not in types else text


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
